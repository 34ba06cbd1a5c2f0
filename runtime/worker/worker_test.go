package worker_test

import (
	"context"
	"errors"
	"runtime"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"go.uber.org/fx"

	"github.com/lastcall/lastcall/ctx"
	"github.com/lastcall/lastcall/runtime/runtimetest"
	"github.com/lastcall/lastcall/runtime/worker"
	"github.com/lastcall/lastcall/shutdown"
)

const (
	drain  = 3 * time.Second
	budget = 20 * time.Second
)

var errBroken = errors.New("broken")

// list records values from any goroutine.
type list[T comparable] struct {
	mu     sync.Mutex
	values []T
}

func (l *list[T]) add(v T) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.values = append(l.values, v)
}

func (l *list[T]) all() []T {
	l.mu.Lock()
	defer l.mu.Unlock()
	return slices.Clone(l.values)
}

func (l *list[T]) want(t *testing.T, want ...T) {
	t.Helper()
	if got := l.all(); !slices.Equal(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
}

func closeLast(closed func()) fx.Option {
	return fx.Invoke(func(sd *shutdown.Coordinator) {
		sd.CloseLast("connection", func(context.Context) error { closed(); return nil })
	})
}

func onStart(fn func() error) fx.Option {
	return fx.Invoke(func(lc fx.Lifecycle) { lc.Append(fx.StartHook(fn)) })
}

func wantExit(t *testing.T, r shutdown.Report, code int, parts ...string) {
	t.Helper()
	if r.ExitCode != code {
		t.Errorf("want exit %d, got %v", code, r)
	}
	for _, part := range parts {
		if !strings.Contains(r.String(), part) {
			t.Errorf("want %q in %v", part, r)
		}
	}
}

// logged returns one field of each entry with this message.
func logged(s *runtimetest.Service, msg, field string) *list[string] {
	var l list[string]
	for _, e := range s.Log(msg) {
		l.add(e.Fields[field])
	}
	return &l
}

func untilCancelled(c context.Context) error { <-c.Done(); return c.Err() }

type watcher struct{ events list[string] }

func (w *watcher) Watch(c context.Context) error {
	w.events.add("running")
	ctx.Logger(c).Info("watching")
	<-c.Done()
	time.Sleep(time.Second)
	w.events.add(context.Cause(c).Error())
	return c.Err()
}

func TestWorkerRunsBetweenTheHooksAndTheClosers(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		w := new(watcher)
		s := runtimetest.Env{"LASTCALL_ROLE": "standby"}.Start(t, fx.Supply(w),
			worker.Run("watch", (*watcher).Watch),
			onStart(func() error { time.Sleep(time.Second); w.events.add("started"); return nil }),
			closeLast(func() { w.events.add("closed") }))
		r := s.Stop()
		wantExit(t, r, 0)
		w.events.want(t, "started", "running", ctx.ErrShutdown.Error(), "closed")
		logged(s, "watching", "worker").want(t, "watch")
		if r.Stages[shutdown.Workers] != time.Second || r.Cancelled != 1 {
			t.Errorf("want one run cancelled in the workers stage, got %+v", r)
		}
	})
}

func TestWorkerEnds(t *testing.T) {
	restart := worker.Restart(time.Second, time.Minute)
	const early, draining, cancelled = 0, time.Minute + time.Second, time.Hour
	fails, panics := func() error { return errBroken }, func() error { panic("boom") }
	for name, tc := range map[string]struct {
		after  time.Duration // the signal comes after a minute
		end    func() error
		option worker.Option
		code   int
		log    string
	}{
		"error":                         {early, fails, nil, 3, "broken"},
		"nil":                           {early, func() error { return nil }, nil, 3, "returned before the shutdown"},
		"panic":                         {early, panics, nil, 3, "worker_test.go"},
		"Goexit":                        {early, func() error { runtime.Goexit(); return nil }, nil, 3, "exited without returning"},
		"ErrShutdown with no shutdown":  {early, func() error { return ctx.ErrShutdown }, nil, 3, "worker w failed"},
		"nil in the drain":              {draining, func() error { return nil }, nil, 0, ""},
		"closed pool before cancelling": {draining, func() error { return worker.ErrClosed }, nil, 0, ""},
		"error in the drain":            {draining, fails, nil, 3, "broken"},
		"error in the drain, Restart":   {draining, fails, restart, 0, "broken"},
		"error once cancelled":          {cancelled, fails, nil, 0, "broken"},
		"panic once cancelled":          {cancelled, panics, nil, 3, "boom"},
		"panic once cancelled, Restart": {cancelled, panics, restart, 3, "boom"},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				var runs list[int]
				s := runtimetest.Start(t, worker.Func("w", func(c context.Context) error {
					runs.add(1)
					select {
					case <-time.After(tc.after):
					case <-c.Done():
					}
					return tc.end()
				}, tc.option))
				s.Advance(time.Minute)
				r := s.Stop()
				wantExit(t, r, tc.code)
				runs.want(t, 1)
				if (r.Cause == "worker w failed") != (tc.after == early) || !strings.Contains(s.Output(), tc.log) {
					t.Errorf("cause %q; want %q in the log", r.Cause, tc.log)
				}
			})
		})
	}
}

func TestRestartBacksOffAndStartsOverAfterALongRun(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var at list[int]
		began := time.Now()
		s := runtimetest.Start(t, worker.Func("w", func(c context.Context) error {
			at.add(int(time.Since(began).Seconds()))
			switch run, _ := ctx.RunOf(c); run.Attempt {
			case 2:
				panic("boom")
			case 3:
				return nil
			case 6:
				time.Sleep(5 * time.Second)
			case 7:
				return untilCancelled(c)
			}
			return errBroken
		}, worker.Restart(time.Second, 5*time.Second)))
		s.Advance(time.Hour)
		wantExit(t, s.Stop(), 0)
		at.want(t, 0, 1, 3, 7, 12, 17, 23)
		logged(s, "worker failed", "restart_in").want(t, "1s", "2s", "4s", "5s", "5s", "1s")
	})
}

func TestBackoffNeitherHoldsUpNorOutlivesTheNotice(t *testing.T) {
	for _, wait := range []time.Duration{time.Second, 1<<63 - 1} {
		synctest.Test(t, func(t *testing.T) {
			var runs list[int]
			s := runtimetest.Start(t, worker.Func("w", func(context.Context) error { runs.add(1); return errBroken }, worker.Restart(wait, wait)))
			s.Advance(time.Millisecond)
			began := time.Now()
			wantExit(t, s.Stop(), 0)
			runs.want(t, 1)
			if took := time.Since(began); took != drain {
				t.Errorf("the shutdown took %v", took)
			}
		})
	}
}

func TestStuckWorkerIsNamed(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := runtimetest.Start(t, worker.Func("deaf", func(context.Context) error { <-t.Context().Done(); return nil }))
		wantExit(t, s.Stop(), 1, "worker deaf: still running", "worker_test.go")
	})
}

func TestRunnerStartsWorkUntilTheNotice(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var r worker.Runner
		s := runtimetest.Start(t, fx.Invoke(func(injected worker.Runner) { r = injected }))
		if err := r.Go("late", untilCancelled); err != nil {
			t.Fatal(err)
		}
		s.Signal(syscall.SIGTERM)
		synctest.Wait()
		for _, err := range []error{r.Go("later", untilCancelled), worker.StartConsumer(r, "later", 1, fetchNothing, ignore)} {
			if !errors.Is(err, ctx.ErrShutdown) {
				t.Errorf("after the notice, got %v", err)
			}
		}
		if report := s.Wait(); report.Runs != 1 {
			t.Errorf("want one run, got %+v", report)
		}
	})
}

func TestBadRegistrationFailsTheStart(t *testing.T) {
	for want, option := range map[string]fx.Option{
		`worker " ": the name is empty`:     worker.Func(" ", untilCancelled),
		`worker "a": the function is nil`:   worker.Func("a", nil),
		`worker "b": the function is nil`:   worker.Run[*watcher]("b", nil),
		`worker "c": option Restart`:        worker.Func("c", untilCancelled, worker.Restart(0, time.Second)),
		`worker "d": option Restart`:        worker.Func("d", untilCancelled, worker.Restart(time.Minute, time.Second)),
		`pool "a": want a size from 1`:      worker.JobsFunc("a", 0, 1, ignore),
		`pool "b": want a queue from 0`:     worker.JobsFunc("b", 1, -1, ignore),
		`to 10000000, not 2147483647`:       worker.JobsFunc("c", 1, 1<<31-1, ignore),
		`pool "d": the function is nil`:     worker.Jobs[*watcher, int]("d", 1, 1, nil),
		`consumer "a": want a concurrency`:  worker.ConsumeFunc("a", 0, fetchNothing, ignore),
		`consumer "b": the function is nil`: worker.ConsumeFunc("b", 1, fetchNothing, nil),
		`consumer "c": the function is nil`: worker.Consume("c", 1, nil, func(*watcher, context.Context, int) error { return nil }),
	} {
		synctest.Test(t, func(t *testing.T) {
			wantExit(t, runtimetest.Env{}.Launch(t, fx.Supply(new(watcher)), option).Wait(), 3, want)
		})
	}
}
