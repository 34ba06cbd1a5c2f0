package chart_test

import (
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"testing"
	"time"

	"github.com/lastcall/lastcall/internal/chart"
)

func asJSON(argv []string) string {
	b, _ := json.Marshal(argv)
	return string(b)
}

func sh(script string) []string { return []string{"/bin/sh", "-c", script} }

func TestPreStopLength(t *testing.T) {
	for _, tc := range []struct {
		argv    []string
		seconds float64
		unknown bool
	}{
		{[]string{"sleep", "5"}, 5, false},
		{[]string{"/usr/bin/sleep", "1m", "2.5s"}, 62.5, false},
		{[]string{"/bin/busybox", "sleep", ".5"}, 0.5, false},
		{[]string{"/usr/bin/env", "A=b", "bash", "-euo", "pipefail", "-c", "sleep 5"}, 5, false},
		{[]string{"bash", "--norc", "-lc", "exec /bin/sleep '5'"}, 5, false},
		{sh("sleep 5; sleep 2 && (sleep 1)"), 8, false},
		{sh("# sleep 60\necho \"sleep 60 $HIDDEN\" >/proc/1/fd/1\nsleep 5 # or 60\n"), 5, false},
		{sh("touch /tmp/x; { sleep 5 || true; } | sleep 2"), 5, false},
		{sh("sleep $WAIT"), 7, false},
		{sh(`sleep "${UNSET:-4}"; sleep $((WAIT + 1))`), 12, false},
		{sh("sleep 5 && /app drain"), 5, true},
		{sh("while true; do sleep 1; done"), 0, true},
		{sh("sleep 5 & wait"), 0, true},
		{sh("WAIT=1; sleep $WAIT"), 0, true},
		{sh("export WAIT=1; sleep $WAIT"), 0, true},
		{sh("sleep $UNSET"), 0, true},
		{sh("sleep ${HIDDEN:-1}"), 0, true},
		{sh("sleep $(WAIT)"), 0, true}, // the kubelet expands nothing in a hook
		{sh("echo $(sleep 60)"), 0, true},
		{sh("echo >$(sleep 60)"), 0, true},
		{sh("A=$(sleep 60) true"), 0, true},
		{sh("echo <(sleep 60)"), 0, true},
		{sh("sleep '5"), 0, true},
		{[]string{"sh", "-c", "sleep", "5"}, 0, true},
		{[]string{"sh", "/stop.sh"}, 0, true},
		{[]string{"sleep 5"}, 0, true},
		{[]string{"sleep", "$WAIT"}, 0, true},
		{[]string{"sleep", "-5"}, 0, true},
		{nil, 0, true},
	} {
		t.Run(fmt.Sprint(tc.argv), func(t *testing.T) {
			a := app{pod: "terminationGracePeriodSeconds: 300", container: "lifecycle: {preStop: {exec: {command: " + asJSON(tc.argv) + `}}},
  env: [{name: WAIT, value: "7"}, {name: HIDDEN, valueFrom: {secretKeyRef: {name: s, key: k}}}]`}
			r := check(t, a.String(), chart.Options{})
			if got := r.Workloads[0].Timings[0].Parts[0]; got.Seconds != tc.seconds || got.Unknown != tc.unknown {
				t.Errorf("got %+v, want %v s, unknown %v", got, tc.seconds, tc.unknown)
			}
			if r.OK == tc.unknown {
				t.Errorf("OK = %v", r.OK)
			}
		})
	}
}

func TestUnknownPreStop(t *testing.T) {
	hook := func(script string) string {
		return app{container: "lifecycle: {preStop: {exec: {command: " + asJSON(sh(script)) + "}}}"}.String()
	}
	given := func(d time.Duration) chart.Options { return chart.Options{PreStop: &d} }
	expect(t, check(t, hook("/drain"), given(3*time.Second)))
	expect(t, check(t, hook("/drain"), given(4*time.Second)), "fail grace-period")
	expect(t, check(t, hook("sleep 1"), given(time.Hour)))
	expect(t, check(t, hook("sleep 9; /drain"), given(0)), "fail grace-period")
	expect(t, check(t, hook("sleep 9; /drain"), chart.Options{}), "unknown pre-stop", "fail grace-period")
	expect(t, check(t, hook("sleep infinity 99999999999999999999d; sleep inf"), chart.Options{}), "fail grace-period")
}

func TestTheValueToSetIsTheLeastThatPasses(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	for range 200 {
		preStop, drain, budget, closing := random.IntN(20), 1+random.IntN(9000), 1+random.IntN(90000), 1+random.IntN(9000)
		with := func(grace int) chart.Report {
			return check(t, app{
				pod: fmt.Sprint("terminationGracePeriodSeconds: ", grace),
				container: fmt.Sprintf("lifecycle: {preStop: {sleep: {seconds: %d}}}, ", preStop) + env(
					fmt.Sprintf("LASTCALL_DRAIN=%dms", drain), fmt.Sprintf("LASTCALL_BUDGET=%dms", budget), fmt.Sprintf("LASTCALL_CLOSE_GRACE=%dms", closing)),
			}.String(), chart.Options{})
		}
		least := preStop + (drain+budget+closing+999)/1000 + 1
		expect(t, with(least))
		short := with(least - 1)
		expect(t, short, "fail grace-period")
		if got, want := short.Workloads[0].Findings[0].Fix, fmt.Sprint("set terminationGracePeriodSeconds: ", least); got != want {
			t.Fatalf("fix %q, want %q", got, want)
		}
	}
}

func TestANativeSidecarWaitsForTheContainersAhead(t *testing.T) {
	sidecar := func(name string) string {
		return "{name: " + name + ", restartPolicy: Always, readinessProbe: {httpGet: {}}, lifecycle: {preStop: {sleep: {seconds: 2}}}, " + env("LASTCALL_BUDGET=4s") + "}"
	}
	pod := "terminationGracePeriodSeconds: 46, initContainers: [{name: migrate, " + env("LASTCALL_BUDGET=x") + "}, " + sidecar("first") + ", " + sidecar("second") + "]"

	r := check(t, app{pod: pod, container: env("LASTCALL_BUDGET=20s")}.String(), chart.Options{})
	expect(t, r, "fail grace-period")
	var got string
	for _, timing := range r.Workloads[0].Timings {
		got += fmt.Sprint(timing.Container, "=", timing.Needs, " ")
	}
	if want := "app=27 second=37 first=47 "; got != want {
		t.Errorf("got %q, want %q", got, want)
	}

	expect(t, check(t, app{pod: pod}.String(), chart.Options{}), "unknown sidecar", "unknown sidecar")
	expect(t, check(t, app{pod: pod}.String(), chart.Options{PreStop: new(25 * time.Second)}))
	expect(t, check(t, app{pod: pod}.String(), chart.Options{PreStop: new(26 * time.Second)}), "fail grace-period")
}

func TestShellThatMaySwallowTheSignal(t *testing.T) {
	for want, commands := range map[string][][]string{
		"": {
			{"/app", "-c", "sh"},
			{"tini", "-g", "--", "/app"},
			sh("/migrate && exec /app $(ARGS)"),
			sh("set -e\n/migrate\nexec /app >/log # done\n"),
			sh("if [ -n \"$A\" ]; then exec /a; else exec /b; fi"),
			sh(`trap 'kill $!; wait' INT TERM; /app & wait`),
		},
		"warn shell": {
			sh("/migrate && /app"),
			sh("echo exec /app; /app # exec"),
			sh("exec /app | tee /log"),
			sh("exec >/log; /app"),
			sh("exec /app &"),
			sh("/app || exec /fallback"),
			sh("if true; then exec /a; else /b; fi"),
			sh(`trap 'echo bye' TERM; /app`),
			sh(`trap 'echo TERM' EXIT; /app & wait`),
			{"bash", "start"},
			{"/entrypoint.sh"},
			{"dumb-init", "--", "bash", "-c", "/app"},
		},
	} {
		for _, argv := range commands {
			t.Run(fmt.Sprint(argv), func(t *testing.T) {
				expect(t, check(t, app{container: "command: " + asJSON(argv)}.String(), chart.Options{}), list(want)...)
			})
		}
	}
}

func FuzzScript(f *testing.F) {
	f.Add("sleep ${A:-5} $((1 << 2)) && echo \"${A/b/c}\" | { exec sleep 1m; }")
	f.Fuzz(func(t *testing.T, script string) {
		argv := asJSON(sh(script))
		r, err := try(t, app{container: "command: " + argv + ", lifecycle: {preStop: {exec: {command: " + argv + "}}}"}.String(), chart.Options{})
		if err == nil && r.Workloads[0].Timings[0].Needs < 27 {
			t.Errorf("a hook shortened the sum: %+v", r)
		}
	})
}
