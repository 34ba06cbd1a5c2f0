package worker_test

import (
	"context"
	"fmt"
	goruntime "runtime"
	"testing"
	"testing/synctest"
	"time"

	"go.uber.org/fx"

	"github.com/lastcall/lastcall/ctx"
	"github.com/lastcall/lastcall/runtime/runtimetest"
	"github.com/lastcall/lastcall/runtime/worker"
)

func fetchNothing(c context.Context, _ int) ([]int, error) { return nil, untilCancelled(c) }

// once is a fetch that returns messages, and then waits to be cancelled.
func once[M any](messages ...M) func(context.Context, int) ([]M, error) {
	return func(c context.Context, _ int) (batch []M, err error) {
		if batch, messages = messages, nil; batch == nil {
			err = untilCancelled(c)
		}
		return batch, err
	}
}

// slowBroker's messages take one second, two seconds, and so on.
type slowBroker struct {
	began   time.Time
	last    time.Duration
	fetches list[string]
}

func (b *slowBroker) Fetch(_ context.Context, limit int) (batch []time.Duration, _ error) {
	b.fetches.add(fmt.Sprint(limit, " at ", time.Since(b.began)))
	for range limit {
		b.last += time.Second
		batch = append(batch, b.last)
	}
	return batch, nil
}

func (b *slowBroker) Handle(c context.Context, d time.Duration) error {
	ctx.Logger(c).Info("handling")
	return sleep(c, d)
}

func TestConsumerFetchesOnlyWhatItHasRoomForAndUntilTheNotice(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := &slowBroker{began: time.Now()}
		s := runtimetest.Start(t, fx.Supply(b), worker.Consume("orders", 3, (*slowBroker).Fetch, (*slowBroker).Handle))
		s.Advance(2500 * time.Millisecond)
		r := s.Stop()
		wantExit(t, r, 0)
		b.fetches.want(t, "3 at 0s", "1 at 1s", "1 at 2s")
		logged(s, "handling", "message").want(t, "orders", "orders", "orders", "orders", "orders")
		if r.Runs != 3 || r.Cancelled != 0 {
			t.Errorf("want 3 runs, none cancelled, got %+v", r)
		}
	})
}

func TestMessagesOfACancelledFetchAreHandledBeforeTheClose(t *testing.T) {
	for _, lag := range []time.Duration{0, drain + time.Second} {
		synctest.Test(t, func(t *testing.T) {
			var events list[string]
			began := time.Now()
			s := runtimetest.Start(t, closeLast(func() { events.add("closed") }), worker.ConsumeFunc("orders", 2,
				func(c context.Context, _ int) ([]time.Duration, error) {
					<-c.Done()
					events.add(fmt.Sprint("cancelled at ", time.Since(began)))
					time.Sleep(lag)
					return []time.Duration{5 * time.Second, 6 * time.Second}, c.Err()
				},
				func(c context.Context, d time.Duration) error { events.add(fmt.Sprint(d, sleep(c, d))); return nil }))
			s.Advance(time.Minute)
			wantExit(t, s.Stop(), 0)
			events.want(t, "cancelled at 1m0s", "5s <nil>", "6s <nil>", "closed")
			logged(s, "fetch failed", "error").want(t)
		})
	}
}

func TestMessagesFetchedTooLateAreCounted(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := runtimetest.Env{"LASTCALL_SHUTDOWN": "immediate"}.Start(t, worker.ConsumeFunc("orders", 2,
			func(c context.Context, _ int) ([]int, error) {
				<-c.Done()
				time.Sleep(200 * time.Millisecond)
				return []int{1, 2}, nil
			}, ignore))
		synctest.Wait()
		wantExit(t, s.Stop(), 1, "message orders: was fetched but did not run (2 times)")
	})
}

func TestOverrunningMessageIsNamed(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := runtimetest.Start(t, worker.ConsumeFunc("orders", 1, once(time.Hour), sleep))
		synctest.Wait()
		wantExit(t, s.Stop(), 1, "message orders: still running when the budget ended")
	})
}

func TestFetchThatGoesOverItsLimitLosesNothing(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var ran list[string]
		began := time.Now()
		s := runtimetest.Start(t, worker.ConsumeFunc("orders", 1, once("a", "b", "c"), func(c context.Context, m string) error {
			ran.add(fmt.Sprint(m, " at ", time.Since(began)))
			return sleep(c, 4*time.Second)
		}))
		synctest.Wait()
		wantExit(t, s.Stop(), 0)
		ran.want(t, "a at 0s", "b at 4s", "c at 8s")
	})
}

func TestFetchErrorsBackOff(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var at list[int64]
		began := time.Now()
		s := runtimetest.Start(t, worker.ConsumeFunc("orders", 1, func(context.Context, int) ([]int, error) {
			if at.add(time.Since(began).Milliseconds()); len(at.all()) == 3 {
				return []int{1}, nil
			}
			return nil, errBroken
		}, ignore))
		s.Advance(34 * time.Second)
		wantExit(t, s.Stop(), 0)
		at.want(t, 0, 100, 300, 300, 400, 600, 1000, 1800, 3400, 6600, 13_000, 23_000, 33_000)
		if took, lines := time.Since(began), len(s.Log("fetch failed")); took != 34*time.Second+drain || lines != 12 {
			t.Errorf("ended at %v, with %d failures logged", took, lines)
		}
	})
}

func TestEmptyFetchesArePaced(t *testing.T) {
	for takes, want := range map[time.Duration][]int64{0: {0, 100, 200, 300}, 150 * time.Millisecond: {0, 150, 300}} {
		synctest.Test(t, func(t *testing.T) {
			var at list[int64]
			began := time.Now()
			s := runtimetest.Start(t, worker.ConsumeFunc("orders", 1, func(c context.Context, _ int) ([]int, error) {
				at.add(time.Since(began).Milliseconds())
				return nil, sleep(c, takes)
			}, ignore))
			s.Advance(350 * time.Millisecond)
			at.want(t, want...)
		})
	}
}

func TestConsumerOutlivesItsMessagesFailures(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := runtimetest.Start(t, worker.ConsumeFunc("orders", 1,
			once(func() { panic("boom") }, goruntime.Goexit, func() {}),
			func(_ context.Context, m func()) error { m(); return errBroken }))
		synctest.Wait()
		wantExit(t, s.Stop(), 0)
		logged(s, "message failed", "error").want(t, "panic: boom", "its goroutine exited without returning", "broken")
	})
}

func TestFetchPanicFailsTheService(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := runtimetest.Start(t, worker.ConsumeFunc("orders", 1, func(context.Context, int) ([]int, error) { panic("boom") }, ignore))
		wantExit(t, s.Wait(), 3, "fetch orders failed: panic: boom")
	})
}
