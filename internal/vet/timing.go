package vet

import (
	"go/ast"
	"go/token"
	"go/types"
	"strings"

	"golang.org/x/tools/go/ast/inspector"
)

// A timing describes a loop that waits for a clock on every pass.
type timing struct {
	wait     ast.Node // the sleep, or the channel of the clock
	interval ast.Expr // nil if it is not in sight
	ticker   bool     // a fixed rate, not a delay after each pass
	clocks   int      // how many it waits for; the fields above describe the first ticker, or else the last
	messages bool     // it also receives values from other channels
}

// timedLoop returns the timing of a loop that waits for a clock, does work, and goes on until it is
// stopped or fails. A one-off timer among messages is a timeout or a debounce, and does not count.
func (p *pkg) timedLoop(loop inspector.Cursor) (timing, bool) {
	var t timing
	var body *ast.BlockStmt
	switch n := loop.Node().(type) {
	case *ast.RangeStmt:
		if !p.isClock(n.X) {
			return t, false
		}
		body = n.Body
		p.setClock(&t, n.X)
		t.ticker = t.ticker || t.interval == nil // what else would send more than once
	case *ast.ForStmt:
		if n.Cond != nil && p.info.Types[n.Cond].Value == nil && !p.testsForStop(n.Cond) && p.sleepIn(n.Cond) == nil {
			return t, false
		}
		body = n.Body
		if n.Cond != nil {
			p.readWaits(&t, []ast.Stmt{&ast.ExprStmt{X: n.Cond}})
		}
		p.readWaits(&t, []ast.Stmt{n.Post})
	default:
		return t, false
	}
	p.readWaits(&t, body.List)
	if timer, ok := t.wait.(*ast.SelectorExpr); ok && strings.HasSuffix(typeName(p.info.TypeOf(timer.X)), ".Timer") {
		t.interval = p.rearmed(loop, timer.X)
		if t.interval == nil {
			return t, false
		}
	}
	return t, t.wait != nil && (t.ticker || !t.messages) && p.isEndless(loop)
}

// rearmed returns the duration for which a loop sets its timer, or nil if it never does.
func (p *pkg) rearmed(loop inspector.Cursor, timer ast.Expr) ast.Expr {
	for _, call := range calls(loop) {
		name := p.callee(call).name
		if strings.HasSuffix(name, "Timer") || name == "Reset" && p.object(receiver(call)) == p.object(timer) {
			return p.durationIn(call)
		}
	}
	return nil
}

// readWaits fills t from the statements of a loop. A wait under a condition is a back-off, and is
// not read.
func (p *pkg) readWaits(t *timing, statements []ast.Stmt) {
	for _, s := range statements {
		switch s := s.(type) {
		case *ast.LabeledStmt:
			p.readWaits(t, []ast.Stmt{s.Stmt})
		case *ast.SelectStmt:
			for _, clause := range s.Body.List {
				if clause := clause.(*ast.CommClause); clause.Comm == nil {
					p.readWaits(t, clause.Body)
				} else {
					if channel := receivedBy(clause.Comm); channel != nil && p.isClock(channel) {
						p.setClock(t, channel)
					}
					t.messages = t.messages || p.handlesMessage(clause)
				}
			}
		case *ast.IfStmt: // as in "if !sleep(c, d) { return }"
			p.readWaits(t, []ast.Stmt{s.Init, &ast.ExprStmt{X: s.Cond}})
		case *ast.ExprStmt, *ast.AssignStmt:
			if channel := receivedBy(s); channel != nil && p.isClock(channel) {
				p.setClock(t, channel)
			} else if _, keeps := s.(*ast.AssignStmt); channel != nil && keeps {
				t.messages = true
			} else if sleep := p.sleepIn(s); sleep != nil && t.wait == nil {
				t.wait, t.interval = sleep, p.durationIn(sleep)
			}
		}
	}
}

// handlesMessage reports whether a case has work of its own, and is neither the clock nor the way out.
func (p *pkg) handlesMessage(clause *ast.CommClause) bool {
	channel := receivedBy(clause.Comm)
	if channel == nil || p.isClock(channel) || len(clause.Body) == 0 {
		return false
	}
	switch last := clause.Body[len(clause.Body)-1].(type) {
	case *ast.ReturnStmt:
		return false
	case *ast.BranchStmt:
		return last.Label == nil || last.Tok == token.CONTINUE
	}
	return true
}

// setClock traces a channel such as ticker.C to the call that made it.
func (p *pkg) setClock(t *timing, channel ast.Expr) {
	t.clocks++
	if t.ticker {
		return
	}
	t.wait, t.interval = channel, nil
	e := channel
	for range 5 { // variables may refer to each other in a circle
		t.ticker = t.ticker || strings.HasSuffix(typeName(p.info.TypeOf(e)), "Ticker")
		call, isCall := e.(*ast.CallExpr)
		selector, isSelector := e.(*ast.SelectorExpr)
		switch {
		case isCall && p.durationIn(call) != nil:
			t.interval = p.durationIn(call)
			t.ticker = t.ticker || strings.Contains(p.callee(call).name, "Tick")
			return
		case isCall:
			e = receiver(call)
		case isSelector && selector.Sel.Name == "C":
			e = selector.X
		default:
			e = p.values[p.object(e)]
		}
		if e == nil {
			return
		}
	}
}

// sleepIn returns the call of time.Sleep under n, or of a helper with such a name.
func (p *pkg) sleepIn(n ast.Node) (sleep *ast.CallExpr) {
	ast.Inspect(n, func(n ast.Node) bool {
		if call, ok := n.(*ast.CallExpr); ok && strings.HasPrefix(strings.ToLower(p.callee(call).name), "sleep") && p.durationIn(call) != nil {
			sleep = call
		}
		_, isLiteral := n.(*ast.FuncLit)
		return !isLiteral
	})
	return sleep
}

func (p *pkg) durationIn(call *ast.CallExpr) ast.Expr {
	for _, arg := range call.Args {
		if typeName(p.info.TypeOf(arg)) == "time.Duration" {
			return arg
		}
	}
	return nil
}

// isClock reports whether e is a channel of times, which also covers the clocks that tests can fake.
func (p *pkg) isClock(e ast.Expr) bool {
	channel, ok := p.info.TypeOf(e).Underlying().(*types.Chan)
	return ok && typeName(channel.Elem()) == "time.Time"
}

// receivedBy returns the ch of a statement "<-ch" or "x := <-ch", or nil.
func receivedBy(s ast.Stmt) ast.Expr {
	var e ast.Expr
	switch s := s.(type) {
	case *ast.ExprStmt:
		e = s.X
	case *ast.AssignStmt:
		e = s.Rhs[0]
	}
	if unary, ok := ast.Unparen(e).(*ast.UnaryExpr); ok && unary.Op == token.ARROW {
		return ast.Unparen(unary.X)
	}
	return nil
}

// receivedFrom returns the ch of "<-ch" or "range ch", or nil.
func (p *pkg) receivedFrom(n ast.Node) ast.Expr {
	switch n := n.(type) {
	case *ast.UnaryExpr:
		if n.Op == token.ARROW {
			return n.X
		}
	case *ast.RangeStmt:
		if _, ok := p.info.TypeOf(n.X).Underlying().(*types.Chan); ok {
			return n.X
		}
	}
	return nil
}
