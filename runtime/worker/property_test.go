package worker_test

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"go.uber.org/fx"

	"github.com/lastcall/lastcall/runtime/runtimetest"
	"github.com/lastcall/lastcall/runtime/worker"
	"github.com/lastcall/lastcall/shutdown"
)

// tick is coarse, so that submits, fetches and stages often share an instant and race.
const tick = 100 * time.Millisecond

type item struct {
	takes time.Duration
	runs  atomic.Int32
}

// audit follows the items of a pool or consumer.
type audit struct {
	t            *testing.T
	limit        int32
	closed       *atomic.Bool
	accepted     list[*item]
	running, cut atomic.Int32
}

func (a *audit) handle(c context.Context, it *item) error {
	if n := a.running.Add(1); n > a.limit {
		a.t.Errorf("%d running, over the limit of %d", n, a.limit)
	}
	defer a.running.Add(-1)
	if it.runs.Add(1) > 1 {
		a.t.Error("an item ran twice")
	}
	if sleep(c, it.takes) != nil {
		a.cut.Add(1)
	}
	if a.closed.Load() {
		a.t.Error("an item ran after the close")
	}
	return nil
}

// check compares what happened with the report, and returns whether work was lost.
func (a *audit) check(r shutdown.Report, name string) (lost bool) {
	var never, reported, named int
	for _, it := range a.accepted.all() {
		never += 1 - int(it.runs.Load())
	}
	for _, u := range r.Unfinished {
		switch text := u.Component + " " + u.Reason; {
		case strings.Contains(text, name) && strings.Contains(text, "did not run"):
			reported += u.Count
		case strings.Contains(text, name):
			named += u.Count
		}
	}
	if never != reported || int(a.cut.Load()) > named {
		a.t.Errorf("%s: %d never ran and %d were cut, but the report is %v", name, never, a.cut.Load(), r)
	}
	return never > 0 || a.cut.Load() > 0
}

func TestAcceptedWorkFinishesOrIsReported(t *testing.T) {
	exits := map[int]int{}
	for seed := range uint64(400) {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) { exits[race(t, seed)]++ })
		})
	}
	if len(exits) != 2 && exits[0]+exits[1] == 400 {
		t.Errorf("the seeds should give both clean and incomplete shutdowns, got %v", exits)
	}
}

func race(t *testing.T, seed uint64) (exitCode int) {
	ticks := func(r *rand.Rand, n int) time.Duration { return time.Duration(r.IntN(n)) * tick }
	r, fetching := rand.New(rand.NewPCG(seed, 0)), rand.New(rand.NewPCG(seed, 1))
	var closed atomic.Bool
	jobs := &audit{t: t, limit: 1 + r.Int32N(4), closed: &closed}
	messages := &audit{t: t, limit: 1 + r.Int32N(4), closed: &closed}
	queue, ample := r.IntN(8), r.IntN(2) == 0
	env := runtimetest.Env{"LASTCALL_DRAIN": ticks(r, 3).String(), "LASTCALL_BUDGET": (tick + ticks(r, 5)).String(), "LASTCALL_CLOSE_GRACE": "1m"}
	if ample {
		env["LASTCALL_BUDGET"] = "1m"
	}

	fetch := func(c context.Context, limit int) (batch []*item, err error) {
		if held := int(messages.running.Load()); limit < 1 || held+limit > int(messages.limit) {
			t.Errorf("asked for %d while holding %d of %d", limit, held, messages.limit)
		}
		err = sleep(c, ticks(fetching, 3))
		time.Sleep(ticks(fetching, 3)) // the broker's answer is on its way
		for range fetching.IntN(limit + 1) {
			it := &item{takes: ticks(fetching, 4)}
			batch = append(batch, it)
			messages.accepted.add(it)
		}
		if fetching.IntN(5) == 0 {
			err = errBroken
		}
		return batch, err
	}
	var pool *worker.Pool[*item]
	s := env.Start(t, fx.Populate(&pool), closeLast(func() { closed.Store(true) }),
		worker.JobsFunc("p", int(jobs.limit), queue, jobs.handle),
		worker.ConsumeFunc("c", int(messages.limit), fetch, messages.handle))

	var submitters sync.WaitGroup
	for i, submit := range []func(context.Context, *item) error{pool.Submit, pool.Submit, pool.SubmitWait} {
		r := rand.New(rand.NewPCG(seed, uint64(2+i)))
		submitters.Go(func() {
			for ; ; time.Sleep(ticks(r, 2)) {
				it := &item{takes: ticks(r, 4)}
				switch err := submit(t.Context(), it); {
				case err == nil:
					jobs.accepted.add(it)
				case errors.Is(err, worker.ErrFull):
					it.runs.Store(1) // so that running it counts as twice
				case errors.Is(err, worker.ErrClosed):
					it.runs.Store(1)
					return
				default:
					t.Error(err)
					return
				}
			}
		})
	}
	time.Sleep(ticks(r, 10))
	report := s.Stop()
	submitters.Wait()

	lostJobs, lostMessages := jobs.check(report, "job p"), messages.check(report, "message c")
	if (lostJobs || lostMessages) && report.ExitCode != 1 || ample && report.ExitCode != 0 {
		t.Errorf("lost jobs %v, lost messages %v, ample budget %v: %v", lostJobs, lostMessages, ample, report)
	}
	return report.ExitCode
}
