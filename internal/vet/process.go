package vet

import (
	"fmt"
	"go/ast"
	"go/types"
	"regexp"
	"slices"
	"strings"

	"golang.org/x/tools/go/ast/inspector"
)

// serviceFact marks a package that has a server or uses lastcall, or imports one of its module that does.
type serviceFact struct{}

func (*serviceFact) AFact() {}

// isService tells a service from a command-line tool, which may exit and take signals as it likes.
func (p *pkg) isService() bool {
	service := slices.ContainsFunc(p.pass.Pkg.Imports(), func(imported *types.Package) bool {
		return isLibrary(imported.Path()) ||
			p.pass.ImportPackageFact(imported, new(serviceFact))
	})
	for _, call := range calls(p.root) {
		service = service || p.serves(call)
	}
	for lit := range p.root.Preorder((*ast.CompositeLit)(nil)) {
		service = service || typeName(p.info.TypeOf(lit.Node().(ast.Expr))) == "net/http.Server"
	}
	if service && p.editable() {
		p.pass.ExportPackageFact(new(serviceFact))
	}
	return service
}

func (p *pkg) serves(call *ast.CallExpr) bool {
	c := p.callee(call)
	return c.is("net/http", "ListenAndServe", "ListenAndServeTLS", "Serve", "ServeTLS",
		"Server.ListenAndServe", "Server.ListenAndServeTLS", "Server.Serve", "Server.ServeTLS") ||
		c.is("github.com/gin-gonic/gin", "Engine.Run", "Engine.RunTLS") ||
		c.is("github.com/labstack/echo", "Echo.Start", "Echo.StartTLS", "Echo.StartServer") ||
		c.is("google.golang.org/grpc", "Server.Serve")
}

func (p *pkg) checkServers() {
	for cur, call := range calls(p.root) {
		if !p.serves(call) || p.isListener(cur) {
			continue
		}
		if strings.HasPrefix(p.callee(call).name, "Serve") && p.holds(enclosing(cur), isConnection) {
			continue // it serves that one connection
		}
		fix := "mount the router with Mux.Handle under runtime.Main, or give a second server to runtime.AddServer"
		if p.callee(call).path == "google.golang.org/grpc" {
			fix = "take the *grpc.Server from grpcserver.Module, which starts and stops it"
		}
		p.report(call.Pos(), Server, types.ExprString(call.Fun)+" serves outside the runtime, which cannot drain it", fix)
	}
}

// isListener reports whether cur is inside a shutdown.Listener, or a function that makes one.
func (p *pkg) isListener(cur inspector.Cursor) bool {
	for fn := range cur.Enclosing((*ast.FuncDecl)(nil)) {
		for lit := range fn.Preorder((*ast.CompositeLit)(nil)) {
			if typeName(p.info.TypeOf(lit.Node().(ast.Expr))) == lastcall+"/shutdown.Listener" {
				return true
			}
		}
	}
	return false
}

var stopSignal = regexp.MustCompile(`^(SIGTERM|SIGINT|Interrupt)$`)

// checkSignals reports handlers of the signals that begin a shutdown. Others, such as SIGHUP for a
// reload, are the service's own.
func (p *pkg) checkSignals() {
	for cur, call := range calls(p.root) {
		if !p.callee(call).is("os/signal", "Notify", "NotifyContext") || p.followsMain(cur) {
			continue
		}
		stops := slices.ContainsFunc(call.Args[1:], func(arg ast.Expr) bool {
			list := p.values[p.object(arg)]
			return mentions(arg, stopSignal) || list != nil && mentions(list, stopSignal)
		})
		if stops || len(call.Args) == 1 {
			p.report(call.Pos(), Signal, types.ExprString(call.Fun)+" takes the signals that begin the runtime's shutdown",
				"leave SIGTERM and SIGINT to runtime.Main, and move the clean-up to an OnStop hook or the coordinator's CloseLast")
		}
	}
}

// followsMain reports whether runtime.Main comes earlier in call's function. Main never returns, so
// call belongs to another mode of the program.
func (p *pkg) followsMain(call inspector.Cursor) bool {
	fn := enclosing(call)
	if !fn.Valid() {
		return false
	}
	for step := range p.steps(fn) {
		if step.Node().End() > call.Node().Pos() {
			continue
		}
		candidates := []inspector.Cursor{step}
		if to := p.called(step).local; to.Valid() {
			candidates = slices.Collect(p.steps(to))
		}
		for _, cur := range candidates {
			if n, ok := cur.Node().(*ast.CallExpr); ok && p.callee(n).is(lastcall+"/runtime", "Main") {
				return true
			}
		}
	}
	return false
}

// exits recognises os.Exit and the Fatal of any logger but zap, whose Fatal the runtime reports.
func (p *pkg) exits(call *ast.CallExpr) bool {
	c := p.callee(call)
	fatal := slices.Contains([]string{"Fatal", "Fatalf", "Fatalln"}, c.name) && strings.Contains(c.path+c.receiver, "log")
	return fatal || c.is("os", "Exit")
}

func exitAdvice(in kind, call string) (problem, fix string) {
	problem = fmt.Sprintf("%s in this %s ends the process with no shutdown", call, in)
	switch in {
	case handler:
		return problem, "answer with an error, and call the coordinator's Fail if the service cannot go on"
	case background:
		return problem, "run it with worker.Run and return the error, which shuts the service down in order"
	default:
		return problem, "return the error, or call the coordinator's Fail if the service cannot go on"
	}
}
