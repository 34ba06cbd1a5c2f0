//go:build unix

package main

import (
	"encoding/json"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/lastcall/lastcall/runtime/runtimetest"
)

func start(t *testing.T, dir, drain string, args ...string) *runtimetest.Process {
	cmd := exec.Command(runtimetest.Build(t, "."), args...)
	cmd.Dir, cmd.Env = dir, []string{"TMPDIR=" + dir, "LASTCALL_DRAIN=" + drain}
	return runtimetest.Exec(t, cmd).Ready()
}

func order(t *testing.T, p *runtimetest.Process, item string) {
	t.Helper()
	res, err := http.Post(p.URL("/orders"), "text/plain", strings.NewReader(item))
	if err != nil {
		t.Fatal(err)
	}
	defer res.Body.Close()
	if res.StatusCode != http.StatusCreated {
		t.Fatal(res.Status)
	}
}

func wantClean(t *testing.T, p *runtimetest.Process) {
	t.Helper()
	if exit := p.Wait(); exit.Code != 0 || exit.Cancelled != 0 {
		t.Errorf("want a clean exit with nothing cancelled, got %+v", exit)
	}
}

func TestBatchCommitsAcrossSIGTERMAndNoOtherBegins(t *testing.T) {
	t.Parallel()
	// In the drain there is time for another batch; in the workers stage, other tasks are cancelled.
	for _, stage := range []string{"drain", "workers"} {
		t.Run(stage, func(t *testing.T) {
			t.Parallel()
			batches, release := make(chan []Event, 10), make(chan struct{})
			receiver := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
				var batch []Event
				if err := json.NewDecoder(r.Body).Decode(&batch); err != nil {
					t.Error(err)
				}
				batches <- batch
				select {
				case <-release:
				case <-t.Context().Done():
				}
			}))
			t.Cleanup(receiver.Close)
			wantSent := func(want ...Event) {
				t.Helper()
				if len(batches) != 1 {
					t.Fatalf("%d batches were sent, want one", len(batches))
				}
				if got := <-batches; !slices.Equal(got, want) {
					t.Errorf("sent %v, want %v", got, want)
				}
			}
			dir := t.TempDir()
			args := []string{"-db", filepath.Join(dir, "orders.db"), "-to", receiver.URL}

			first := start(t, dir, "1s", args...)
			order(t, first, "tea")
			first.Await("batch begun")
			order(t, first, "'); DROP TABLE outbox; --")
			first.Signal(syscall.SIGTERM)
			first.Await("shutdown stage", "stage", stage)
			close(release)
			wantClean(t, first)
			wantSent(Event{1, "tea"})

			second := start(t, dir, "0s", args...)
			second.Await("batch committed")
			second.Signal(syscall.SIGTERM)
			wantClean(t, second)
			wantSent(Event{2, "'); DROP TABLE outbox; --"})
		})
	}
}

func TestRunsWithNoFlagsAndLeavesNothing(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	p := start(t, dir, "0s")
	order(t, p, "tea")
	p.Await("batch begun")
	p.Signal(os.Interrupt)
	p.Await("sent", "batch", `[{"id":1,"item":"tea"}]`)
	p.Await("batch committed")
	wantClean(t, p)
	if left, err := os.ReadDir(dir); err != nil || len(left) > 0 {
		t.Errorf("left behind %v, %v", left, err)
	}
}
