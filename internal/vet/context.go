package vet

import (
	"fmt"
	"go/ast"
	"go/token"
	"slices"

	"golang.org/x/tools/go/ast/inspector"
)

// dropsContext reports whether call makes a root context for work that could have used its caller's.
func (p *pkg) dropsContext(call inspector.Cursor) bool {
	if !p.callee(call.Node().(*ast.CallExpr)).is("context", "Background", "TODO") {
		return false
	}
	for cur := range call.Enclosing() {
		switch n := cur.Node().(type) {
		case *ast.DeferStmt, *ast.BinaryExpr: // a clean-up, or a comparison
			return false
		case *ast.CallExpr:
			if p.callee(n).is("cmp", "Or") || p.callee(n).is("context", "WithCancel") && !p.defersCancel(enclosing(cur), n) {
				return false // a fallback, or the context of something that outlasts the call
			}
		case *ast.GoStmt: // the goroutine is the finding
			if _, inPlace := n.Call.Fun.(*ast.FuncLit); !inPlace {
				return false
			}
		case *ast.IfStmt:
			if p.isMissingContext(n.Cond) {
				return false
			}
		case *ast.CommClause:
			if p.awaitsCancellation(n.Comm) {
				return false
			}
		case *ast.BlockStmt:
			if slices.ContainsFunc(n.List, func(s ast.Stmt) bool { return s.End() < call.Node().Pos() && p.awaitsCancellation(s) }) {
				return false
			}
		}
	}
	return true
}

// defersCancel reports whether fn defers the cancel function that the call made returns.
func (p *pkg) defersCancel(fn inspector.Cursor, made ast.Expr) bool {
	for cur := range fn.Preorder((*ast.DeferStmt)(nil)) {
		cancel := p.object(cur.Node().(*ast.DeferStmt).Call.Fun)
		if made != nil && p.values[cancel] == made && enclosing(cur) == fn {
			return true
		}
	}
	return false
}

// isMissingContext recognises "c == nil" and "c.Err() != nil", after which there is no context to use.
func (p *pkg) isMissingContext(cond ast.Expr) bool {
	test, ok := cond.(*ast.BinaryExpr)
	if !ok {
		return false
	}
	if call, ok := test.X.(*ast.CallExpr); ok && p.callee(call).is("context", "Context.Err") {
		return test.Op == token.NEQ
	}
	return test.Op == token.EQL && typeName(p.info.TypeOf(test.X)) == "context.Context"
}

// awaitsCancellation recognises the statement "<-c.Done()".
func (p *pkg) awaitsCancellation(s ast.Stmt) bool {
	call, ok := receivedBy(s).(*ast.CallExpr)
	return ok && p.callee(call).is("context", "Context.Done")
}

// checkKeptGinContexts reports a *gin.Context that is given to what outlasts its handler.
func (p *pkg) checkKeptGinContexts() {
	for _, call := range calls(p.root) {
		c := p.callee(call)
		keeps := c.is("context", "WithoutCancel") || c.path == lastcall+"/runtime/worker"
		if keeps && len(call.Args) > 0 && typeName(p.info.TypeOf(call.Args[0])) == "github.com/gin-gonic/gin.Context" {
			p.report(call.Pos(), Context, "gin reuses this context for another request once the handler has returned", "pass on c.Request.Context()")
		}
	}
}

func contextAdvice(in kind, call string) (problem, fix string) {
	own := "the context that it is given"
	if in == handler {
		own = "the request's context"
	}
	return fmt.Sprintf("the %s uses %s, which no deadline or shutdown cancels", in, call),
		"pass on " + own + ", or context.WithoutCancel of it for a step that must finish"
}
