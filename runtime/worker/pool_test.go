package worker_test

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	goruntime "runtime"
	"strings"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"go.uber.org/fx"

	"github.com/lastcall/lastcall/ctx"
	"github.com/lastcall/lastcall/runtime"
	"github.com/lastcall/lastcall/runtime/runtimetest"
	"github.com/lastcall/lastcall/runtime/worker"
)

func ignore(context.Context, int) error { return nil }

// sleep is a job that takes d, unless it is cancelled.
func sleep(c context.Context, d time.Duration) error {
	select {
	case <-time.After(d):
		return nil
	case <-c.Done():
		return context.Cause(c)
	}
}

func startPool[J any](t *testing.T, size, queue int, handle func(context.Context, J) error, opts ...fx.Option) (*runtimetest.Service, *worker.Pool[J]) {
	var p *worker.Pool[J]
	return runtimetest.Start(t, worker.JobsFunc("p", size, queue, handle), fx.Populate(&p), fx.Options(opts...)), p
}

func submit[J any](t *testing.T, p *worker.Pool[J], jobs ...J) {
	t.Helper()
	for _, j := range jobs {
		if err := p.Submit(context.Background(), j); err != nil {
			t.Error(err)
		}
	}
}

type tenantKey struct{}

// signups both submits jobs and runs them.
type signups struct {
	pool *worker.Pool[string]
	seen list[string]
}

func (s *signups) Create(w http.ResponseWriter, r *http.Request) {
	if err := s.pool.Submit(context.WithValue(r.Context(), tenantKey{}, "acme"), "welcome"); err != nil {
		w.WriteHeader(http.StatusServiceUnavailable)
	}
	w.Header().Set("Id", ctx.RequestID(r.Context()))
}

func (s *signups) Send(c context.Context, mail string) error {
	time.Sleep(time.Minute)
	_, deadline := c.Deadline()
	s.seen.add(fmt.Sprintln(mail, c.Value(tenantKey{}), c.Err(), context.Cause(c), deadline))
	ctx.Logger(c).Info("sending")
	return errBroken
}

func TestJobKeepsItsRequestsLoggerAndValuesOnly(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var su *signups
		s := runtimetest.Start(t,
			fx.Provide(func(p *worker.Pool[string]) *signups { su = &signups{pool: p}; return su }),
			worker.Jobs("mail", 1, 1, (*signups).Send),
			runtime.Route("POST /signups", time.Second, (*signups).Create))
		id := s.Call("POST", "/signups", "").Header.Get("Id")
		submit(t, su.pool, "digest")
		s.Advance(time.Hour)
		su.seen.want(t, "welcome acme <nil> <nil> false\n", "digest <nil> <nil> <nil> false\n")
		logged(s, "sending", "route").want(t, "POST /signups", "")
		logged(s, "sending", "request_id").want(t, id, "")
		logged(s, "sending", "job").want(t, "", "mail")
		logged(s, "job failed", "request_id").want(t, id, "")
	})
}

func TestPoolIsBoundedOrderedAndSaysWhyItRefuses(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var ran list[string]
		began := time.Now()
		s, p := startPool(t, 2, 2, func(c context.Context, d time.Duration) error {
			from := time.Since(began)
			defer ran.add(fmt.Sprint(d, " from ", from))
			return sleep(c, d)
		}, closeLast(func() { ran.add("closed") }))
		refuses := func(want, not error) {
			t.Helper()
			if err := p.Submit(t.Context(), 0); !errors.Is(err, want) || errors.Is(err, not) || !strings.Contains(err.Error(), `pool "p"`) {
				t.Errorf("got %v, want %v", err, want)
			}
		}
		submit(t, p, 5*time.Second, 6*time.Second, 7*time.Second, 8*time.Second)
		refuses(worker.ErrFull, worker.ErrClosed)
		s.Signal(syscall.SIGTERM)
		s.Advance(drain)
		refuses(worker.ErrClosed, worker.ErrFull)

		r := s.Wait()
		wantExit(t, r, 0)
		ran.want(t, "5s from 0s", "6s from 0s", "7s from 5s", "8s from 6s", "closed")
		if r.Runs != 4 || r.Cancelled != 0 {
			t.Errorf("want 4 runs, none cancelled, got %+v", r)
		}
	})
}

func TestPoolTakesJobsFromTheLastRequest(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var ran list[int]
		var s *runtimetest.Service
		var p *worker.Pool[int]
		s, p = startPool(t, 1, 0, func(_ context.Context, n int) error { ran.add(n); return nil },
			runtime.RouteFunc("/slow", budget, func(http.ResponseWriter, *http.Request) {
				time.Sleep(19 * time.Second) // into the workers stage
				submit(t, p, 1)
			}))
		go s.Call("GET", "/slow", "")
		synctest.Wait()
		s.Signal(syscall.SIGTERM)
		wantExit(t, s.Wait(), 0)
		ran.want(t, 1)
	})
}

func TestJobsThatNeverRanAreCounted(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var ran list[int]
		s, p := startPool(t, 1, 10, func(c context.Context, n int) error { ran.add(n); return sleep(c, 15*time.Second) })
		submit(t, p, 1, 2, 3, 4, 5)
		wantExit(t, s.Stop(), 1, "job p: did not run (3 times)", "job p: still running when the budget ended")
		ran.want(t, 1, 2)
		logged(s, "job failed", "error").want(t, ctx.ErrShutdown.Error())
	})
}

func TestPoolOutlivesItsJobsFailures(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var ran list[int]
		s, p := startPool(t, 1, 3, func(_ context.Context, job func() error) error { return job() })
		exits := func() error { goruntime.Goexit(); return nil }
		for range 2 {
			submit(t, p, func() error { return errBroken }, exits, func() error { panic("boom") }, exits)
			synctest.Wait()
		}
		submit(t, p, func() error { ran.add(1); return nil })
		wantExit(t, s.Stop(), 0)
		ran.want(t, 1)
		const exited = "its goroutine exited without returning"
		logged(s, "job failed", "error").want(t, "broken", exited, "panic: boom", exited, "broken", exited, "panic: boom", exited)
		if stack := s.Log("job failed")[2].Fields["stack"]; !strings.Contains(stack, "pool_test.go") {
			t.Errorf("the panic's stack is %q", stack)
		}
	})
}

func TestPoolsAreIndependent(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var ran list[int]
		var quick *worker.Pool[int]
		s, slow := startPool(t, 1, 0, sleep, fx.Populate(&quick),
			worker.JobsFunc("quick", 1, 1, func(_ context.Context, n int) error { ran.add(n); return nil }))
		submit(t, slow, time.Hour)
		submit(t, quick, 1, 2)
		r := s.Stop()
		wantExit(t, r, 1, "job p: still running")
		ran.want(t, 1, 2)
		if len(r.Unfinished) != 1 {
			t.Errorf("want only the slow pool named, got %v", r)
		}
	})
}

func TestJobsQueuedDuringTheStart(t *testing.T) {
	for _, failure := range []error{nil, errBroken} {
		synctest.Test(t, func(t *testing.T) {
			var events list[string]
			began := time.Now()
			s := runtimetest.Env{}.Launch(t,
				worker.JobsFunc("p", 1, 1, func(_ context.Context, job string) error { events.add(job); return nil }),
				fx.Invoke(func(p *worker.Pool[string]) { submit(t, p, "a", "b") }),
				onStart(func() error { time.Sleep(time.Second); events.add("hook"); return failure }))
			if failure == nil {
				s.Advance(time.Minute)
				events.want(t, "hook", "a", "b")
				return
			}
			wantExit(t, s.Wait(), 1, "broken", "job p: did not run: the service did not start (2 times)")
			events.want(t, "hook")
			if took := time.Since(began); took != time.Second {
				t.Errorf("the failed start took %v", took)
			}
		})
	}
}

func TestSubmitWait(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s, p := startPool(t, 1, 0, sleep)
		began := time.Now()
		waits := func(limit, until time.Duration, want error) {
			t.Helper()
			c, cancel := context.WithTimeout(t.Context(), limit)
			defer cancel()
			if err := p.SubmitWait(c, 10*time.Second); !errors.Is(err, want) || time.Since(began) != until {
				t.Errorf("got %v at %v, want %v at %v", err, time.Since(began), want, until)
			}
		}
		waits(time.Hour, 0, nil)
		waits(time.Second, time.Second, context.DeadlineExceeded)
		waits(time.Second, 2*time.Second, worker.ErrFull)
		waits(time.Hour, 10*time.Second, nil)
		s.Signal(syscall.SIGTERM)
		waits(time.Hour, 20*time.Second, worker.ErrClosed)
		wantExit(t, s.Wait(), 0)
	})
}

func TestWorkerThatFeedsAPoolEndsCleanlyAndIsNamedInItsJobsFailures(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var p *worker.Pool[int]
		s := runtimetest.Start(t, fx.Populate(&p),
			worker.JobsFunc("p", 1, 0, func(context.Context, int) error { time.Sleep(time.Second); return errBroken }),
			worker.Func("feeder", func(c context.Context) (err error) {
				for err == nil {
					err = p.SubmitWait(c, 1)
				}
				return err
			}))
		wantExit(t, s.Stop(), 0)
		if by := logged(s, "job failed", "worker").all(); len(by) < 3 || by[0] != "feeder" {
			t.Errorf("the failures name %q", by)
		}
	})
}
