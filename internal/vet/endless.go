package vet

import (
	"go/ast"
	"go/token"
	"go/types"
	"regexp"
	"slices"

	"golang.org/x/tools/go/ast/edge"
	"golang.org/x/tools/go/ast/inspector"
)

var (
	stopName    = regexp.MustCompile(`(?i)stop|clos(ed|ing)|shut|quit|running|exit|cancel`)
	readyName   = regexp.MustCompile(`(?i)start|ready`)
	backoffName = regexp.MustCompile(`(?i)back_?off|retry|reconnect|restart`)
	restartName = regexp.MustCompile(`(?i)reconnect|restart|withretr`)
	sessionCall = regexp.MustCompile(`(?i)^(re|run)?(connect|dial|subscribe|watch|listen|serve|accept|consume)`)
)

// isEndless reports whether every way out of a loop is a stop or a failure. A loop that retries, or
// polls until something holds, also has a way out for success.
func (p *pkg) isEndless(loop inspector.Cursor) bool {
	for exit := range loop.Preorder((*ast.ReturnStmt)(nil), (*ast.BranchStmt)(nil)) {
		if enclosing(exit) == enclosing(loop) && p.leaves(exit, loop) && !p.isStop(exit, loop) {
			return false
		}
	}
	return true
}

func (p *pkg) leaves(exit, loop inspector.Cursor) bool {
	branch, ok := exit.Node().(*ast.BranchStmt)
	switch {
	case !ok:
		return true
	case branch.Label != nil:
		label := p.info.Uses[branch.Label].Pos()
		own, _ := loop.Parent().Node().(*ast.LabeledStmt)
		repeats := branch.Tok != token.BREAK && own != nil && own.Pos() == label
		return !repeats && (label < loop.Node().Pos() || label >= loop.Node().End())
	case branch.Tok == token.BREAK:
		for broken := range exit.Enclosing((*ast.ForStmt)(nil), (*ast.RangeStmt)(nil), (*ast.SelectStmt)(nil), (*ast.SwitchStmt)(nil), (*ast.TypeSwitchStmt)(nil)) {
			return broken == loop
		}
	}
	return false
}

// isStop reports whether exit is taken for a stop signal, a closed channel or an error.
func (p *pkg) isStop(exit, loop inspector.Cursor) bool {
	for cur := exit; cur != loop; cur = cur.Parent() {
		switch n := cur.Parent().Node().(type) {
		case *ast.CommClause:
			if channel := receivedBy(n.Comm); channel != nil && !p.isClock(channel) {
				_, keeps := n.Comm.(*ast.AssignStmt)
				if !keeps && !mentions(channel, readyName) || mentions(channel, stopName) || p.carries(channel, "os.Signal") {
					return true
				}
			}
		case *ast.IfStmt:
			if cur.ParentEdgeKind() == edge.IfStmt_Body && (p.testsForStop(n.Cond) || p.testsForFailure(n.Cond) || p.sleepIn(n.Cond) != nil) {
				return true
			}
		}
	}
	return false
}

func (p *pkg) carries(e ast.Expr, element string) bool {
	channel, ok := p.info.TypeOf(e).Underlying().(*types.Chan)
	return ok && typeName(channel.Elem()) == element
}

// testsForStop recognises conditions such as "c.Err() != nil" and "s.stopped.Load()".
func (p *pkg) testsForStop(cond ast.Expr) bool {
	for n := range ast.Preorder(cond) {
		if call, ok := n.(*ast.CallExpr); ok && p.callee(call).is("context", "Context.Err") {
			return true
		}
	}
	return mentions(cond, stopName)
}

// testsForFailure recognises "err != nil", "errors.Is(err, x)", and the "!ok" of a closed channel.
func (p *pkg) testsForFailure(cond ast.Expr) bool {
	isError := func(e ast.Expr) bool { return typeName(p.info.TypeOf(e)) == ".error" }
	switch cond := ast.Unparen(cond).(type) {
	case *ast.BinaryExpr:
		switch cond.Op {
		case token.LAND:
			return p.testsForFailure(cond.X) || p.testsForFailure(cond.Y)
		case token.LOR:
			return p.testsForFailure(cond.X) && p.testsForFailure(cond.Y)
		}
		return isError(cond.X) && p.info.Types[cond.Y].IsNil() == (cond.Op == token.NEQ)
	case *ast.CallExpr:
		return slices.ContainsFunc(cond.Args, isError)
	case *ast.UnaryExpr:
		return cond.Op == token.NOT && p.receivedFrom(p.values[p.object(cond.X)]) != nil
	}
	return false
}

// isRetry reports whether an endless loop waits only to try again: its wait grows or is named a
// back-off, its name or a log line says so, or it holds a session open until that fails.
func (p *pkg) isRetry(loop inspector.Cursor, t timing) bool {
	if t.ticker {
		return false
	}
	for fn := range loop.Enclosing((*ast.FuncDecl)(nil)) {
		if mentions(fn.Node().(*ast.FuncDecl).Name, restartName) {
			return true
		}
	}
	for n := range ast.Preorder(loop.Node()) {
		switch n := n.(type) {
		case *ast.AssignStmt:
			if p.grows(n, p.object(t.interval)) {
				return true
			}
		case *ast.BasicLit:
			if backoffName.MatchString(n.Value) {
				return true
			}
		case *ast.CallExpr:
			if sessionCall.MatchString(p.callee(n).name) {
				return true
			}
		}
	}
	return mentions(t.wait, backoffName) || t.interval != nil && mentions(t.interval, backoffName)
}

// grows recognises "wait *= 2" and "wait = min(2*wait, most)".
func (p *pkg) grows(n *ast.AssignStmt, wait types.Object) bool {
	if wait == nil || p.object(n.Lhs[0]) != wait {
		return false
	}
	for part := range ast.Preorder(n.Rhs[0]) {
		if id, ok := part.(*ast.Ident); ok && p.info.Uses[id] == wait {
			return true
		}
	}
	return n.Tok != token.ASSIGN && n.Tok != token.DEFINE
}
