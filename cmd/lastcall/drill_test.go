//go:build unix

package main

import (
	"bytes"
	"encoding/json"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/fatih/color"

	"github.com/lastcall/lastcall/runtime/runtimetest"
	"github.com/lastcall/lastcall/shutdown"
	"github.com/lastcall/lastcall/shutdown/drill"
)

func runDrill(t *testing.T, args ...string) (code int, stdout, stderr string) {
	var out, errs bytes.Buffer
	code = run(t.Context(), append([]string{"drill"}, args...), nil, &out, &errs)
	return code, out.String(), errs.String()
}

func TestDrillOnTheExampleService(t *testing.T) {
	t.Parallel()
	drillService := func(t *testing.T, flags, env, args string) (int, string) {
		t.Parallel()
		service := runtimetest.Build(t, "../../examples/service")
		words := append(strings.Fields("--slow /slow?for=2s "+flags+" -- env "+env), service)
		code, stdout, stderr := runDrill(t, append(words, strings.Fields(args)...)...)
		t.Log(stdout, stderr)
		return code, stdout
	}
	t.Run("passes", func(t *testing.T) {
		code, stdout := drillService(t, "--json --load /items", "LASTCALL_DRAIN=1s", "")
		var r drill.Report
		if err := json.Unmarshal([]byte(stdout), &r); err != nil {
			t.Fatal(err)
		}
		var lanes []string
		for _, lane := range r.Timeline {
			lanes = append(lanes, lane.Name)
		}
		if code != 0 || !r.Passed || r.Load.Statuses[200] == 0 || r.Summary.Cause != "SIGTERM" ||
			strings.Join(lanes, " ") != "readiness load slow process notice drain listeners workers close" {
			t.Errorf("exit %d, lanes %v", code, lanes)
		}
	})
	t.Run("immediate", func(t *testing.T) {
		if code, stdout := drillService(t, "", "LASTCALL_SHUTDOWN=immediate", ""); code != 1 || !strings.Contains(stdout, "FAIL  slow") {
			t.Errorf("exit %d", code)
		}
	})
	t.Run("stuck, with console logs", func(t *testing.T) {
		code, stdout := drillService(t, "", "LASTCALL_ENV=development LASTCALL_BUDGET=1s LASTCALL_CLOSE_GRACE=1s", "-stuck")
		if code != 1 || !strings.Contains(stdout, "FAIL  exit") || !strings.Contains(stdout, "\n  task stuck: ") {
			t.Errorf("exit %d", code)
		}
	})
}

func TestDrillCannotRun(t *testing.T) {
	t.Parallel()
	for want, args := range map[string][]string{
		`"slow" not set`:        {"--", "true"},
		"no command to drill":   {"--slow", "/a"},
		"must be above zero":    {"--slow", "/a", "--grace", "0", "true"},
		`want "Name: value"`:    {"--slow", "/a", "-H", "Token", "true"},
		"\n  \"no \\x1b[2Jdb\"": {"--slow", "/a", "sh", "-c", `printf 'no \033[2Jdb'; exit 3`},
	} {
		if code, stdout, stderr := runDrill(t, args...); code != 2 || stdout != "" || !strings.Contains(stderr, want) {
			t.Errorf("%q: exit %d, %q, %q; want %q", args, code, stdout, stderr, want)
		}
	}
}

func TestDrillLeavesNothingWhenSignalled(t *testing.T) {
	t.Parallel()
	for _, sig := range []os.Signal{syscall.SIGINT, syscall.SIGTERM, syscall.SIGHUP} {
		fifo := filepath.Join(t.TempDir(), "fifo") // at its end once the service and its child have gone
		if err := syscall.Mkfifo(fifo, 0o600); err != nil {
			t.Fatal(err)
		}
		// Not runtimetest.Exec, which would itself end what the drill left.
		cmd := exec.CommandContext(t.Context(), runtimetest.Build(t, "."), "drill", "--slow", "/a", "--",
			"sh", "-c", `(sleep 30; echo left behind) >"$0" & wait`, fifo)
		if err := cmd.Start(); err != nil {
			t.Fatal(err)
		}
		child, err := os.Open(fifo)
		if err != nil {
			t.Fatal(err)
		}
		_ = cmd.Process.Signal(sig)
		_ = cmd.Wait()
		if left, _ := io.ReadAll(child); len(left) > 0 || cmd.ProcessState.ExitCode() != 2 {
			t.Errorf("%v: %v, %q", sig, cmd.ProcessState, left)
		}
		child.Close()
	}
}

func TestDrillPrintsATimeline(t *testing.T) {
	defer func(was bool) { color.NoColor = was }(color.NoColor)
	color.NoColor = true
	span := func(state drill.State, from, to float64) drill.Span {
		return drill.Span{State: state, From: from, To: to}
	}
	var b bytes.Buffer
	printDrill(&b, drill.Report{
		Seconds: 4, ExitCode: 1,
		Timeline: []drill.Lane{
			{Name: "readiness", Spans: []drill.Span{span(drill.OK, -9, 0), span(drill.Denied, 0, 2), span(drill.Refused, 2, 5)}},
			{Name: "load", Spans: []drill.Span{span(drill.Failed, 1, 1), span(drill.OK, -0.5, 2)}},
			{Name: "workers", Spans: []drill.Span{span(drill.Stage, 2, 3)}},
		},
		Checks: []drill.Check{
			{Name: "slow", Verdict: drill.Pass, Detail: "answered 201"},
			{Name: "exit", Verdict: drill.Fail, Detail: "code 1", Fix: strings.Repeat("Mend it. ", 8)},
		},
		Summary: &drill.Summary{Unfinished: []shutdown.Unfinished{{Component: "task \x1b[2J", Reason: "late", Where: "main.go:3", Count: 2}}},
	})
	const want = `
                    SIGTERM                                  exit 4s
            ────────┬──────────────────────────────────────────────┬
readiness   ━━━━━━━━╍╍╍╍╍╍╍╍╍╍╍╍╍╍╍╍╍╍╍╍╍╍╍╍························
load          ━━━━━━━━━━━━━━━━━━✗━━━━━━━━━━━━                      │
 workers            │                       ═════════════          │ 1s

            ━ ok   ╍ not ready   · port closed   ═ stage   ✗ failed

PASS  slow        answered 201
FAIL  exit        code 1
                  Mend it. Mend it. Mend it. Mend it. Mend it. Mend it. Mend it.
                  Mend it.

Unfinished:
  "task \x1b[2J" (2): late
    main.go:3

The drill failed 1 of 2 checks.
`
	if b.String() != want {
		t.Errorf("got:\n%s\nwant:\n%s", &b, want)
	}
}
