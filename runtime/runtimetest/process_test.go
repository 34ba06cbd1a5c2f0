//go:build unix

package runtimetest_test

import (
	"os/exec"
	"syscall"
	"testing"

	"github.com/lastcall/lastcall/runtime/runtimetest"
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

func TestBuildOutlivesTheFirstTestThatAsked(t *testing.T) {
	t.Parallel()
	for range 2 {
		t.Run("", func(t *testing.T) {
			p := runtimetest.Exec(t, exec.Command(runtimetest.Build(t, "../../cmd/lastcall"), "--no-such-flag"))
			if exit := p.Wait(); exit.Code != 2 {
				t.Errorf("exit: %+v", exit)
			}
		})
	}
}
