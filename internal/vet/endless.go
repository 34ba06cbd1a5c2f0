package vet

import (
	"go/ast"
	"go/token"
	"go/types"
	"regexp"

	"golang.org/x/tools/go/ast/edge"
	"golang.org/x/tools/go/ast/inspector"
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
				if !keeps || mentions(channel, stopName) || p.carries(channel, "os.Signal") {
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

// testsForFailure recognises "err != nil", and the "!ok" of a closed channel.
func (p *pkg) testsForFailure(cond ast.Expr) bool {
	switch cond := cond.(type) {
	case *ast.BinaryExpr:
		return cond.Op == token.NEQ && typeName(p.info.TypeOf(cond.X)) == ".error"
	case *ast.UnaryExpr:
		return cond.Op == token.NOT && p.receivedFrom(p.values[p.object(cond.X)]) != nil
	}
	return false
}

var retryName = regexp.MustCompile(`(?i)back_?off|retry|retries|reconnect|restart`)

// isRetry reports whether an endless loop waits only to try again: its wait grows, or is named for that.
func (p *pkg) isRetry(loop inspector.Cursor, t timing) bool {
	if t.ticker {
		return false
	}
	for cur := range loop.Preorder((*ast.AssignStmt)(nil)) {
		n := cur.Node().(*ast.AssignStmt)
		if wait := p.object(t.interval); wait != nil && p.object(n.Lhs[0]) == wait && n.Tok == token.MUL_ASSIGN {
			return true
		}
	}
	return mentions(loop.Node(), retryName)
}
