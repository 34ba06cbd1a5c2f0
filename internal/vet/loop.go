package vet

import (
	"go/ast"
	"go/types"
	"regexp"

	"golang.org/x/tools/go/ast/inspector"
)

// loopDepth is how many calls may lie between a goroutine's function and its loop.
const loopDepth = 2

// checkLoops reports the timed loops that run in the background.
func (p *pkg) checkLoops(entries []entry) {
	inWork := map[inspector.Cursor]bool{}
	for _, e := range entries {
		if e.local.Valid() && e.kind.hasContext() {
			for step := range p.reach(e.local, 1) {
				inWork[step] = true
			}
		}
	}
	for _, e := range entries {
		switch {
		case !e.local.Valid():
		case e.kind == worker:
			p.reportLoops(e.local, false)
		case e.start.Valid() && !inWork[e.start] && !p.isScoped(e.start):
			p.reportLoops(e.local, true)
		}
	}

	// What the package never calls is started by another, or through an interface or a function
	// value. If it never returns it has a goroutine to itself, wherever that began.
	if p.pass.Pkg.Name() == "main" {
		return
	}
	called := map[inspector.Cursor]bool{}
	for cur := range calls(p.root) {
		called[p.resolve(cur.Node().(*ast.CallExpr).Fun).local] = true
	}
	for _, fn := range p.funcs {
		if !called[fn] && !p.isHandler(fn) {
			p.reportLoops(fn, false)
		}
	}
}

// reportLoops reports the timed loops that fn reaches. A loop that also takes messages is rightly a
// worker, so it is reported only if it is known to be in a bare goroutine.
func (p *pkg) reportLoops(fn inspector.Cursor, bare bool) {
	for step := range p.reach(fn, loopDepth) {
		t, ok := p.timedLoop(step)
		if !ok || p.isRetry(step, t) || p.isHeartbeat(step) {
			continue
		}
		p.schedules = true
		pos := step.Node().Pos()
		if t.messages {
			if bare {
				p.report(pos, Loop, "this goroutine takes messages and keeps its own timer, outside the shutdown",
					"run it with worker.Run, and return when the context ends")
			}
			continue
		}
		what, schedule := "sleep", "periodic.Delay("
		if t.ticker {
			what, schedule = "ticker", "periodic.Every("
		}
		fix := "write " + periodicFunc(schedule+p.interval(t.interval)+")")
		if t.clocks > 1 {
			fix += " and a task for each other timer"
		}
		p.report(pos, Loop, "this "+what+" loop is a scheduler of its own", fix+", with periodic.EveryReplica() if each process needs it")
	}
}

// isScoped reports whether a goroutine lasts only for one operation, as a progress line or the
// renewal of a lock does: the function that starts it also stops it, and is not the service itself.
func (p *pkg) isScoped(start inspector.Cursor) bool {
	fn := enclosing(start)
	if !fn.Valid() || p.runsService(fn) {
		return false
	}
	for id := range start.Preorder((*ast.Ident)(nil)) {
		v, ok := p.info.Uses[id.Node().(*ast.Ident)].(*types.Var)
		if ok && !v.IsField() && (p.closes(fn, v) || p.defersCancel(fn, p.values[v])) {
			return true
		}
	}
	return false
}

// runsService reports whether fn lasts as long as the process: it is main, or it serves, takes
// signals or has a name such as Run.
func (p *pkg) runsService(fn inspector.Cursor) bool {
	if decl, ok := fn.Node().(*ast.FuncDecl); ok {
		switch decl.Name.Name {
		case "main", "run", "Run", "serve", "Serve", "Start":
			return true
		}
	}
	for _, call := range calls(fn) {
		if p.serves(call) || p.callee(call).path == "os/signal" {
			return true
		}
	}
	return false
}

var (
	connectionName = regexp.MustCompile(`(?i)(conn|connection|session|stream)$`)
	progressName   = regexp.MustCompile(`(?i)progress|spinner|animat`)
)

// isHeartbeat reports whether a loop belongs to one connection, or shows one operation's progress.
func (p *pkg) isHeartbeat(loop inspector.Cursor) bool {
	for fn := range loop.Enclosing((*ast.FuncDecl)(nil)) {
		decl := fn.Node().(*ast.FuncDecl)
		if mentions(decl.Name, progressName) {
			return true
		}
		if decl.Recv != nil && (mentions(decl.Recv.List[0].Type, connectionName) || mentions(decl.Recv, progressName)) {
			return true
		}
	}
	return p.holds(enclosing(loop), func(t types.Type) bool { return isConnection(t) || isResponse(t) || isRPCStream(t) })
}
