package main

import (
	"bytes"
	"encoding/json"
	"os"
	"os/exec"
	"strings"
	"testing"

	"github.com/lastcall/lastcall/internal/chart"
	"github.com/lastcall/lastcall/internal/testing/need"
)

func runChart(t *testing.T, stdin string, args ...string) (code int, output string) {
	var out bytes.Buffer
	code = run(t.Context(), append([]string{"chart"}, args...), strings.NewReader(stdin), &out, &out)
	return code, out.String()
}

func chartPod(fields string) string {
	return "{kind: Pod, metadata: {name: web}, spec: {containers: [{name: app, readinessProbe: {exec: {}}, " + fields + "}]}}"
}

func TestChartPrintsWhatItsPageShows(t *testing.T) {
	page, err := os.ReadFile("../../docs/cli-chart.md")
	if err != nil {
		t.Fatal(err)
	}
	t.Chdir("../../internal/chart/testdata")
	code, out := runChart(t, "", "check", "web.yaml")
	if code != 1 || !strings.Contains(strings.ReplaceAll(string(page), "\r", ""), "$ lastcall chart check web.yaml\n"+out+"```") {
		t.Errorf("exit %d, or output that is not on the page:\n%s", code, out)
	}
}

func TestChartExitCodesAndFlags(t *testing.T) {
	var (
		sound    = chartPod("")
		hook     = chartPod("lifecycle: {preStop: {httpGet: {}}}")
		external = chartPod("envFrom: [{secretRef: {name: db}}]")
		asRoot   = chartPod("securityContext: {runAsUser: 0}")
	)
	for _, tc := range []struct {
		stdin, args string
		code        int
		want        string
	}{
		{sound, "check -", 0, "PASS  workloads: 1, failures: 0, unknown: 0, warnings: 0"},
		{sound, "check - --drain 0", 0, "WARN no-drain"},
		{sound, "check - --drain 1s --budget 1M --close-grace 2.5s", 1, "set terminationGracePeriodSeconds: 65"},
		{chartPod("env: [{name: LASTCALL_BUDGET, value: 5s}]"), "check - --budget 1h", 0, "budget 5s"},
		{hook, "check -", 1, "preStop ? + ▒ drain 3s + █ budget 20s + ▓ close grace 3s + ▄ margin 1s ≥ 27s"},
		{hook, "check - --pre-stop 3s", 0, "▄│ SIGKILL at 30s"},
		{hook, "check - --pre-stop 3001ms", 1, "= 31s"},
		{external, "check -", 1, "--ignore-env-from db"},
		{external, "check - --ignore-env-from db", 0, "budget 20s"},
		{external, "check - --env LASTCALL_DRAIN= --env LASTCALL_BUDGET=9s --env LASTCALL_CLOSE_GRACE=1s", 0, "budget 9s"},
		{asRoot, "check - --runtime-user 0", 0, "PASS"},
		{asRoot, "check - --runtime-user 1000", 1, "FAIL user"},
		{chartPod("name: other") + "\n---\n" + sound, "check - -c app", 0, "skipped Pod web: has no container that"},
		{chartPod("env: [{name: LASTCALL_DRAIN}]") + "\n---\n" + sound, "check -", 0, "sets no LASTCALL_ variable; check it with --container"},
		{chartPod(`env: [{name: LASTCALL_ADMIN_ADDR, value: ":8081"}]`), "check -", 1, "fix: add LASTCALL_ADMIN_TOKEN"},
		{chartPod(`env: [{name: LASTCALL_ADMIN_ADDR, value: x}]`), "check -", 1, "fix: correct the value"},
		{chartPod(`name: "\e[2J\nPASS"`), "check -", 0, `container "\x1b[2J\nPASS"`},
		{"", "check --help", 0, "lastcall chart check ./chart"},

		{"", "check -", 2, "no Deployment"},
		{sound, "check", 2, "at least 1 arg"},
		{sound, "", 2, "chart check PATH"},
		{sound, "chekc -", 2, "unknown command"},
		{sound, "check - --container ap", 2, `named "ap"`},
		{sound, "check - --budget 20", 2, "as in 20s"},
		{sound, "check - --budget 0s", 2, "at least 1ms"},
		{hook, "check - --pre-stop -1s", 2, "not negative"},
		{sound, "check - --env LASTCALL_BUDGET", 2, "want NAME=VALUE"},
		{sound, "check - --runtime-user app", 2, "numeric"},
	} {
		if code, out := runChart(t, tc.stdin, strings.Fields(tc.args)...); code != tc.code || !strings.Contains(out, tc.want) {
			t.Errorf("%s: exit %d, want %d with %q:\n%s", tc.args, code, tc.code, tc.want, out)
		}
	}
}

func TestChartJSON(t *testing.T) {
	code, out := runChart(t, chartPod("env: [{name: LASTCALL_BUDGET, value: 1m}]"), "check", "-", "--json")
	var r chart.Report
	if err := json.Unmarshal([]byte(out), &r); err != nil {
		t.Fatal(err, out)
	}
	if w := r.Workloads[0]; code != 1 || r.OK || w.Timings[0].Needs != 67 || w.Findings[0].Rule != "grace-period" || strings.Contains(out, "null") {
		t.Errorf("exit %d:\n%s", code, out)
	}
}

func TestChartWithoutHelm(t *testing.T) {
	t.Setenv("PATH", t.TempDir())
	if code, out := runChart(t, "", "check", exampleChart); code != 2 || !strings.Contains(out, `"helm": executable file not found`) {
		t.Errorf("exit %d: %s", code, out)
	}
}

const exampleChart = "../../examples/service/chart"

func TestChartOfTheExampleService(t *testing.T) {
	helm := need.Program(t, "helm")
	t.Parallel()
	if out, err := exec.Command(helm, "lint", "--strict", exampleChart).CombinedOutput(); err != nil {
		t.Errorf("helm lint: %v\n%s", err, out)
	}
	for _, tc := range []struct {
		set  string
		code int
		want string
	}{
		{"", 0, "= 29s\n\nPASS  workloads: 1, failures: 0, unknown: 0, warnings: 0"},
		{"replicas=1,image.tag=7,shutdown.preStopSeconds=10,shutdown.drainSeconds=0,shutdown.budgetSeconds=120", 0,
			"= 134s\n\nPASS  workloads: 1, failures: 0, unknown: 0, warnings: 0"},
		{"env[0].name=LASTCALL_ENV,env[0].value=development", 1, "FAIL development"},
		{"shutdown.budgetSeconds=20s", 2, "budgetSeconds"},
	} {
		code, out := runChart(t, "", "check", exampleChart, "--runtime-user=65532", "--set="+tc.set)
		if code != tc.code || !strings.Contains(out, tc.want) {
			t.Errorf("--set %s: exit %d, want %d with %q:\n%s", tc.set, code, tc.code, tc.want, out)
		}
	}
}
