package vet

import (
	"go/ast"
	"go/types"
	"iter"
	"regexp"

	"golang.org/x/tools/go/ast/edge"
	"golang.org/x/tools/go/ast/inspector"
)

// Throughout the package, a function is a cursor at an *ast.FuncDecl or an *ast.FuncLit.

// starterName matches wg.Go, group.TryGo, and wrappers such as safeGo and startGoroutine.
var starterName = regexp.MustCompile(`(^|[a-z])Go([A-Z]|$)|^go[A-Z]|[gG]oroutine|^[sS]pawn`)

// index records the package's functions, and the first value of its variables and fields.
func (p *pkg) index() {
	p.funcs, p.values = map[*types.Func]inspector.Cursor{}, map[types.Object]ast.Expr{}
	give := func(name, value ast.Expr) {
		if v, ok := p.object(name).(*types.Var); ok && p.values[v] == nil {
			p.values[v] = value
		}
	}
	for cur := range p.root.Preorder((*ast.FuncDecl)(nil), (*ast.AssignStmt)(nil), (*ast.ValueSpec)(nil), (*ast.KeyValueExpr)(nil)) {
		switch n := cur.Node().(type) {
		case *ast.FuncDecl:
			if fn, ok := p.info.Defs[n.Name].(*types.Func); ok && n.Body != nil {
				p.funcs[fn] = cur
			}
		case *ast.AssignStmt:
			for i, name := range n.Lhs {
				give(name, n.Rhs[min(i, len(n.Rhs)-1)])
			}
		case *ast.ValueSpec:
			for i, value := range n.Values {
				give(n.Names[i], value)
			}
		case *ast.KeyValueExpr:
			give(n.Key, n.Value)
		}
	}
}

// A target is what an expression of function type stands for: a function of this package, one of
// another package, or neither if that is not known statically.
type target struct {
	local    inspector.Cursor
	imported *types.Func
}

func (p *pkg) resolve(e ast.Expr) target {
	if lit, ok := p.values[p.object(e)].(*ast.FuncLit); ok {
		e = lit
	}
	if lit, ok := ast.Unparen(e).(*ast.FuncLit); ok {
		cur, _ := p.root.FindNode(lit)
		return target{local: cur}
	}
	fn, _ := p.object(e).(*types.Func)
	return p.targetOf(fn)
}

func (p *pkg) targetOf(fn *types.Func) target {
	if fn == nil {
		return target{}
	}
	if fn.Pkg() == p.pass.Pkg {
		return target{local: p.funcs[fn.Origin()]}
	}
	return target{imported: fn.Origin()}
}

func (p *pkg) signature(fn inspector.Cursor) *types.Signature {
	if decl, ok := fn.Node().(*ast.FuncDecl); ok {
		return p.info.Defs[decl.Name].Type().(*types.Signature)
	}
	return p.info.TypeOf(fn.Node().(*ast.FuncLit)).(*types.Signature)
}

func (p *pkg) functions() iter.Seq[inspector.Cursor] {
	return p.root.Preorder((*ast.FuncDecl)(nil), (*ast.FuncLit)(nil))
}

// enclosing returns the innermost function around cur. It is invalid outside any function.
func enclosing(cur inspector.Cursor) inspector.Cursor {
	for fn := range cur.Parent().Enclosing((*ast.FuncDecl)(nil), (*ast.FuncLit)(nil)) {
		return fn
	}
	return inspector.Cursor{}
}

// calls yields each call under cur.
func calls(cur inspector.Cursor) iter.Seq2[inspector.Cursor, *ast.CallExpr] {
	return func(yield func(inspector.Cursor, *ast.CallExpr) bool) {
		for call := range cur.Preorder((*ast.CallExpr)(nil)) {
			if !yield(call, call.Node().(*ast.CallExpr)) {
				return
			}
		}
	}
}

// started returns the function that call runs in a new goroutine, or nil.
func (p *pkg) started(call inspector.Cursor) ast.Expr {
	n := call.Node().(*ast.CallExpr)
	if call.ParentEdgeKind() == edge.GoStmt_Call {
		return n.Fun
	}
	c := p.callee(n)
	if !isLibrary(c.path) && starterName.MatchString(c.name) || c.is("github.com/oklog/run", "Group.Add") {
		for _, arg := range n.Args {
			if p.isFunc(arg) {
				return arg
			}
		}
	}
	return nil
}

func (p *pkg) isFunc(e ast.Expr) bool {
	_, ok := p.info.TypeOf(e).Underlying().(*types.Signature)
	return ok
}

// steps yields the calls and loops that run as part of fn. It enters the literals that are called
// in place or given as callbacks, and no others.
func (p *pkg) steps(fn inspector.Cursor) iter.Seq[inspector.Cursor] {
	kinds := []ast.Node{(*ast.FuncLit)(nil), (*ast.CallExpr)(nil), (*ast.ForStmt)(nil), (*ast.RangeStmt)(nil)}
	return func(yield func(inspector.Cursor) bool) {
		more := true
		fn.Inspect(kinds, func(cur inspector.Cursor) bool {
			if _, ok := cur.Node().(*ast.FuncLit); ok {
				return cur == fn || p.runsInPlace(cur)
			}
			more = more && yield(cur)
			return more
		})
	}
}

// laterName matches the functions that keep a callback for later, or run it once for the process.
var laterName = regexp.MustCompile(`^(AfterFunc|Once.*|(?i:on)[A-Z].*|(?i:add|new|register|set|subscribe|handle).*)$`)

func (p *pkg) runsInPlace(lit inspector.Cursor) bool {
	call, ok := lit.Parent().Node().(*ast.CallExpr)
	if !ok || p.started(lit.Parent()) != nil {
		return false
	}
	c := p.callee(call)
	return !laterName.MatchString(c.name) && !c.is("sync", "Once.Do") && !isLibrary(c.path) && !p.isHandler(lit)
}

// called returns the target of a step, if the step is a call that its function waits for.
func (p *pkg) called(step inspector.Cursor) target {
	if call, ok := step.Node().(*ast.CallExpr); ok && step.ParentEdgeKind() != edge.GoStmt_Call {
		if _, inPlace := call.Fun.(*ast.FuncLit); !inPlace {
			return p.resolve(call.Fun)
		}
	}
	return target{}
}

// reach yields the steps of fn, and those of the package's functions that it calls, to the depth given.
func (p *pkg) reach(fn inspector.Cursor, depth int) iter.Seq[inspector.Cursor] {
	return func(yield func(inspector.Cursor) bool) {
		seen := map[inspector.Cursor]bool{fn: true}
		level := []inspector.Cursor{fn}
		for range depth + 1 {
			var next []inspector.Cursor
			for _, fn := range level {
				for step := range p.steps(fn) {
					if !yield(step) {
						return
					}
					if to := p.called(step).local; to.Valid() && !seen[to] {
						seen[to] = true
						next = append(next, to)
					}
				}
			}
			level = next
		}
	}
}
