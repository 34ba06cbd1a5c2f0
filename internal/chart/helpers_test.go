package chart_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/lastcall/lastcall/internal/chart"
	"github.com/lastcall/lastcall/shutdown"
)

// app is a workload that passes, with more fields at each level in YAML's flow style.
type app struct{ kind, meta, spec, pod, container string }

func (a app) String() string {
	version := "apps/v1"
	switch a.kind {
	case "":
		a.kind = "Deployment"
	case "Rollout":
		version = "argoproj.io/v1alpha1"
	}
	return fmt.Sprintf(`---
apiVersion: %s
kind: %s
metadata: {name: web, %s}
spec: {template: {spec: {containers: [{name: app, readinessProbe: {httpGet: {path: /ready}}, %s}], %s}}, %s}
`, version, a.kind, a.meta, a.container, a.pod, a.spec)
}

// env gives a container's env from NAME=VALUE pairs.
func env(pairs ...string) string {
	var entries []string
	for _, pair := range pairs {
		name, value, _ := strings.Cut(pair, "=")
		entries = append(entries, fmt.Sprintf("{name: %s, value: %q}", name, value))
	}
	return "env: [" + strings.Join(entries, ", ") + "]"
}

func configMap(name, data string) string {
	return fmt.Sprintf("---\n{apiVersion: v1, kind: ConfigMap, metadata: {name: %s}, data: {%s}}\n", name, data)
}

func try(t testing.TB, manifest string, o chart.Options) (chart.Report, error) {
	o.Defaults, o.Stdin = shutdown.DefaultSettings(), strings.NewReader(manifest)
	return chart.Check(t.Context(), []string{"-"}, o)
}

func check(t testing.TB, manifest string, o chart.Options) chart.Report {
	t.Helper()
	r, err := try(t, manifest, o)
	if err != nil {
		t.Fatal(err)
	}
	return r
}

// expect compares the findings with want, each as "severity rule", and the verdict with them.
func expect(t testing.TB, r chart.Report, want ...string) {
	t.Helper()
	var got []string
	for _, w := range r.Workloads {
		for _, f := range w.Findings {
			got = append(got, string(f.Severity)+" "+f.Rule)
			if slices.Contains([]string{f.File, f.Object, f.Field, f.Problem, f.Fix}, "") {
				t.Errorf("incomplete finding: %+v", f)
			}
		}
	}
	if !slices.Equal(got, want) {
		t.Fatalf("findings %q, want %q\n%+v", got, want, r)
	}
	if ok := !slices.ContainsFunc(want, func(s string) bool { return !strings.HasPrefix(s, "warn") }); r.OK != ok {
		t.Errorf("OK = %v with findings %q", r.OK, got)
	}
}

func list(text string) []string {
	if text == "" {
		return nil
	}
	return strings.Split(text, ", ")
}
