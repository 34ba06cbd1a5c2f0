package strays

import (
	"context"
	"iter"
	"net"
	"net/http"
	"runtime/pprof"
	"slices"
	"sync"
	"testing"
	"time"

	"go.uber.org/fx"

	"github.com/lastcall/lastcall/periodic"
	"github.com/lastcall/lastcall/runtime/runtimetest"
	"github.com/lastcall/lastcall/runtime/worker"
	"github.com/lastcall/lastcall/shutdown"
)

func TestWhatIsNotJudged(t *testing.T) {
	bubble(t, "constructors, hooks, workers and fetches", func(t *testing.T, over chan struct{}) {
		leave := func(c context.Context) error {
			go send(over)
			pprof.Do(c, pprof.Labels("part", "cache"), func(context.Context) { go send(over) })
			return nil
		}
		last := func(c context.Context) error { _ = leave(c); <-c.Done(); return nil }
		s := requested(t, func(context.Context) {},
			fx.Invoke(func(lc fx.Lifecycle) { go send(over); lc.Append(fx.Hook{OnStart: leave, OnStop: leave}) }),
			worker.Func("watch", last),
			worker.ConsumeFunc("orders", 1, func(c context.Context, _ int) ([]int, error) { return nil, last(c) }, func(context.Context, int) error { return nil }))
		wantNone(t, s)
	})

	bubble(t, "an iterator that nobody has pulled", func(t *testing.T, _ chan struct{}) {
		var stop func()
		wantNone(t, requested(t, func(context.Context) { _, stop = iter.Pull(slices.Values([]int{1})) }))
		stop()
	})

	bubble(t, "an exempt function and what it starts", func(t *testing.T, over chan struct{}) {
		wantNone(t, requested(t, func(c context.Context) {
			shutdown.GoExempt(func() {
				go send(over)
				pprof.Do(c, pprof.Labels("part", "cache"), func(context.Context) { descend(500, func() { <-over }) })
			})
		}))
	})

	bubble(t, "goroutines that end with their run's context", func(t *testing.T, _ chan struct{}) {
		s := requested(t, func(c context.Context) { go send(c.Done()) },
			periodic.Func("sync", periodic.Every(time.Hour), func(c context.Context) error { go send(c.Done()); <-c.Done(); return nil }))
		s.Advance(time.Hour)
		wantNone(t, s)
	})

	bubble(t, "a library's goroutine in the service's callback", func(t *testing.T, over chan struct{}) {
		for _, depth := range []int{0, 500} {
			dial := func(context.Context, string, string) (net.Conn, error) {
				descend(depth, func() { <-over })
				return nil, net.ErrClosed
			}
			client := &http.Client{Timeout: time.Second, Transport: &http.Transport{DialContext: dial}}
			wantNone(t, requested(t, func(context.Context) {
				_, _ = client.Get("http://peer") //nolint:bodyclose // there is no answer
			}))
		}
	})

	bubble(t, "an exported function that a library started", func(t *testing.T, _ chan struct{}) {
		var forever sync.WaitGroup
		forever.Add(1)
		defer forever.Done()
		wantNone(t, requested(t, func(c context.Context) { context.AfterFunc(c, forever.Wait) }))
	})

	bubble(t, "work that a request starts through lastcall", func(t *testing.T, over chan struct{}) {
		var pool *worker.Pool[int]
		var scheduler *periodic.Scheduler
		var runner worker.Runner
		untilCancelled := func(c context.Context) error { <-c.Done(); return nil }
		s := requested(t, func(c context.Context) {
			for _, err := range []error{
				pool.Submit(c, 1),
				scheduler.Trigger(c, "sync"),
				runner.Go("watch", func(c context.Context) error { go send(over); return untilCancelled(c) }),
			} {
				if err != nil {
					t.Error(err)
				}
			}
		}, fx.Populate(&pool, &scheduler), fx.Invoke(func(r worker.Runner) { runner = r }),
			worker.JobsFunc("mail", 1, 1, func(context.Context, int) error { time.Sleep(drained + time.Second/2); return nil }),
			periodic.Func("sync", periodic.Every(time.Hour), untilCancelled))
		wantNone(t, s)
	})

	bubble(t, "another service's strays", func(t *testing.T, over chan struct{}) {
		handle := func(context.Context) {
			go send(over)
			pprof.Do(context.Background(), pprof.Labels("tenant", "a"), func(context.Context) { go send(over) })
		}
		earlier := runtimetest.Start(t)
		guilty := runtimetest.Start(t, route(handle))
		later := runtimetest.Start(t)
		get(t, guilty)
		wantNone(t, earlier)
		wantNone(t, later)
		wantNamed(t, guilty, "goroutine strays.send")
		wantNone(t, runtimetest.Start(t))
	})
}

func TestAStuckRunIsNamedOnce(t *testing.T) {
	for name, depth := range map[string]int{"shallow": 0, "deep": 500} {
		bubble(t, name, func(t *testing.T, over chan struct{}) {
			var sd *shutdown.Coordinator
			stuck := func(context.Context) error { descend(depth, func() { <-over }); return nil }
			s := runtimetest.Start(t, fx.Populate(&sd), periodic.Func("sync", periodic.Every(time.Hour), stuck))
			s.Advance(time.Hour)
			run, _ := sd.Admit(t.Context(), shutdown.NewWork(shutdown.Request, "/shop/Get"))
			go func() { defer run.Done(); _ = run.Do(stuck) }()
			wantNamed(t, s, "task sync", "request /shop/Get")
		})
	}
}
