package vet

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/tools/go/analysis"
	"golang.org/x/tools/go/analysis/checker"
	"golang.org/x/tools/go/packages"
)

// Options say where and how the go command finds the packages.
type Options struct {
	Dir  string // the current folder if empty
	Tags string // build tags, separated by commas
}

// Report is the result of a check. Files under Options.Dir are named relative to it.
type Report struct {
	OK       bool      `json:"ok"`
	Packages int       `json:"packages"`
	Findings []Finding `json:"findings"`
}

// Check analyses the packages that the patterns name. It fails if a pattern names none, or if any
// of them, or anything they import, does not load or type-check.
func Check(c context.Context, patterns []string, o Options) (Report, error) {
	dir, err := filepath.Abs(o.Dir)
	if err != nil {
		return Report{}, err
	}
	if info, err := os.Stat(dir); err != nil || !info.IsDir() {
		return Report{}, fmt.Errorf("%s is not a folder", dir)
	}
	config := &packages.Config{Context: c, Dir: dir, Mode: packages.LoadAllSyntax | packages.NeedModule}
	if o.Tags != "" {
		config.BuildFlags = []string{"-tags=" + o.Tags}
	}
	loaded, err := load(config, patterns)
	if err != nil {
		return Report{}, err
	}
	graph, err := checker.Analyze([]*analysis.Analyzer{Analyzer}, loaded, nil)
	if err != nil {
		return Report{}, err
	}

	findings := []Finding{}
	for _, root := range graph.Roots {
		if root.Err != nil {
			return Report{}, fmt.Errorf("analysing %s: %w", root.Package, root.Err)
		}
		findings = append(findings, root.Result.([]Finding)...)
	}
	for i, f := range findings {
		if name, err := filepath.Rel(dir, f.File); err == nil && filepath.IsLocal(name) {
			findings[i].File = name
		}
	}
	slices.SortFunc(findings, func(a, b Finding) int {
		return cmp.Or(cmp.Compare(a.File, b.File), a.Line-b.Line, a.Column-b.Column, cmp.Compare(a.Rule, b.Rule))
	})
	return Report{OK: len(findings) == 0, Packages: len(loaded), Findings: findings}, nil
}

func load(config *packages.Config, patterns []string) ([]*packages.Package, error) {
	// The go command only warns of a pattern that matches nothing, which would be a false pass.
	for _, pattern := range patterns {
		namesOnly := *config
		namesOnly.Mode = packages.NeedName
		matched, err := packages.Load(&namesOnly, pattern)
		if err != nil {
			return nil, fmt.Errorf("loading %s: %w", pattern, err)
		}
		if len(matched) == 0 {
			return nil, fmt.Errorf("%s matches no Go package in %s", pattern, config.Dir)
		}
	}
	loaded, err := packages.Load(config, patterns...)
	if err != nil {
		return nil, fmt.Errorf("loading %s: %w", strings.Join(patterns, " "), err)
	}

	var problems []string
	for p := range packages.Postorder(loaded) {
		for _, e := range p.Errors {
			problems = append(problems, strings.TrimPrefix(e.Error(), "-: "))
		}
	}
	const most = 10
	if n := len(problems); n > most {
		problems = append(problems[:most], fmt.Sprintf("and %d more", n-most))
	}
	if len(problems) > 0 {
		return nil, fmt.Errorf("the code does not load or compile, so nothing was checked; mend it, or name only other packages:\n  %s", strings.Join(problems, "\n  "))
	}
	return loaded, nil
}
