package vet

import (
	"fmt"
	"go/ast"
	"go/token"
	"go/types"
	"path"
	"path/filepath"
	"slices"

	"golang.org/x/tools/go/ast/inspector"
)

// A hazard is a call that is a finding only if an entry reaches it: a goroutine that is not
// awaited, a new context, or an exit.
type hazard struct {
	Rule   Rule
	Call   string // as in "log.Fatal"
	Where  string // the file and line, for a report in another package
	Direct bool   // in the function itself, not in one that it calls

	pos      token.Pos // the call itself, or the one that leads to it in another package
	imported bool
}

// hazardsFact lists the hazards that an exported function reaches and its package has not reported.
type hazardsFact struct{ Hazards []hazard }

func (*hazardsFact) AFact() {}

// checkHazards reports the hazards that the entries reach, and exports the rest.
func (p *pkg) checkHazards(entries []entry, service bool) {
	tool := !service && p.pass.Pkg.Name() == "main" // its goroutines have no shutdown to skip
	for _, e := range entries {
		for _, h := range p.hazards(e.target, e.pos) {
			if e.kind.hasContext() || h.Rule == Exit && (e.kind == hook || !tool) {
				p.reportHazard(h, e.kind)
			}
		}
	}
	if p.editable() {
		p.exportHazards()
	}
}

func (p *pkg) exportHazards() {
	for obj, fn := range p.funcs {
		if !obj.Exported() {
			continue
		}
		open := slices.DeleteFunc(p.hazards(target{local: fn}, token.NoPos), func(h hazard) bool {
			return h.imported || p.reported[reportKey{h.pos, h.Rule}] || p.silenced[lineOf(p.pass.Fset, h.pos)]
		})
		if len(open) > 0 {
			p.pass.ExportObjectFact(obj, &hazardsFact{open})
		}
	}
}

// hazards returns those of a function and of the functions that it calls directly. Further down,
// most goroutines and contexts belong to something that is meant to outlast the caller.
func (p *pkg) hazards(fn target, from token.Pos) []hazard {
	if !fn.local.Valid() {
		return p.importedHazards(fn.imported, from)
	}
	var found []hazard
	for step := range p.reach(fn.local, 1) {
		if h, ok := p.hazardAt(step); ok {
			h.Direct = fn.local.Contains(step)
			found = append(found, h)
		}
	}
	for step := range p.steps(fn.local) {
		// What is handed the context is a part of the same work.
		if to := p.called(step).imported; to != nil && takes(to.Signature(), "context.Context") {
			for _, h := range p.importedHazards(to, step.Node().Pos()) {
				if h.Direct {
					found = append(found, h)
				}
			}
		}
	}
	return found
}

func (p *pkg) importedHazards(fn *types.Func, from token.Pos) []hazard {
	var fact hazardsFact
	if fn == nil || !p.pass.ImportObjectFact(fn, &fact) {
		return nil
	}
	found := slices.Clone(fact.Hazards)
	for i := range found {
		found[i].pos, found[i].imported = from, true
	}
	return found
}

func (p *pkg) hazardAt(step inspector.Cursor) (hazard, bool) {
	call, ok := step.Node().(*ast.CallExpr)
	if !ok {
		return hazard{}, false
	}
	h := hazard{pos: call.Pos()}
	switch {
	case p.started(step) != nil && p.isDetached(step):
		h.Rule = Goroutine
	case p.dropsContext(step):
		h.Rule, h.Call = Context, types.ExprString(call)
	case p.exits(call):
		h.Rule, h.Call = Exit, types.ExprString(call.Fun)
	default:
		return hazard{}, false
	}
	at := lineOf(p.pass.Fset, h.pos)
	h.Where = fmt.Sprintf("%s/%s:%d", path.Base(p.pass.Pkg.Path()), filepath.Base(at.file), at.number)
	return h, true
}

func (p *pkg) reportHazard(h hazard, in kind) {
	var problem, fix string
	switch h.Rule {
	case Goroutine:
		problem, fix = goroutineAdvice(in)
	case Context:
		problem, fix = contextAdvice(in, h.Call)
	default:
		problem, fix = exitAdvice(in, h.Call)
	}
	if h.imported {
		problem += " (at " + h.Where + ")"
	}
	p.report(h.pos, h.Rule, problem, fix)
}
