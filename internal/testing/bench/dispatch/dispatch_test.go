//go:build unix

// Package dispatch measures the scheduler beside its peers. Every task is due
// once a second, and each benchmark is one fixed-length run: use -benchtime 1x.
package dispatch

import (
	"context"
	"fmt"
	"runtime"
	"runtime/debug"
	"strconv"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/go-co-op/gocron/v2"
	netresearch "github.com/netresearch/go-cron"
	robfig "github.com/robfig/cron/v3"
	"go.uber.org/fx"

	"github.com/lastcall/lastcall/periodic"
	"github.com/lastcall/lastcall/runtime/runtimetest"
)

// phase is a schedule that fires this long after each whole second.
type phase time.Duration

func (p phase) Next(t time.Time) time.Time { return t.Add(time.Second - p.since(t)) }

func (p phase) since(t time.Time) time.Duration {
	return time.Duration(t.UnixNano()-int64(p)) % time.Second
}

// A scheduler is used with its default settings, and stopped when b ends.
type scheduler func(b *testing.B) (add func(name string, p phase, run func()) error, start func())

var schedulers = []struct {
	name string
	new  scheduler
}{
	{"lastcall", lastcall()},
	{"lastcall+timeout", lastcall(periodic.Timeout(time.Minute))},
	{"robfig", bareRobfig(func(run func()) robfig.Job { return robfig.FuncJob(run) })},
	{"robfig+duties", bareRobfig(withDuties)},
	{"netresearch", func(b *testing.B) (func(string, phase, func()) error, func()) {
		c := netresearch.New()
		b.Cleanup(func() { <-c.Stop().Done() })
		return func(name string, p phase, run func()) error {
			_, err := c.ScheduleJob(p, netresearch.FuncJob(run), netresearch.WithName(name))
			return err
		}, c.Start
	}},
	{"gocron", func(b *testing.B) (func(string, phase, func()) error, func()) {
		s, err := gocron.NewScheduler()
		if err != nil {
			b.Fatal(err)
		}
		b.Cleanup(func() { _ = s.Shutdown() })
		return func(name string, p phase, run func()) error {
			first := gocron.WithStartAt(gocron.WithStartDateTimePast(p.Next(time.Now())))
			_, err := s.NewJob(gocron.DurationJob(time.Second), gocron.NewTask(run), gocron.WithName(name), first)
			return err
		}, s.Start
	}},
}

func lastcall(opts ...periodic.Option) scheduler {
	return func(b *testing.B) (func(string, phase, func()) error, func()) {
		var s *periodic.Scheduler
		runtimetest.Env{"LASTCALL_DRAIN": "0s"}.Start(b, fx.Populate(&s))
		return func(name string, p phase, run func()) error {
			return s.Add(name, p, func(context.Context) error { run(); return nil }, opts...)
		}, func() {}
	}
}

func bareRobfig(job func(func()) robfig.Job) scheduler {
	return func(b *testing.B) (func(string, phase, func()) error, func()) {
		c := robfig.New()
		b.Cleanup(func() { <-c.Stop().Done() })
		return func(_ string, p phase, run func()) error { c.Schedule(p, job(run)); return nil }, c.Start
	}
}

// withDuties adds what lastcall+timeout does: recovery, no overlap, a context with a timeout, and a count.
func withDuties(run func()) robfig.Job {
	var runs atomic.Int64
	return robfig.NewChain(robfig.SkipIfStillRunning(robfig.DiscardLogger), robfig.Recover(robfig.DiscardLogger)).Then(robfig.FuncJob(func() {
		_, cancel := context.WithTimeout(context.Background(), time.Minute)
		defer cancel()
		run()
		runs.Add(1)
	}))
}

func each(b *testing.B, sizes []int, bench func(b *testing.B, n int, s scheduler)) {
	for _, n := range sizes {
		for _, s := range schedulers {
			b.Run(fmt.Sprintf("tasks=%d/%s", n, s.name), func(b *testing.B) {
				bench(b, n, s.new)
				b.ReportMetric(0, "ns/op")
			})
		}
	}
}

func BenchmarkSpread(b *testing.B) {
	each(b, []int{100, 10_000, 100_000}, func(b *testing.B, n int, s scheduler) { measure(b, s, n, time.Second, 0) })
}

func BenchmarkAligned(b *testing.B) {
	each(b, []int{100, 10_000, 100_000}, func(b *testing.B, n int, s scheduler) { measure(b, s, n, 0, 0) })
}

// One task in ten blocks for half a second. The lateness is that of the others.
func BenchmarkSpreadBlocking(b *testing.B) {
	each(b, []int{10_000}, func(b *testing.B, n int, s scheduler) { measure(b, s, n, time.Second, 10) })
}

func BenchmarkAlignedBlocking(b *testing.B) {
	each(b, []int{10_000}, func(b *testing.B, n int, s scheduler) { measure(b, s, n, 0, 10) })
}

func measure(b *testing.B, s scheduler, n int, spread time.Duration, blockEvery int) {
	const (
		bucket  = 10 * time.Microsecond
		seconds = 4
	)
	lateness := make([]atomic.Int32, time.Second/bucket)
	var blocked atomic.Int64
	add, start := s(b)
	for i := range n {
		p := phase(spread * time.Duration(i) / time.Duration(n))
		run := func() { lateness[p.since(time.Now())/bucket].Add(1) }
		if blockEvery > 0 && i%blockEvery == 0 {
			run = func() { blocked.Add(1); time.Sleep(time.Second / 2) }
		}
		if err := add(strconv.Itoa(i), p, run); err != nil {
			b.Fatal(err)
		}
	}
	start()
	debug.FreeOSMemory() // or the scavenger would spend the window on an earlier benchmark's heap

	// The window begins just before a whole second, after at least one to warm up.
	time.Sleep(time.Second + time.Until(phase(950*time.Millisecond).Next(time.Now())))
	for i := range lateness {
		lateness[i].Store(0)
	}
	blocked.Store(0)
	began, used := time.Now(), cpu()
	time.Sleep(seconds * time.Second)
	used, window := cpu()-used, time.Since(began)

	counts, runs := make([]int, len(lateness)), 0
	for i := range lateness {
		counts[i] = int(lateness[i].Load())
		runs += counts[i]
	}
	p99 := 0
	for seen := counts[0]; seen < runs*99/100; seen += counts[p99] {
		p99++
	}
	runs += int(blocked.Load())
	b.ReportMetric(float64(used)/float64(max(1, runs)), "cpu-ns/run")
	b.ReportMetric(float64(time.Duration(p99+1)*bucket)/1e6, "p99-late-ms")
	b.ReportMetric(100*float64(runs)/float64(n)/window.Seconds(), "%-run")
}

func cpu() time.Duration {
	var u syscall.Rusage
	_ = syscall.Getrusage(syscall.RUSAGE_SELF, &u)
	return time.Duration(u.Utime.Nano() + u.Stime.Nano())
}

// Memory is measured between two slots, once every task has run. It includes names and closures.
func BenchmarkIdle(b *testing.B) {
	each(b, []int{1000, 10_000, 100_000}, func(b *testing.B, n int, s scheduler) {
		time.Sleep(1100 * time.Millisecond) // until the last scheduler's timers have let go of it
		add, start := s(b)
		before, goroutines, began := heap(), runtime.NumGoroutine(), time.Now()
		for i := range n {
			if err := add("task-"+strconv.Itoa(i), 0, func() {}); err != nil {
				b.Fatal(err)
			}
		}
		b.ReportMetric(float64(time.Since(began))/float64(n), "ns/add")
		start()
		time.Sleep(time.Second + time.Until(phase(600*time.Millisecond).Next(time.Now())))
		b.ReportMetric(float64(runtime.NumGoroutine()-goroutines), "goroutines")
		b.ReportMetric(float64(heap()-before)/float64(n), "B/task")
	})
}

func heap() int64 {
	var m runtime.MemStats
	runtime.GC()
	runtime.GC()
	runtime.ReadMemStats(&m)
	return int64(m.HeapAlloc)
}
