package vet

import (
	"go/ast"
	"go/types"
	"regexp"
	"slices"
	"strings"

	"golang.org/x/tools/go/ast/inspector"
	"golang.org/x/tools/go/types/typeutil"
)

const lastcall = "github.com/lastcall/lastcall"

var majorVersion = regexp.MustCompile(`[/.]v\d+$`)

// isLibrary reports whether path is a part of lastcall that a service imports.
func isLibrary(path string) bool {
	rest, ok := strings.CutPrefix(path, lastcall+"/")
	top, _, _ := strings.Cut(rest, "/")
	return ok && slices.Contains([]string{"ctx", "periodic", "release", "runtime", "shutdown"}, top)
}

// pathOf returns the import path of obj's package without its major version.
func pathOf(obj types.Object) string {
	if obj == nil || obj.Pkg() == nil {
		return ""
	}
	return majorVersion.ReplaceAllString(obj.Pkg().Path(), "")
}

// typeName returns "net/http.Request" for that type or a pointer to it, and "" for an unnamed one.
func typeName(t types.Type) string {
	if pointer, ok := types.Unalias(t).(*types.Pointer); ok {
		t = pointer.Elem()
	}
	if named, ok := types.Unalias(t).(*types.Named); ok {
		return pathOf(named.Obj()) + "." + named.Obj().Name()
	}
	return ""
}

// A callee names what a call calls. Its fields are empty where they do not apply or are unknown.
type callee struct{ path, receiver, name string }

func (p *pkg) callee(call *ast.CallExpr) callee {
	obj := typeutil.Callee(p.info, call)
	if obj == nil {
		return callee{}
	}
	c := callee{path: pathOf(obj), name: obj.Name()}
	if fn, ok := obj.(*types.Func); ok && fn.Signature().Recv() != nil {
		c.receiver = strings.TrimPrefix(typeName(fn.Signature().Recv().Type()), c.path+".")
	}
	return c
}

// is reports whether c is in the package path and has one of the names, as in "Exit" or "Once.Do".
func (c callee) is(path string, names ...string) bool {
	return c.path == path && slices.Contains(names, strings.TrimPrefix(c.receiver+"."+c.name, "."))
}

// object returns the variable, field, constant or function that e names, or nil.
func (p *pkg) object(e ast.Expr) types.Object {
	switch e := ast.Unparen(e).(type) {
	case *ast.Ident:
		return p.info.ObjectOf(e)
	case *ast.SelectorExpr:
		return p.info.ObjectOf(e.Sel)
	case *ast.IndexExpr:
		return p.object(e.X)
	case *ast.IndexListExpr:
		return p.object(e.X)
	case *ast.UnaryExpr:
		return p.object(e.X)
	}
	return nil
}

// receiver returns the x of a call x.f(), or nil.
func receiver(call *ast.CallExpr) ast.Expr {
	if selector, ok := ast.Unparen(call.Fun).(*ast.SelectorExpr); ok {
		return selector.X
	}
	return nil
}

func hasMethod(t types.Type, name string) bool {
	if t == nil {
		return false
	}
	obj, _, _ := types.LookupFieldOrMethod(t, true, nil, name)
	_, ok := obj.(*types.Func)
	return ok
}

// takes reports whether sig has a parameter of one of the named types.
func takes(sig *types.Signature, names ...string) bool {
	for param := range sig.Params().Variables() {
		if slices.Contains(names, typeName(param.Type())) {
			return true
		}
	}
	return false
}

// mentions reports whether a name or a literal under n matches the pattern.
func mentions(n ast.Node, pattern *regexp.Regexp) bool {
	for n := range ast.Preorder(n) {
		switch n := n.(type) {
		case *ast.Ident:
			if pattern.MatchString(n.Name) {
				return true
			}
		case *ast.BasicLit:
			if pattern.MatchString(n.Value) {
				return true
			}
		}
	}
	return false
}

// holds reports whether fn uses a variable or field whose type passes the test.
func (p *pkg) holds(fn inspector.Cursor, test func(types.Type) bool) bool {
	if !fn.Valid() {
		return false
	}
	for id := range fn.Preorder((*ast.Ident)(nil)) {
		if v, ok := p.info.ObjectOf(id.Node().(*ast.Ident)).(*types.Var); ok && test(v.Type()) {
			return true
		}
	}
	return false
}

func isConnection(t types.Type) bool {
	return hasMethod(t, "RemoteAddr") && hasMethod(t, "SetWriteDeadline") || strings.HasSuffix(typeName(t), "websocket.Conn")
}

func isResponse(t types.Type) bool {
	return typeName(t) == "net/http.Flusher" || hasMethod(t, "WriteHeader")
}

func isRPCStream(t types.Type) bool { return hasMethod(t, "SendMsg") }
