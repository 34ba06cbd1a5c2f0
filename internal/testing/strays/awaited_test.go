package strays

import (
	"context"
	"encoding/json"
	"errors"
	"slices"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"go.uber.org/fx"

	"github.com/lastcall/lastcall/ctx"
	"github.com/lastcall/lastcall/runtime/admin"
	"github.com/lastcall/lastcall/runtime/runtimetest"
	"github.com/lastcall/lastcall/runtime/worker"
	"github.com/lastcall/lastcall/shutdown"
)

func onStop(fn func()) fx.Option {
	return fx.Invoke(func(lc fx.Lifecycle) { lc.Append(fx.StopHook(fn)) })
}

func TestTheWait(t *testing.T) {
	bubble(t, "ends with the stray, before anything closes", func(t *testing.T, _ chan struct{}) {
		var sent, sentAtClose atomic.Int32
		s := requested(t, func(context.Context) { go func() { time.Sleep(drained + time.Second); sent.Add(1) }() },
			onStop(func() { sentAtClose.Store(sent.Load()) }))
		get(t, s)
		r := s.Stop()
		if took := r.Stages[shutdown.Workers]; r.ExitCode != 0 || sentAtClose.Load() != 2 || took > 1050*time.Millisecond || len(warnings(s)) != 1 {
			t.Errorf("%d sent in %v, with warnings of %q: %v", sentAtClose.Load(), took, warnings(s), r)
		}
	})

	bubble(t, "takes no time without a stray", func(t *testing.T, _ chan struct{}) {
		if r := requested(t, func(context.Context) {}).Stop(); r.ExitCode != 0 || r.Stages[shutdown.Workers] != 0 {
			t.Error(r.Stages, r)
		}
	})

	// Nothing tells it from one whose work the hook has cut.
	bubble(t, "lasts the budget for a stray that a hook ends", func(t *testing.T, _ chan struct{}) {
		closed := make(chan struct{})
		s := requested(t, func(context.Context) { go send(closed) }, onStop(func() { close(closed) }))
		if r := wantNamed(t, s, "goroutine strays.send"); r.Stages[shutdown.Workers] != spent-drained {
			t.Error(r.Stages)
		}
	})

	bubble(t, "passes a long budget in few looks", func(t *testing.T, over chan struct{}) {
		s := runtimetest.Env{"LASTCALL_BUDGET": "720h"}.Start(t, route(func(context.Context) { go send(over) }))
		get(t, s)
		wantNamed(t, s, "goroutine strays.send")
	})

	bubble(t, "is on the status page", func(t *testing.T, over chan struct{}) {
		s := requested(t, func(context.Context) { go send(over) }, admin.Module)
		s.Client.CloseIdleConnections()
		s.Signal(syscall.SIGTERM)
		s.Advance(drained + time.Second)
		res, err := s.Admin.Get("http://localhost/status")
		if err != nil {
			t.Fatal(err)
		}
		defer res.Body.Close()
		var status struct {
			Shutdown struct {
				WaitingFor struct{ Items []struct{ Component string } } `json:"waiting_for"`
			}
		}
		err = json.NewDecoder(res.Body).Decode(&status)
		if list := status.Shutdown.WaitingFor.Items; err != nil || len(list) != 1 || list[0].Component != "goroutine strays.send" {
			t.Error(list, err)
		}
		s.Wait()
	})
}

func TestAStrayThatSubmitsAJob(t *testing.T) {
	bubble(t, "is refused once the listeners are done", func(t *testing.T, _ chan struct{}) {
		var pool *worker.Pool[int]
		var ran []int
		late := make(chan error, 1)
		s := requested(t, func(c context.Context) {
			go func() {
				time.Sleep(drained - time.Second)
				_ = pool.Submit(c, 1)
				time.Sleep(2 * time.Second)
				late <- pool.Submit(c, 2)
			}()
		}, fx.Populate(&pool), worker.JobsFunc("mail", 1, 1, func(_ context.Context, n int) error { ran = append(ran, n); return nil }))
		if r, err := s.Stop(), <-late; r.ExitCode != 0 || !errors.Is(err, worker.ErrClosed) || !slices.Equal(ran, []int{1}) {
			t.Error(ran, err, r)
		}
	})
}

func TestAShutdownThatDoesNotWait(t *testing.T) {
	bubble(t, "immediate names the stray", func(t *testing.T, over chan struct{}) {
		s := runtimetest.Env{"LASTCALL_SHUTDOWN": "immediate"}.Start(t, route(func(context.Context) { go send(over) }))
		get(t, s)
		began := time.Now()
		r := wantNamed(t, s, "goroutine strays.send")
		if took := time.Since(began); took > 100*time.Millisecond || !strings.Contains(r.Unfinished[0].Reason, "gave up waiting") {
			t.Error(took, r)
		}
	})

	bubble(t, "Fatal does not look", func(t *testing.T, _ chan struct{}) {
		began := time.Now()
		s := requested(t, func(c context.Context) { go func() { time.Sleep(time.Second); ctx.Logger(c).Fatal("no disk") }() })
		if r := s.Wait(); r.ExitCode != 1 || time.Since(began) > 1100*time.Millisecond || strings.Contains(r.String(), "goroutine") {
			t.Error(time.Since(began), r)
		}
	})
}
