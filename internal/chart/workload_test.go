package chart_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/lastcall/lastcall/internal/chart"
)

func TestWhichContainersAreChecked(t *testing.T) {
	pod := func(name, annotations, second string) string {
		return fmt.Sprintf("---\n{apiVersion: v1, kind: Pod, metadata: {name: %s, annotations: {%s}}, spec: {containers: [{name: one}, {name: two, %s}]}}\n",
			name, annotations, second)
	}
	plain, marked := pod("a", "", ""), pod("b", "", env("LASTCALL_SERVICE=x"))
	for _, tc := range []struct {
		name, manifest string
		only           []string
		want           string
	}{
		{"those that set a variable", plain + marked, nil, "Pod b/two; skipped [Pod a]"},
		{"through a ConfigMap", pod("b", "", "envFrom: [{configMapRef: {name: c}}]") + configMap("c", "LASTCALL_SERVICE: x"), nil, "Pod b/two; skipped []"},
		{"through a prefix", pod("b", "", "envFrom: [{prefix: LASTCALL_, secretRef: {name: c}}]"), nil, "Pod b/two; skipped []"},
		{"else each main one", plain + pod("b", "kubectl.kubernetes.io/default-container: two", ""), nil, "Pod a/one; Pod b/two; skipped []"},
		{"those named", plain + marked, []string{"one"}, "Pod a/one; Pod b/one; skipped []"},
		{"not a Helm test", plain + pod("t", "helm.sh/hook: test", ""), nil, "Pod a/one; skipped []"},
		{"not a namesake of another group", plain + "---\n{apiVersion: rollouts.kruise.io/v1beta1, kind: Rollout}", nil, "Pod a/one; skipped []"},
	} {
		r := check(t, tc.manifest, chart.Options{Containers: tc.only})
		var got string
		for _, w := range r.Workloads {
			for _, timing := range w.Timings {
				got += w.Object + "/" + timing.Container + "; "
			}
		}
		if got += fmt.Sprint("skipped ", r.Skipped); got != tc.want {
			t.Errorf("%s: got %q, want %q", tc.name, got, tc.want)
		}
	}
	if _, err := try(t, plain, chart.Options{Containers: []string{"one", "three"}}); err == nil || !strings.Contains(err.Error(), `"three"`) {
		t.Errorf("a container that is not there: %v", err)
	}
}

func TestEveryKindIsChecked(t *testing.T) {
	for _, kind := range []string{"Deployment", "StatefulSet", "DaemonSet", "Rollout"} {
		expect(t, check(t, app{kind: kind, spec: "replicas: 2", container: env("LASTCALL_BUDGET=1m")}.String(), chart.Options{}), "fail grace-period")
	}
}

func TestWorkloadRef(t *testing.T) {
	const rollout = "---\n{apiVersion: argoproj.io/v1alpha1, kind: Rollout, metadata: {name: r}, spec: {workloadRef: {kind: Deployment, name: web}}}\n"
	expect(t, check(t, rollout, chart.Options{}), "unknown workload-ref")
	expect(t, check(t, rollout+app{spec: "strategy: {type: Recreate}"}.String(), chart.Options{}))

	r := check(t, app{container: env("LASTCALL_BUDGET=1m")}.String()+rollout, chart.Options{})
	expect(t, r, "fail grace-period")
	if w := r.Workloads[0]; w.Object != "Rollout r" || w.Findings[0].Object != "Deployment web" {
		t.Errorf("want the Rollout checked, and the Deployment to be changed: %+v", w)
	}
}
