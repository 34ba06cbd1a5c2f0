package runtimetest

import (
	"os/exec"
	"testing"

	"github.com/lastcall/lastcall/shutdown/drill"
)

// Drill does what "lastcall drill" does: it starts cmd, on a free port unless o has
// a URL, and sends it SIGTERM under load. Each check that fails, fails the test.
// To assert that a drill fails, call [drill.Run].
func Drill(t testing.TB, cmd *exec.Cmd, o drill.Options) drill.Report {
	t.Helper()
	defaultEnv(cmd)
	report, err := drill.Run(t.Context(), cmd, o)
	if err != nil {
		t.Fatalf("drill: %v\n%s", err, report.Output)
	}
	for _, check := range report.Checks {
		switch check.Verdict {
		case drill.Fail:
			t.Errorf("drill: %s: %s\n%s", check.Name, check.Detail, check.Fix)
		case drill.Note:
			t.Logf("drill: %s: %s", check.Name, check.Detail)
		}
	}
	if !report.Passed {
		t.Logf("the service's output:\n%s", report.Output)
	}
	return report
}
