//go:build unix

package main

import (
	"encoding/json"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/lastcall/lastcall/internal/testing/storetest"
	"github.com/lastcall/lastcall/release/action"
	"github.com/lastcall/lastcall/runtime/runtimetest"
)

func TestAnExportOutlivesItsProcess(t *testing.T) {
	for signal, code := range map[syscall.Signal]int{syscall.SIGTERM: 0, syscall.SIGKILL: 137} {
		t.Run(signal.String(), func(t *testing.T) {
			t.Parallel()
			env := append(os.Environ(), "LASTCALL_DRAIN=0s", "EXAMPLE_DB="+filepath.Join(t.TempDir(), "exports.db"))
			start := func(more ...string) *runtimetest.Process {
				cmd := exec.Command(runtimetest.Build(t, "."))
				cmd.Env = slices.Concat(env, more)
				return runtimetest.Exec(t, cmd).Ready()
			}
			var status struct {
				State    action.State
				Progress action.Progress
				Result   File
			}
			read := func(res *http.Response, err error) http.Header {
				if err != nil {
					t.Fatal(err)
				}
				defer res.Body.Close()
				if err := json.NewDecoder(res.Body).Decode(&status); err != nil || res.StatusCode/100 != 2 {
					t.Fatal(res.Status, err)
				}
				return res.Header
			}

			var lease []string
			if signal == syscall.SIGKILL {
				lease = []string{"LASTCALL_LEASE=2s"} // the successor waits it out
			}
			p := start(lease...)
			location := read(http.Post(p.URL("/exports"), "", strings.NewReader(`{"seconds": 3}`))).Get("Location") //nolint:bodyclose // read does
			await := func(holds func() bool) {
				storetest.Eventually(t, "the export moves on", func() bool { read(http.Get(p.URL(location))); return holds() }) //nolint:bodyclose // read does
			}
			await(func() bool { return status.Progress.Done > 0 })
			p.Signal(signal)
			if exit := p.Wait(); exit.Code != code {
				t.Errorf("%+v", exit)
			}

			p = start()
			await(func() bool { return status.State.Final() })
			if from := p.Await("exporting").Fields["from"]; from == "0" || status.State != action.Succeeded || status.Result.Rows != 30 {
				t.Errorf("resumed from %s, and ended as %+v", from, status)
			}
		})
	}
}
