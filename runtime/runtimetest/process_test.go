//go:build unix

package runtimetest_test

import (
	"fmt"
	"os"
	"os/exec"
	"runtime"
	"strings"
	"syscall"
	"testing"

	"github.com/lastcall/lastcall/runtime/runtimetest"
	"github.com/lastcall/lastcall/shutdown/drill"
)

func TestExecReadsTheLog(t *testing.T) {
	t.Parallel()
	p := runtimetest.Exec(t, exec.Command("sh", "-c", `
		trap 'echo "{\"msg\":\"shutdown incomplete\",\"exit_code\":1,\"unfinished\":[{\"component\":\"pool\"}]}"; exit 1' TERM
		echo '{"msg":"listening","listener":"admin","addr":"'$LASTCALL_ADMIN_ADDR'"}'
		printf '12:00\tINFO\tlistening\t{"listener": "http", "addr": "[::]:81", "n": 2}\n12:00\tINFO\tready\n'
		while :; do sleep 0.01; done`)).Ready()
	if got := p.URL("/x") + " " + p.Addr("admin"); got != "http://127.0.0.1:81/x 127.0.0.1:0" {
		t.Errorf("addresses: %s", got)
	}
	p.Await("listening", "n", "2")
	p.Signal(syscall.SIGTERM)
	if exit := p.Wait(); exit.Code != 1 || len(exit.Unfinished) != 1 || exit.Unfinished[0].Component != "pool" {
		t.Errorf("exit: %+v", exit)
	}
}

func example(t *testing.T, env ...string) *exec.Cmd {
	cmd := exec.Command(runtimetest.Build(t, "../../examples/service"))
	cmd.Env = append(os.Environ(), env...)
	return cmd
}

func TestBuildOutlivesTheFirstTestThatAsked(t *testing.T) {
	t.Parallel()
	for range 2 {
		t.Run("", func(t *testing.T) {
			p := runtimetest.Exec(t, example(t, "LASTCALL_DRAIN=0s")).Ready()
			p.Signal(syscall.SIGTERM)
			if exit := p.Wait(); exit.Code != 0 || exit.Msg != "shutdown complete" || exit.Cause != "SIGTERM" {
				t.Errorf("exit: %+v", exit)
			}
		})
	}
}

// complaints stands in for a test that is meant to fail.
type complaints struct {
	testing.TB
	text string
}

func (c *complaints) Errorf(format string, args ...any) { c.text += fmt.Sprintf(format, args...) }
func (c *complaints) Fatalf(format string, args ...any) { c.Errorf(format, args...); runtime.Goexit() }

func complaintsOf(t *testing.T, test func(testing.TB)) string {
	c, done := &complaints{TB: t}, make(chan struct{})
	go func() {
		defer close(done)
		test(c)
	}()
	<-done
	return c.text
}

func TestProcessHelpersFailTheTest(t *testing.T) {
	t.Parallel()
	immediate := example(t, "LASTCALL_SHUTDOWN=immediate")
	for want, test := range map[string]func(testing.TB){
		"building ./absent":   func(t testing.TB) { runtimetest.Build(t, "./absent") },
		"the process ended":   func(t testing.TB) { runtimetest.Exec(t, exec.Command("true")).Ready() },
		"before it was ready": func(t testing.TB) { runtimetest.Drill(t, exec.Command("true"), drill.Options{Slow: "/slow"}) },
		"drill: slow: ":       func(t testing.TB) { runtimetest.Drill(t, immediate, drill.Options{Slow: "/slow?for=10s"}) },
	} {
		if got := complaintsOf(t, test); !strings.Contains(got, want) {
			t.Errorf("got %q, want %q", got, want)
		}
	}
}

func TestDrillPasses(t *testing.T) {
	t.Parallel()
	report := runtimetest.Drill(t, example(t, "LASTCALL_DRAIN=500ms"), drill.Options{Slow: "POST /slow?for=2s", Load: "POST /items"})
	if report.Load.Statuses[201] == 0 {
		t.Errorf("load: %+v", report.Load)
	}
}
