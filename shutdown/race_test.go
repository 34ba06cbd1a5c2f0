package shutdown_test

import (
	"context"
	"fmt"
	"math/rand/v2"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/lastcall/lastcall/internal/work"
	"github.com/lastcall/lastcall/shutdown"
)

// Every time is a whole number of ticks, so starts and ends collide with the
// stages, and the Go scheduler decides who wins. The bubble fails if a goroutine
// outlives the test, and a clean seed frees nothing.
func TestWhateverStartsIsAwaitedOrNamed(t *testing.T) {
	const tick = time.Second
	var clean, incomplete int
	for seed := range uint64(400) {
		synctest.Test(t, func(t *testing.T) {
			random := rand.New(rand.NewPCG(seed, 0))
			ticks := func(n int) time.Duration { return time.Duration(random.IntN(n)) * tick }
			s := start(t, shutdown.Settings{Drain: tick, Budget: 4 * tick, CloseGrace: 4 * tick, Immediate: seed%10 == 0})
			var running sync.Map
			var atClose []string
			var stopped, closing atomic.Bool
			s.CloseLast("pool", func(context.Context) error {
				closing.Store(true)
				running.Range(func(name, _ any) bool { atClose = append(atClose, name.(string)); return true })
				return nil
			})

			var all sync.WaitGroup
			for i := range 30 {
				kind := work.Kind(random.IntN(int(work.Job) + 1))
				w, after, takes, polite := work.Work{Kind: kind, Name: fmt.Sprint(i)}, ticks(8), ticks(2+int(seed%3)*4), random.IntN(2) == 0
				all.Go(func() {
					time.Sleep(after)
					late, tooLate := stopped.Load(), closing.Load()
					run, err := s.engine().Admit(context.Background(), w)
					if err != nil {
						return
					}
					defer run.Done()
					if tooLate || late && slices.Contains([]work.Kind{work.Task, work.Finish, work.Action, work.Fetch}, kind) {
						t.Errorf("seed %d: %v passed a closed gate", seed, w)
					}
					run.Await(work.Plan{}, func(c context.Context) error {
						running.Store(w.String(), true)
						defer running.Delete(w.String())
						if !polite {
							c = context.Background()
						}
						select {
						case <-c.Done():
						case <-time.After(takes):
						}
						return nil
					})
				})
			}
			time.Sleep(ticks(4))
			s.Stop("test")
			stopped.Store(true)
			r := <-s.report
			all.Wait()

			for _, name := range atClose {
				if !slices.Contains(named(r), name) {
					t.Errorf("seed %d: %s was running when the pool closed: %v", seed, name, r)
				}
			}
			if !closing.Load() || (r.ExitCode == 1) != (len(r.Unfinished) > 0) {
				t.Errorf("seed %d: closed: %v, %v", seed, closing.Load(), r)
			}
			if r.ExitCode == 0 {
				clean++
			} else {
				incomplete++
			}
		})
	}
	if clean < 40 || incomplete < 40 {
		t.Errorf("the seeds gave %d clean and %d incomplete shutdowns", clean, incomplete)
	}
}
