package chart_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/lastcall/lastcall/internal/chart"
)

func TestWhereTheBudgetComesFrom(t *testing.T) {
	objects := configMap("a", "LASTCALL_BUDGET: 1s, BUDGET: 2s, N: '3', 8080: port, RAW: $(N)s") +
		configMap("b", "LASTCALL_BUDGET: 4s") + configMap("short", "BUDGET: 2s") +
		configMap("far, namespace: other", "LASTCALL_BUDGET: 5s") +
		configMap("twin", "LASTCALL_BUDGET: 6s") + configMap("twin", "LASTCALL_BUDGET: 6s") +
		configMap("torn", "LASTCALL_BUDGET: 6s") + configMap("torn", "LASTCALL_BUDGET: 7s") +
		"---\n{apiVersion: v1, kind: Secret, metadata: {name: a}, data: {LASTCALL_BUDGET: OHM=, K: OHM=}, stringData: {K: 9s}}\n"
	from := func(refs ...string) string {
		return "envFrom: [{configMapRef: {name: " + strings.Join(refs, "}}, {configMapRef: {name: ") + "}}]"
	}
	key := func(ref string) string { return "env: [{name: LASTCALL_BUDGET, valueFrom: {" + ref + "}}]" }
	const unknown = -1

	for _, tc := range []struct {
		name, container string
		o               chart.Options
		budget          float64
		want            string
	}{
		{name: "the default", budget: 20},
		{name: "envFrom", container: from("a"), budget: 1},
		{name: "the later envFrom", container: from("a", "b"), budget: 4},
		{name: "env over envFrom", container: env("LASTCALL_BUDGET=10s") + ", " + from("a"), budget: 10},
		{name: "an empty env over envFrom", container: env("LASTCALL_BUDGET=") + ", " + from("a"), budget: 20},
		{name: "the later env", container: env("LASTCALL_BUDGET=1h", "LASTCALL_BUDGET=10s"), budget: 10},
		{name: "a prefix", container: "envFrom: [{prefix: LASTCALL_, configMapRef: {name: short}}]", budget: 2},
		{name: "another prefix", container: "envFrom: [{prefix: DB_, configMapRef: {name: a}}, {prefix: DB_, secretRef: {name: absent}}]", budget: 20},
		{name: "a key", container: key("configMapKeyRef: {name: a, key: BUDGET}"), budget: 2},
		{name: "a missing key", container: key("configMapKeyRef: {name: a, key: NO}"), budget: unknown, want: "fail setting"},
		{name: "a missing optional key", container: from("b") + ", " + key("configMapKeyRef: {name: a, key: NO, optional: true}"), budget: 4},
		{name: "a Secret", container: "envFrom: [{secretRef: {name: a}}]", budget: 8},
		{name: "stringData over data", container: key("secretKeyRef: {name: a, key: K}"), budget: 9},

		{name: "expansion", container: from("a") + ", " + env("UNIT=s", "LASTCALL_BUDGET=$(N)$(UNIT)"), budget: 3},
		{name: "expansion of itself", container: from("b") + ", " + env("LASTCALL_BUDGET=1$(LASTCALL_BUDGET)"), budget: 14},
		{name: "no expansion of a later name", container: env("LASTCALL_BUDGET=$(N)s", "N=3"), budget: unknown, want: "fail setting"},
		{name: "no expansion when escaped", container: env("N=3", "LASTCALL_BUDGET=$$(N)s"), budget: unknown, want: "fail setting"},
		{name: "no expansion in a ConfigMap", container: from("a") + ", " + key("configMapKeyRef: {name: a, key: RAW}"), budget: unknown, want: "fail setting"},
		{name: "expansion of an unknown", container: "envFrom: [{prefix: X, secretRef: {name: absent}}], " + env("LASTCALL_BUDGET=$(XN)s"), budget: unknown, want: "unknown unresolved"},

		{name: "an absent ConfigMap", container: key("configMapKeyRef: {name: absent, key: K}"), budget: unknown, want: "unknown unresolved"},
		{name: "an absent optional ConfigMap", container: from("absent, optional: true"), budget: unknown, want: "unknown unresolved"},
		{name: "an absent source may override", container: from("a", "absent"), budget: unknown, want: "unknown unresolved"},
		{name: "an absent source is overridden", container: from("absent") + ", " + env("LASTCALL_BUDGET=10s", "LASTCALL_DRAIN=1s", "LASTCALL_CLOSE_GRACE=1s"), budget: 10},
		{name: "an absent source is ignored", container: from("a", "absent"), o: chart.Options{IgnoreEnvFrom: []string{"a", "absent"}}, budget: 1},
		{name: "a field of the pod", container: key("fieldRef: {fieldPath: metadata.name}"), budget: unknown, want: "unknown unresolved"},
		{name: "a value given", container: key("secretKeyRef: {name: absent, key: K}"), o: chart.Options{Env: map[string]string{"LASTCALL_BUDGET": "11s"}}, budget: 11},
		{name: "the input over a value given", container: from("a"), o: chart.Options{Env: map[string]string{"LASTCALL_BUDGET": "11s"}}, budget: 1},
		{name: "another namespace", container: from("far"), budget: unknown, want: "unknown unresolved"},
		{name: "the namespace given", container: from("far"), o: chart.Options{Namespace: "other"}, budget: 5},
		{name: "the same object twice", container: from("twin"), budget: 6},
		{name: "two versions of an object", container: from("torn"), budget: unknown, want: "unknown unresolved"},
	} {
		t.Run(tc.name, func(t *testing.T) {
			r := check(t, app{container: tc.container}.String()+objects, tc.o)
			expect(t, r, list(tc.want)...)
			if got := r.Workloads[0].Timings[0].Parts[2]; got.Unknown != (tc.budget == unknown) || got.Seconds != max(tc.budget, 0) {
				t.Errorf("got %+v, want %v", got, tc.budget)
			}
		})
	}
}

func TestAFindingNamesWhereTheValueIs(t *testing.T) {
	for want, manifest := range map[string]string{
		"ConfigMap a: data.LASTCALL_BUDGET": app{container: "envFrom: [{configMapRef: {name: a}}]"}.String() + configMap("a", "LASTCALL_BUDGET: '20'"),
		"Pod p: metadata.annotations.budget": `{kind: Pod, metadata: {name: p, annotations: {budget: '20'}}, spec: {containers: [{readinessProbe: {exec: {}},
  env: [{name: LASTCALL_BUDGET, valueFrom: {fieldRef: {fieldPath: "metadata.annotations['budget']"}}}]}]}}`,
	} {
		r := check(t, manifest, chart.Options{})
		expect(t, r, "fail setting")
		if f := r.Workloads[0].Findings[0]; f.Object+": "+f.Field != want || !strings.Contains(f.Problem, "as in 20s") {
			t.Errorf("got %+v, want it at %s with the runtime's advice", f, want)
		}
	}
}

func TestOnlyUnknownsThatMatterAreReported(t *testing.T) {
	for name, want := range map[string]string{"RELEASE": "", "SERVICE": "", "ROLE": "", "ENV": "unknown unresolved", "SHUTDOWN": "unknown unresolved"} {
		a := app{container: "env: [{name: LASTCALL_" + name + ", valueFrom: {secretKeyRef: {name: s, key: k}}}]"}
		expect(t, check(t, a.String(), chart.Options{}), list(want)...)
	}
	role := app{container: "env: [{name: LASTCALL_ROLE, valueFrom: {configMapKeyRef: {name: c, key: k}}}], volumeMounts: [{mountPath: /role, subPath: x}]"}
	expect(t, check(t, role.String(), chart.Options{}), "unknown unresolved")
}

func TestASecretIsNeverPrinted(t *testing.T) {
	a := app{container: "envFrom: [{secretRef: {name: s}}], " + env("LASTCALL_DRAIN=$(LASTCALL_ADDR)")}
	r := check(t, a.String()+"---\n{kind: Secret, metadata: {name: s}, stringData: {LASTCALL_ADDR: hunter2}}", chart.Options{})
	expect(t, r, "fail setting", "fail setting")
	if strings.Contains(fmt.Sprint(r), "hunter2") {
		t.Errorf("leaked: %+v", r)
	}
}
