package worker_test

import (
	"context"
	"testing"
	"testing/synctest"
	"time"

	"go.uber.org/fx"

	"github.com/lastcall/lastcall/periodic"
	"github.com/lastcall/lastcall/runtime/runtimetest"
	"github.com/lastcall/lastcall/runtime/worker"
)

func oneOff(t *testing.T, run func(context.Context) error, opts ...fx.Option) *runtimetest.Service {
	return runtimetest.Env{"LASTCALL_RUN": "t"}.Launch(t, periodic.Func("t", periodic.Every(time.Hour), run), fx.Options(opts...))
}

func TestAOneOffRunCannotStartAWorker(t *testing.T) {
	for _, opts := range [][]worker.Option{nil, {worker.WhileActive()}} {
		var runner worker.Runner
		s := oneOff(t, func(context.Context) error {
			return runner.Go("w", func(context.Context) error { return nil }, opts...)
		}, fx.Invoke(func(r worker.Runner) { runner = r }))
		wantExit(t, s.Wait(), 3, "worker w: with LASTCALL_RUN no worker or consumer starts")
	}
}

func TestTheJobsOfAOneOffRunCanSubmitMoreForABudget(t *testing.T) {
	const takes = 3 * time.Second
	for chain, want := range map[int]int{3: 3, 1000: int(budget/takes) + 1} {
		synctest.Test(t, func(t *testing.T) {
			var pool *worker.Pool[int]
			var ran list[int]
			s := oneOff(t, func(c context.Context) error { return pool.Submit(c, 1) }, fx.Populate(&pool),
				worker.JobsFunc("p", 1, 1, func(c context.Context, n int) error {
					time.Sleep(takes)
					if ran.add(n); n == chain {
						return nil
					}
					return pool.Submit(c, n+1)
				}))
			if wantExit(t, s.Wait(), 0); len(ran.all()) != want {
				t.Errorf("of a chain of %d, %d ran; want %d", chain, len(ran.all()), want)
			}
		})
	}
}
