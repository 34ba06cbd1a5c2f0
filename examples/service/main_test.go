//go:build unix

package main

import (
	"net/http"
	"os"
	"os/exec"
	"strings"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/lastcall/lastcall/runtime/runtimetest"
)

func TestAnHourInVirtualTime(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		svc := runtimetest.Start(t, app)
		if res := svc.Call("POST", "/items", "tea"); res.Status != http.StatusCreated {
			t.Fatalf("%+v", res)
		}
		svc.Advance(time.Hour)
		if items := svc.Call("GET", "/items", "").Body; items != "[\"tea\"]\n" || len(svc.Log("relayed")) != 1 || len(svc.Log("synced")) != 720 {
			t.Errorf("%q, %d syncs", items, len(svc.Log("synced")))
		}
		if report := svc.Stop(); report.ExitCode != 0 {
			t.Error(report)
		}
	})
}

func TestTheRealProgram(t *testing.T) {
	for flag, code := range map[string]int{"-stuck=false": 0, "-stuck": 1} {
		t.Run(flag, func(t *testing.T) {
			t.Parallel()
			cmd := exec.Command(runtimetest.Build(t, "."), flag)
			cmd.Env = append(os.Environ(), "LASTCALL_DRAIN=0s", "LASTCALL_BUDGET=3s")
			p := runtimetest.Exec(t, cmd).Ready()
			p.Await("synced")

			status, url := make(chan int, 1), p.URL("/slow?for=500ms")
			go func() {
				defer close(status)
				if res, err := http.Post(url, "", strings.NewReader("tea")); err == nil {
					_ = res.Body.Close()
					status <- res.StatusCode
				}
			}()
			p.Await("slow request")
			p.Signal(syscall.SIGTERM)

			exit := p.Wait()
			p.Await("pool closed")
			if got := <-status; got != http.StatusCreated || exit.Code != code || code == 1 && exit.Unfinished[0].Component != "task stuck" {
				t.Errorf("answered %d, then %+v", got, exit)
			}
		})
	}
}
