package vet

import (
	"fmt"
	"go/ast"
	"go/token"
	"go/types"
	"slices"

	"golang.org/x/tools/go/ast/edge"
	"golang.org/x/tools/go/ast/inspector"
)

// isDetached reports whether the goroutine that start starts can outlast its function unnoticed.
func (p *pkg) isDetached(start inspector.Cursor) bool {
	if p.callee(start.Node().(*ast.CallExpr)).is("", "panic") { // a way past a server's recover
		return false
	}
	return !p.isAwaited(start) && !p.watches(start) && !p.servesConnection(start)
}

// body returns the start of a goroutine and, if it is in this package, the function that it runs.
func (p *pkg) body(start inspector.Cursor) []inspector.Cursor {
	parts := []inspector.Cursor{start}
	if fn := p.resolve(p.started(start)).local; fn.Valid() && !start.Contains(fn) {
		parts = append(parts, fn)
	}
	return parts
}

// isAwaited reports whether a goroutine shares a channel, a group or a pipe with code that waits on it.
func (p *pkg) isAwaited(start inspector.Cursor) bool {
	outer := start
	for fn := range start.Enclosing((*ast.FuncDecl)(nil), (*ast.FuncLit)(nil)) {
		outer = fn
	}
	for _, part := range p.body(start) {
		for use := range part.Preorder((*ast.Ident)(nil)) {
			v, ok := p.info.Uses[use.Node().(*ast.Ident)].(*types.Var)
			if !ok || part.Node().Pos() <= v.Pos() && v.Pos() < part.Node().End() {
				continue
			}
			_, isChannel := v.Type().Underlying().(*types.Chan)
			switch name := typeName(v.Type()); {
			case name == "io.PipeWriter" || name == "io.PipeReader":
				return true
			case isChannel && !isReceived(use) && p.isCollected(v, outer, start):
				return true
			case isChannel && v.IsField() && p.closes(part, v) && p.isCollected(v, p.root, start):
				return true
			case isGroup(v.Type()) && (v.Kind() == types.ParamVar || p.isCollected(v, p.root, start)):
				return true
			}
		}
	}
	return false
}

// isGroup recognises sync.WaitGroup, errgroup.Group and their like.
func isGroup(t types.Type) bool {
	return hasMethod(t, "Wait") && (hasMethod(t, "Go") || hasMethod(t, "Add"))
}

// isCollected reports whether code in scope, other than the goroutine itself, waits on the channel
// or group v, or hands a local v to other code.
func (p *pkg) isCollected(v *types.Var, scope, start inspector.Cursor) bool {
	for use := range scope.Preorder((*ast.Ident)(nil)) {
		if p.info.Uses[use.Node().(*ast.Ident)] != v || start.Contains(use) {
			continue
		}
		use = whole(use)
		switch parent := use.Parent().Node().(type) {
		case *ast.SelectorExpr:
			if parent.Sel.Name == "Wait" {
				return true
			}
		case *ast.CallExpr:
			if v.Kind() == types.LocalVar && p.callee(parent).path != "" && p.started(use.Parent()) == nil {
				return true
			}
		case *ast.ReturnStmt, *ast.KeyValueExpr:
			if v.Kind() == types.LocalVar {
				return true
			}
		}
		if isReceived(use) {
			return true
		}
	}
	_, isChannel := v.Type().Underlying().(*types.Chan)
	return isChannel && v.Kind() == types.ParamVar
}

// whole widens the x of s.x, x[i] or &x to that expression.
func whole(cur inspector.Cursor) inspector.Cursor {
	for {
		unary, _ := cur.Parent().Node().(*ast.UnaryExpr)
		if k := cur.ParentEdgeKind(); k != edge.SelectorExpr_Sel && k != edge.IndexExpr_X && (unary == nil || unary.Op != token.AND) {
			return cur
		}
		cur = cur.Parent()
	}
}

func isReceived(channel inspector.Cursor) bool {
	channel = whole(channel)
	unary, ok := channel.Parent().Node().(*ast.UnaryExpr)
	return ok && unary.Op == token.ARROW || channel.ParentEdgeKind() == edge.RangeStmt_X
}

// watches reports whether a goroutine ends when its function does, as a heartbeat does: it receives
// from a local channel, or from the Done channel of the work's own context.
func (p *pkg) watches(start inspector.Cursor) bool {
	for _, part := range p.body(start) {
		for cur := range part.Preorder((*ast.UnaryExpr)(nil), (*ast.RangeStmt)(nil)) {
			channel := p.receivedFrom(cur.Node())
			if channel == nil || p.isClock(channel) {
				continue
			}
			if call, ok := channel.(*ast.CallExpr); ok && p.callee(call).name == "Done" {
				if !p.passesRootContext(start) && !isField(p.object(receiver(call))) {
					return true
				}
			} else if v, ok := p.object(channel).(*types.Var); ok && p.closes(enclosing(start), v) {
				return true
			} else if ok && v.Kind() == types.ParamVar {
				return true
			}
		}
	}
	return false
}

func isField(obj types.Object) bool {
	v, ok := obj.(*types.Var)
	return ok && v.IsField()
}

func (p *pkg) passesRootContext(start inspector.Cursor) bool {
	for _, call := range calls(start) {
		if p.callee(call).is("context", "Background", "TODO", "WithoutCancel") {
			return true
		}
	}
	return false
}

// closes reports whether fn itself closes the channel v.
func (p *pkg) closes(fn inspector.Cursor, v *types.Var) bool {
	if !fn.Valid() {
		return false
	}
	for step := range p.steps(fn) {
		if call, ok := step.Node().(*ast.CallExpr); ok && p.callee(call).is("", "close") && p.object(call.Args[0]) == v {
			return true
		}
	}
	return false
}

// servesConnection reports whether the goroutine's function holds a hijacked connection or a gRPC
// stream. The runtime awaits those, and their goroutines end with them.
func (p *pkg) servesConnection(start inspector.Cursor) bool {
	return p.holds(enclosing(start), isConnection) ||
		slices.ContainsFunc(p.body(start), func(part inspector.Cursor) bool { return p.holds(part, isRPCStream) })
}

func goroutineAdvice(in kind) (problem, fix string) {
	problem = fmt.Sprintf("the %s does not wait for this goroutine, so nothing bounds it or sees it fail", in)
	if in == handler {
		return problem, "Submit the work to a pool from worker.Jobs, or use action.Register if it must survive a crash"
	}
	return problem, "wait for it with an errgroup, Submit it to a pool from worker.Jobs, or give a lasting one to worker.Run"
}
