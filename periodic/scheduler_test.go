package periodic_test

import (
	"context"
	"errors"
	"fmt"
	"math"
	"strings"
	"sync"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"go.uber.org/fx"

	"github.com/lastcall/lastcall/ctx"
	"github.com/lastcall/lastcall/periodic"
	"github.com/lastcall/lastcall/release"
	"github.com/lastcall/lastcall/release/action"
	"github.com/lastcall/lastcall/runtime/runtimetest"
)

const sec = time.Second

var errFlaky = errors.New("flaky")

// bed is a service whose role the test sets. Its clock starts at midnight UTC.
type bed struct {
	*runtimetest.Service
	*periodic.Scheduler
	t      *testing.T
	zero   time.Time
	report func(release.Role, error)

	mu    sync.Mutex
	marks []string
}

func (b *bed) Watch(c context.Context, report func(release.Role, error)) {
	b.report = report
	report(release.Active, nil)
	<-c.Done()
}

func inBed(t *testing.T, test func(*testing.T, *bed)) {
	synctest.Test(t, func(t *testing.T) {
		b := &bed{t: t, zero: time.Now()}
		b.Service = runtimetest.Start(t, fx.Populate(&b.Scheduler), fx.Provide(func() release.Source { return b }))
		test(t, b)
	})
}

func (b *bed) mark(what string) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.marks = append(b.marks, what+time.Since(b.zero).String())
}

// takes is a task that marks its start, and its cancellation with an x.
func (b *bed) takes(d time.Duration, result error) func(context.Context) error {
	return func(c context.Context) error {
		b.mark("")
		select {
		case <-time.After(d):
			return result
		case <-c.Done():
			b.mark("x")
			return context.Cause(c)
		}
	}
}

func (b *bed) must(err error) {
	b.t.Helper()
	if err != nil {
		b.t.Fatal(err)
	}
}

func (b *bed) want(marks string) {
	b.t.Helper()
	synctest.Wait()
	b.mu.Lock()
	defer b.mu.Unlock()
	if got := strings.Join(b.marks, " "); got != marks {
		b.t.Errorf("got %q, want %q", got, marks)
	}
}

func TestWhenTasksRun(t *testing.T) {
	type opts = []periodic.Option
	for name, tc := range map[string]struct {
		schedule periodic.Schedule
		takes    time.Duration
		result   error
		opts     opts
		want     string // added at 1 s, watched until 35 s
	}{
		"every":                   {periodic.Every(10 * sec), sec, nil, nil, "10s 20s 30s"},
		"after an error":          {periodic.Every(10 * sec), sec, errFlaky, nil, "10s 20s 30s"},
		"no overlap":              {periodic.Every(10 * sec), 11 * sec, nil, nil, "10s 30s"},
		"delay":                   {periodic.Delay(10 * sec), 3 * sec, nil, nil, "1s 14s 27s"},
		"the longest delay":       {periodic.Delay(math.MaxInt64), sec, nil, opts{periodic.Jitter(1)}, "1s"},
		"cron":                    {periodic.Cron("5,25 * * * * *"), sec, nil, nil, "5s 25s"},
		"zone":                    {periodic.Cron("20 30 5 * * *"), sec, nil, opts{periodic.Zone("Asia/Kolkata")}, "20s"},
		"at start":                {periodic.Every(20 * sec), sec, nil, opts{periodic.RunAtStart()}, "1s 20s"},
		"timeout":                 {periodic.Every(20 * sec), time.Hour, nil, opts{periodic.Timeout(2 * sec), periodic.Finish()}, "20s x22s"},
		"retries":                 {periodic.Every(20 * sec), 0, errFlaky, opts{periodic.Retry(3, sec)}, "20s 21s 23s 27s"},
		"retries in the slot":     {periodic.Every(12 * sec), 0, errFlaky, opts{periodic.Retry(9, 3*sec)}, "12s 15s 21s 24s 27s 33s"},
		"retry of a timeout":      {periodic.Every(20 * sec), time.Hour, nil, opts{periodic.Timeout(2 * sec), periodic.Retry(1, sec)}, "20s x22s 23s x25s"},
		"no retries":              {periodic.Every(20 * sec), 0, errFlaky, opts{periodic.Retry(0, 0)}, "20s"},
		"a permanent error":       {periodic.Every(20 * sec), 0, fmt.Errorf("sync: %w", periodic.Permanent(errFlaky)), opts{periodic.Retry(3, sec)}, "20s"},
		"an action's mark of one": {periodic.Every(20 * sec), 0, action.Permanent(errFlaky), opts{periodic.Retry(3, sec)}, "20s"},
		"no retry of success":     {periodic.Every(20 * sec), 0, nil, opts{periodic.Retry(3, sec)}, "20s"},
		"a schedule that ends":    {next(func(time.Time) time.Time { return time.Time{} }), 0, nil, nil, ""},
		"one that stands":         {next(func(t time.Time) time.Time { return t }), 0, nil, nil, ""},
		"one that panics":         {next(func(time.Time) time.Time { panic("boom") }), 0, nil, nil, ""},
		"one beyond 2262":         {next(func(t time.Time) time.Time { return t.AddDate(500, 0, 0) }), 0, nil, nil, ""},
	} {
		t.Run(name, func(t *testing.T) {
			inBed(t, func(_ *testing.T, b *bed) {
				b.Advance(sec)
				b.must(b.Add("t", tc.schedule, b.takes(tc.takes, tc.result), tc.opts...))
				b.Advance(34 * sec)
				b.want(tc.want)
			})
		})
	}
}

type next func(time.Time) time.Time

func (n next) Next(t time.Time) time.Time { return n(t) }

func TestABadTaskFailsTheStartWithItsName(t *testing.T) {
	nop, hourly := func(context.Context) error { return nil }, periodic.Every(time.Hour)
	for says, bad := range map[string]fx.Option{
		`task "taken": the name is taken`: periodic.Func("taken", hourly, nop),
		`task " ": the name is empty`:     periodic.Func(" ", hourly, nop),
		`task "a\nb": want a name`:        periodic.Func("a\nb", hourly, nop),
		`task "t": the function is nil`:   periodic.Func("t", hourly, nil),
		`task "t": schedule is nil`:       periodic.Func("t", nil, nop),
		`task "zero": `:                   periodic.Func("zero", periodic.Every(0), nop),
		`task "cron": `:                   periodic.Func("cron", periodic.Cron("0 0 30 2 *"), nop),
		`task "t": option Timeout`:        periodic.Func("t", hourly, nop, periodic.Timeout(0)),
		`Mars/Olympus`:                    periodic.Func("t", hourly, nop, periodic.Zone("Mars/Olympus")),
	} {
		synctest.Test(t, func(t *testing.T) {
			r := runtimetest.Env{}.Launch(t, periodic.Func("taken", hourly, nop), bad).Wait()
			if r.ExitCode != 3 || !strings.Contains(r.String(), says) {
				t.Errorf("want %s, got: %v", says, r)
			}
		})
	}
}

func TestAPanicIsLoggedAndTheNextSlotRuns(t *testing.T) {
	inBed(t, func(t *testing.T, b *bed) {
		b.must(b.Add("t", periodic.Every(time.Hour), func(context.Context) error { b.mark(""); panic("boom") }))
		b.Advance(2 * time.Hour)
		b.want("1h0m0s 2h0m0s")
		if log := b.Log("run failed"); len(log) != 2 || log[0].Fields["task"] != "t" || !strings.Contains(log[0].Fields["stack"], "scheduler_test.go") {
			t.Error(log)
		}
	})
}

func TestBlockedTasksDoNotDelayOthers(t *testing.T) {
	inBed(t, func(_ *testing.T, b *bed) {
		for i := range 200 {
			b.must(b.Add(fmt.Sprint(i), periodic.Every(sec), b.takes(time.Hour, nil)))
		}
		b.Advance(sec)
		b.want(strings.TrimSpace(strings.Repeat("1s ", 200)))
	})
}

func TestJitterIsStableAndSpreads(t *testing.T) {
	inBed(t, func(t *testing.T, b *bed) {
		b.must(b.Add("items-sync", periodic.Every(time.Minute), func(c context.Context) error {
			run, _ := ctx.RunOf(c)
			b.mark(run.Slot.Sub(b.zero).String() + "@")
			return nil
		}, periodic.Jitter(30*sec)))
		b.Advance(90 * sec)
		b.want("0s@17.628088166s 1m0s@1m17.628088166s") // replicas of every release must agree on this

		var tenths [10]int
		for i := range 1000 {
			b.must(b.Add(fmt.Sprint("tenant-", i), periodic.Every(time.Hour), b.takes(0, nil), periodic.Jitter(time.Hour)))
		}
		for _, task := range b.Tasks() {
			tenths[task.Next.UTC().Minute()/6]++
		}
		for _, n := range tenths {
			if n < 60 || n > 140 {
				t.Fatal(tenths)
			}
		}
	})
}

func TestShutdown(t *testing.T) {
	for name, tc := range map[string]struct {
		takes  time.Duration
		result error
		opts   []periodic.Option
		want   string
		code   int
		lasts  time.Duration
	}{
		"cancelled after the drain wait": {time.Hour, nil, nil, "0s x3s", 0, 3 * sec},
		"finished":                       {10 * sec, nil, []periodic.Option{periodic.Finish()}, "0s", 0, 10 * sec},
		"cut by the budget":              {time.Hour, nil, []periodic.Option{periodic.Finish()}, "0s x23s", 1, 23 * sec},
		"not retried":                    {0, errFlaky, []periodic.Option{periodic.Finish(), periodic.Retry(5, 10*sec)}, "0s", 0, 3 * sec},
	} {
		t.Run(name, func(t *testing.T) {
			inBed(t, func(t *testing.T, b *bed) {
				b.must(b.Add("t", periodic.Delay(sec), b.takes(tc.takes, tc.result), tc.opts...))
				b.must(b.Add("due in the drain wait", periodic.Every(sec), b.takes(0, nil)))
				b.Advance(0)
				b.Signal(syscall.SIGTERM)
				b.Advance(0)
				if err := b.Trigger(t.Context(), "due in the drain wait"); !errors.Is(err, ctx.ErrShutdown) {
					t.Error(err)
				}
				r := b.Wait()
				if b.want(tc.want); r.ExitCode != tc.code || time.Since(b.zero) != tc.lasts {
					t.Errorf("after %v: %v", time.Since(b.zero), r)
				}
			})
		})
	}
}

func TestRoles(t *testing.T) {
	for name, tc := range map[string]struct {
		takes time.Duration
		opt   periodic.Option
		want  string // standby from 11 s to 45 s, watched until 55 s
		code  int
	}{
		"cancelled":     {5 * sec, nil, "10s x11s 50s", 0},
		"at start":      {0, periodic.RunAtStart(), "0s 10s 45s 50s", 0},
		"finished":      {5 * sec, periodic.Finish(), "10s 50s", 0},
		"one budget":    {25 * sec, periodic.Finish(), "10s x31s 50s", 1},
		"every replica": {5 * sec, periodic.EveryReplica(), "10s 20s 30s 40s 50s", 0},
	} {
		t.Run(name, func(t *testing.T) {
			inBed(t, func(t *testing.T, b *bed) {
				b.must(b.Add("t", periodic.Every(10*sec), func(c context.Context) error {
					err := b.takes(tc.takes, nil)(c)
					if err != nil && !errors.Is(err, ctx.ErrDemoted) {
						t.Error(err)
					}
					return err
				}, tc.opt))
				b.Advance(11 * sec)
				b.report(release.Standby, nil)
				b.Advance(34 * sec)
				b.report(release.Active, nil)
				b.Advance(10 * sec)
				b.want(tc.want)
				if r := b.Stop(); r.ExitCode != tc.code {
					t.Error(r)
				}
			})
		})
	}
}

func TestAStandbyRunsNothing(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := &bed{t: t}
		b.Service = runtimetest.Env{"LASTCALL_ROLE": "standby"}.Start(t, fx.Populate(&b.Scheduler), periodic.Func("t", periodic.Delay(sec), b.takes(0, nil)))
		b.Advance(time.Hour)
		if b.want(""); !errors.Is(b.Trigger(t.Context(), "t"), periodic.ErrInactive) {
			t.Error("it could be triggered")
		}
	})
}

func TestControls(t *testing.T) {
	inBed(t, func(t *testing.T, b *bed) {
		c := t.Context()
		b.must(b.Add("t", periodic.Every(10*sec), b.takes(2*sec, errFlaky)))
		b.must(b.Pause(c, "t"))
		b.Advance(15 * sec)
		b.must(b.Trigger(c, "t"))
		if err := b.Trigger(c, "t"); !errors.Is(err, periodic.ErrRunning) {
			t.Error(err)
		}
		b.Advance(10 * sec)
		b.must(b.Resume(c, "t"))
		b.Advance(6 * sec)
		st := b.Tasks()[0]
		if got := fmt.Sprintln(st.Schedule, st.Running, st.Next.Sub(b.zero), st.Outcome, st.Took, st.LastError, st.Runs, st.Failures); got != "@every 10s true 40s failed 2s flaky 1 1\n" {
			t.Error(got)
		}

		b.must(b.Remove("t"))
		if err := b.Pause(c, "t"); !errors.Is(err, periodic.ErrNotFound) || len(b.Tasks()) != 0 {
			t.Error(err, b.Tasks())
		}
		b.must(b.Add("t", periodic.Delay(5*sec), b.takes(0, nil))) // waits for the removed one's run
		b.Advance(7 * sec)
		b.must(b.Remove("t"))
		b.Advance(time.Minute)
		b.want("15s 30s 37s")
	})
}

func TestTheLogIsNeitherSilentNorFlooded(t *testing.T) {
	for name, tc := range map[string]struct {
		schedule periodic.Schedule
		takes    time.Duration
		result   error
		msg      string
		lines    int // in five minutes
	}{
		"rare":            {periodic.Every(time.Minute), 0, nil, "run finished", 5},
		"frequent":        {periodic.Every(sec), 0, nil, "run finished", 0},
		"failing":         {periodic.Every(sec), 0, errFlaky, "run failed", 50},
		"overrunning":     {periodic.Every(sec), time.Hour, nil, "a run is keeping its task waiting", 5},
		"a stuck Delay":   {periodic.Delay(sec), time.Hour, nil, "a run is keeping its task waiting", 5},
		"a working Delay": {periodic.Delay(sec), 30 * sec, nil, "a run is keeping its task waiting", 0},
	} {
		inBed(t, func(t *testing.T, b *bed) {
			b.must(b.Add("t", tc.schedule, b.takes(tc.takes, tc.result)))
			b.Advance(5 * time.Minute)
			log := b.Log(tc.msg)
			if len(log) != tc.lines || name == "failing" && log[10].Fields["failures_not_logged"] != "50" || name == "overrunning" && b.Tasks()[0].Skipped != 299 {
				t.Errorf("%s: %d lines, %+v", name, len(log), b.Tasks())
			}
		})
	}
}

type spanKey struct{}

func (b *bed) Observe(c context.Context, run ctx.Run) (context.Context, func(ctx.Outcome, error)) {
	return context.WithValue(c, spanKey{}, run.Name), func(o ctx.Outcome, _ error) { b.mark(string(o) + "@") }
}

func TestAnObserverWrapsTheWholeRun(t *testing.T) {
	inBed(t, func(_ *testing.T, b *bed) {
		b.Scheduler.Observe(b)
		b.must(b.Add("t", periodic.Delay(time.Hour), func(c context.Context) error {
			run, _ := ctx.RunOf(c)
			b.mark(fmt.Sprint(c.Value(spanKey{}), run.Attempt, "@"))
			<-c.Done()
			return c.Err()
		}, periodic.Timeout(sec), periodic.Retry(1, sec)))
		b.Advance(time.Minute)
		b.want("t1@0s t2@2s timed_out@3s")
	})
}

func TestABriefDemotionLeavesNoMark(t *testing.T) {
	inBed(t, func(_ *testing.T, b *bed) {
		b.must(b.Add("t", periodic.Every(time.Hour), b.takes(30*sec, nil), periodic.Finish(), periodic.RunAtStart()))
		b.Advance(sec)
		b.report(release.Standby, nil)
		b.report(release.Active, nil)
		b.Advance(5 * time.Minute)
		b.want("0s 30s")
	})
}

func TestAPanicIsLoggedEvenOnceCancelled(t *testing.T) {
	inBed(t, func(t *testing.T, b *bed) {
		b.must(b.Add("t", periodic.Delay(sec), func(c context.Context) error { <-c.Done(); panic("boom") }))
		b.Advance(0)
		if b.Stop(); len(b.Log("run failed")) != 1 {
			t.Error("it was not logged")
		}
	})
}

func TestARunKeepsItsOptionsWhenItsNameIsAddedAgain(t *testing.T) {
	type opts = []periodic.Option
	for name, tc := range map[string]struct {
		first, second opts
		want          string // demoted at 1 s
	}{
		"plain, then Finish":       {nil, opts{periodic.Finish()}, "0s x1s"},
		"plain, then EveryReplica": {nil, opts{periodic.EveryReplica()}, "0s x1s"},
		"Finish, then plain":       {opts{periodic.Finish()}, nil, "0s"},
		"EveryReplica, then plain": {opts{periodic.EveryReplica()}, nil, "0s"},
	} {
		t.Run(name, func(t *testing.T) {
			inBed(t, func(_ *testing.T, b *bed) {
				b.must(b.Add("t", periodic.Delay(time.Hour), b.takes(5*sec, nil), tc.first...))
				b.Advance(sec)
				b.must(b.Remove("t"))
				b.must(b.Add("t", periodic.Every(time.Hour), b.takes(0, nil), tc.second...))
				b.report(release.Standby, nil)
				b.Advance(time.Minute)
				b.want(tc.want)
			})
		})
	}
}

func TestTheReportNamesARunThatWillNotRunAgain(t *testing.T) {
	inBed(t, func(t *testing.T, b *bed) {
		b.must(b.Add("invoices", periodic.Delay(time.Hour), b.takes(time.Hour, nil), periodic.AtMostOnce()))
		b.must(b.Add("finished", periodic.Delay(time.Hour), b.takes(0, nil), periodic.AtMostOnce()))
		b.must(b.Add("repeatable", periodic.Delay(time.Hour), b.takes(time.Hour, nil)))
		b.Advance(sec)
		b.report(release.Standby, nil)
		b.Advance(sec)
		b.report(release.Active, nil)
		b.Advance(sec)
		const named = "\ntask invoices: a run was cut short, and will not run again: "
		want := "shutdown complete: exit 0 after SIGTERM" + named + ctx.ErrDemoted.Error() + named + ctx.ErrShutdown.Error()
		if report := b.Stop(); report.String() != want {
			t.Error(report)
		}
		if last := b.Log("shutdown complete")[0]; last.Fields["level"] != "warn" || !strings.Contains(last.Fields["abandoned"], "task invoices") {
			t.Error(last)
		}
	})
}
