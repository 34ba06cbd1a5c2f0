// Package vet finds the hand-written schedulers, goroutines and shutdown code that lastcall
// replaces, and says what to write in their place.
//
// It reads one package at a time. Calls are followed where their target is known statically, and
// facts carry what a function does to the other packages of its module.
package vet

import (
	"go/ast"
	"go/token"
	"go/types"
	"reflect"

	"golang.org/x/tools/go/analysis"
	"golang.org/x/tools/go/ast/inspector"
)

// Analyzer reports every rule. Its result is the package's []Finding.
var Analyzer = &analysis.Analyzer{
	Name:       "lastcall",
	Doc:        "find the ad-hoc schedulers, goroutines and shutdown code that lastcall replaces",
	Run:        run,
	ResultType: reflect.TypeFor[[]Finding](),
	FactTypes:  []analysis.Fact{new(hazardsFact), new(serviceFact)},
}

// Rule names a kind of finding.
type Rule string

// The rules, which docs/cli-vet.md describes.
const (
	Loop      Rule = "loop"
	Cron      Rule = "cron"
	Goroutine Rule = "goroutine"
	Context   Rule = "context"
	Exit      Rule = "exit"
	Signal    Rule = "signal"
	Server    Rule = "server"
)

// Finding is one line to change, and what to write there.
type Finding struct {
	File    string `json:"file"`
	Line    int    `json:"line"`
	Column  int    `json:"column"`
	Rule    Rule   `json:"rule"`
	Problem string `json:"problem"`
	Fix     string `json:"fix"`
}

// A pkg is one package under analysis.
type pkg struct {
	pass     *analysis.Pass
	info     *types.Info
	root     inspector.Cursor // the files that are checked
	silenced map[line]bool

	funcs  map[*types.Func]inspector.Cursor
	values map[types.Object]ast.Expr // what each variable or field is first given

	schedules bool // it has a timed loop or a cron job, silenced or not
	reported  map[reportKey]bool
	findings  []Finding
}

type reportKey struct {
	pos  token.Pos
	rule Rule
}

func run(pass *analysis.Pass) (any, error) {
	files := checkedFiles(pass)
	p := &pkg{
		pass:     pass,
		info:     pass.TypesInfo,
		root:     inspector.New(files).Root(),
		silenced: silencedLines(pass.Fset, files),
		reported: map[reportKey]bool{},
	}
	p.index()

	entries := p.entries()
	p.checkLoops(entries)
	p.checkCron()
	p.checkKeptGinContexts()
	service := p.isService() || p.schedules
	p.checkHazards(entries, service)
	p.checkServers()
	if service {
		p.checkSignals()
	}
	return p.findings, nil
}

// report records a finding once, unless its line is silenced.
func (p *pkg) report(pos token.Pos, rule Rule, problem, fix string) {
	key := reportKey{pos, rule}
	if p.reported[key] || p.silenced[lineOf(p.pass.Fset, pos)] {
		return
	}
	p.reported[key] = true
	at := p.pass.Fset.Position(pos)
	p.findings = append(p.findings, Finding{at.Filename, at.Line, at.Column, rule, problem, fix})
	p.pass.Report(analysis.Diagnostic{Pos: pos, Category: string(rule), Message: string(rule) + ": " + problem + "; " + fix})
}

// editable reports whether the package is the user's own, and so worth facts. A dependency has a
// version, and the standard library has no module.
func (p *pkg) editable() bool {
	m := p.pass.Module
	return m != nil && m.Path != "" && m.Version == "" && !isLibrary(p.pass.Pkg.Path())
}
