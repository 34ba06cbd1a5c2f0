package vet

import (
	"go/ast"
	"go/token"
	"go/types"
	"regexp"

	"golang.org/x/tools/go/ast/inspector"
)

// A kind says what runs a function. It is also the function's name in a finding.
type kind string

const (
	handler    kind = "handler"
	task       kind = "task"
	worker     kind = "worker"
	action     kind = "action"
	hook       kind = "constructor or hook"
	background kind = "goroutine"
)

// hasContext reports whether the runtime gives this kind a context, and waits for its return.
func (k kind) hasContext() bool { return k != hook && k != background }

// An entry is a function that a server, the runtime or a go statement runs.
type entry struct {
	target
	kind  kind
	pos   token.Pos        // where it is declared, registered or started
	start inspector.Cursor // the call that starts a goroutine
}

// registrars are the packages whose functions take an entry as an argument.
var registrars = map[string]kind{
	lastcall + "/periodic":       task,
	lastcall + "/runtime/worker": worker,
	lastcall + "/release/action": action,
	lastcall + "/shutdown":       hook,
	"go.uber.org/fx":             hook,
}

var (
	grpcRegister = regexp.MustCompile(`^Register\w+Server$`)
	grpcBase     = regexp.MustCompile(`^Unimplemented\w+Server$`)
)

// entries returns the package's entries. Handlers come first, so that a finding that several
// entries reach is worded for the handler.
func (p *pkg) entries() []entry {
	var registered, goroutines []entry
	for fn := range p.functions() {
		if p.isHandler(fn) {
			registered = append(registered, entry{target: target{local: fn}, kind: handler, pos: fn.Node().Pos()})
		}
	}
	for cur, call := range calls(p.root) {
		if fn := p.started(cur); fn != nil {
			goroutines = append(goroutines, entry{p.resolve(fn), background, call.Pos(), cur})
		}
		registered = append(registered, p.registered(call)...)
	}
	for cur := range p.root.Preorder((*ast.CompositeLit)(nil)) {
		if lit := cur.Node().(*ast.CompositeLit); typeName(p.info.TypeOf(lit)) == "go.uber.org/fx.Hook" {
			for _, field := range lit.Elts {
				if pair, ok := field.(*ast.KeyValueExpr); ok {
					registered = append(registered, entry{target: p.resolve(pair.Value), kind: hook, pos: pair.Pos()})
				}
			}
		}
	}
	return append(registered, goroutines...)
}

// registered returns the entries that call hands to lastcall, fx, a scheduler or a gRPC server.
func (p *pkg) registered(call *ast.CallExpr) []entry {
	var entries []entry
	c := p.callee(call)
	k, ok := registrars[c.path]
	if isScheduler(c.path) {
		k, ok = background, true
	}
	if ok {
		for _, arg := range call.Args {
			if p.isFunc(arg) {
				entries = append(entries, entry{target: p.resolve(p.returned(arg)), kind: k, pos: arg.Pos()})
			}
		}
	}
	if sig, ok := p.info.TypeOf(call.Fun).(*types.Signature); ok && grpcRegister.MatchString(c.name) && len(call.Args) == 2 && sig.Params().Len() == 2 {
		if service, ok := sig.Params().At(1).Type().Underlying().(*types.Interface); ok {
			for method := range service.Methods() {
				obj, _, _ := types.LookupFieldOrMethod(p.info.TypeOf(call.Args[1]), true, nil, method.Name())
				fn, _ := obj.(*types.Func)
				entries = append(entries, entry{target: p.targetOf(fn), kind: handler, pos: call.Pos()})
			}
		}
	}
	return entries
}

// returned gives the function that e returns, if e calls a function of this package such as
// newTask(db). Otherwise it gives e.
func (p *pkg) returned(e ast.Expr) ast.Expr {
	if call, ok := e.(*ast.CallExpr); ok {
		if fn := p.resolve(call.Fun).local; fn.Valid() {
			for cur := range fn.Preorder((*ast.ReturnStmt)(nil)) {
				if results := cur.Node().(*ast.ReturnStmt).Results; len(results) == 1 && enclosing(cur) == fn {
					return results[0]
				}
			}
		}
	}
	return e
}

// isHandler recognises a handler by its parameters, or a gRPC method by the Unimplemented type
// that its receiver embeds.
func (p *pkg) isHandler(fn inspector.Cursor) bool {
	sig := p.signature(fn)
	if takes(sig, "net/http.ResponseWriter") && takes(sig, "net/http.Request") ||
		takes(sig, "github.com/gin-gonic/gin.Context", "github.com/labstack/echo.Context") {
		return true
	}
	if sig.Recv() == nil {
		return false
	}
	t := sig.Recv().Type()
	if pointer, ok := t.(*types.Pointer); ok {
		t = pointer.Elem()
	}
	if fields, ok := t.Underlying().(*types.Struct); ok {
		for field := range fields.Fields() {
			if field.Embedded() && grpcBase.MatchString(field.Name()) && hasMethod(field.Type(), fn.Node().(*ast.FuncDecl).Name.Name) {
				return true
			}
		}
	}
	return false
}
