package periodic

import (
	"context"
	"math/rand/v2"
	"runtime"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"go.uber.org/zap"

	"github.com/lastcall/lastcall/release"
	"github.com/lastcall/lastcall/shutdown"
)

// active returns a scheduler that has started, and reads the time from wall.
func active(t *testing.T, wall func() time.Time) *Scheduler {
	sd := shutdown.New(shutdown.DefaultSettings(), zap.NewNop())
	t.Cleanup(func() { sd.Stop("test") })
	s := newScheduler(sd, zap.NewNop(), new(release.State), nil, nil)
	s.wall = wall
	s.become(release.Active)
	s.start()
	return s
}

func TestTheWallClockJumps(t *testing.T) {
	for name, tc := range map[string]struct {
		schedule    Schedule
		jump, watch time.Duration // the jump comes after 90 minutes
		runs        int32
	}{
		"forward: missed slots collapse, within seconds": {Every(time.Hour), 14 * 24 * time.Hour, 2 * time.Second, 2},
		"forward: then the usual rhythm":                 {Every(time.Hour), 14 * 24 * time.Hour, 30 * time.Minute, 3},
		"back: no slot repeats":                          {Every(time.Hour), -time.Hour, 89 * time.Minute, 1},
		"back: the next slot still comes":                {Every(time.Hour), -time.Hour, 90 * time.Minute, 2},
		"back: a delay is elapsed time":                  {Delay(time.Hour), -24 * time.Hour, 31 * time.Minute, 3},
	} {
		synctest.Test(t, func(t *testing.T) {
			var jump atomic.Int64
			var runs atomic.Int32
			wall := func() time.Time { return time.Now().Add(time.Duration(jump.Load())) }
			s := active(t, wall)
			if err := s.Add("t", tc.schedule, func(context.Context) error { runs.Add(1); return nil }); err != nil {
				t.Fatal(err)
			}
			time.Sleep(90 * time.Minute)
			synctest.Wait()
			jump.Store(int64(tc.jump))
			time.Sleep(tc.watch)
			synctest.Wait()
			if runs.Load() != tc.runs {
				t.Errorf("%s: %d runs, want %d", name, runs.Load(), tc.runs)
			}
		})
	}
}

// Under synctest a run takes no time, and so is never known to be quick. This
// clock gains a nanosecond at each reading.
func ticking() func() time.Time {
	var readings atomic.Int64
	return func() time.Time { return time.Now().Add(time.Duration(readings.Add(1))) }
}

func goroutineID() string {
	line := make([]byte, 32)
	return strings.Fields(string(line[:runtime.Stack(line, false)]))[1]
}

// A hundred tasks are due together, and were quick the last time.
func TestQuickRuns(t *testing.T) {
	const tasks = 100
	for name, tc := range map[string]struct {
		block      func(nth int32) bool
		exit       bool
		goroutines int // at most
		late       time.Duration
	}{
		"share a goroutine":                  {func(int32) bool { return false }, false, 1, 0},
		"wait for the timer if one blocks":   {func(nth int32) bool { return nth == 10 }, false, tasks, quickLimit},
		"wait for it only once if all block": {func(int32) bool { return true }, false, tasks, quickLimit},
		"go on if one exits its goroutine":   {func(nth int32) bool { return nth == 10 }, true, tasks, quickLimit},
	} {
		synctest.Test(t, func(t *testing.T) {
			s, slot := active(t, ticking()), time.Now().Add(2*time.Minute)
			var mu sync.Mutex
			var begun atomic.Int32
			var late time.Duration
			goroutines := map[string]bool{}
			for i := range tasks {
				if err := s.Add(strconv.Itoa(i), Every(time.Minute), func(context.Context) error {
					if run := time.Since(slot); run > -time.Second {
						mu.Lock()
						late, goroutines[goroutineID()] = max(late, run), true
						mu.Unlock()
						if blocks := tc.block(begun.Add(1)); blocks && tc.exit {
							runtime.Goexit()
						} else if blocks {
							time.Sleep(time.Second)
						}
					}
					return nil
				}); err != nil {
					t.Fatal(err)
				}
			}
			time.Sleep(2*time.Minute + 2*time.Second)
			synctest.Wait()
			if begun.Load() != tasks || len(goroutines) > tc.goroutines || (late-tc.late).Abs() > quickLimit/4 {
				t.Errorf("%s: %d runs on %d goroutines, up to %v late", name, begun.Load(), len(goroutines), late)
			}
		})
	}
}

func TestTheQueueAgreesWithAMap(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	var q queue[instant]
	tasks, model := make([]*task, 100), map[*task]instant{}
	for i := range tasks {
		tasks[i] = new(task)
		model[tasks[i]] = never
	}
	for step := range 5000 {
		changed, due := tasks[random.IntN(len(tasks))], instant(random.IntN(12))
		if due > 8 {
			due = never
		}
		q.set(changed, due)
		model[changed] = due
		first := instant(never)
		for task, due := range model {
			if first = min(first, due); q.due(task) != due {
				t.Fatalf("step %d: a task is due at %d, want %d", step, q.due(task), due)
			}
		}
		if q.first() != first {
			t.Fatalf("step %d: first is %d, want %d", step, q.first(), first)
		}
		if first != never && step%3 == 0 {
			head := q.head()
			if model[head] != first {
				t.Fatalf("step %d: the head is due at %d, want %d", step, model[head], first)
			}
			q.set(head, never)
			model[head] = never
		}
	}
}
