package worker_test

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"go.uber.org/fx"

	"github.com/lastcall/lastcall/ctx"
	"github.com/lastcall/lastcall/release"
	"github.com/lastcall/lastcall/runtime/runtimetest"
	"github.com/lastcall/lastcall/runtime/worker"
)

// roles is a source that gives what it is sent, after standby.
type roles chan release.Role

func (rs roles) Watch(c context.Context, report func(release.Role, error)) {
	for role := release.Standby; ; {
		report(role, nil)
		select {
		case role = <-rs:
		case <-c.Done():
			return
		}
	}
}

// startStandby returns a service, and a function that changes its role. Its
// source takes a Runner, as one that follows a feed in a worker would.
func startStandby(t *testing.T, opts ...fx.Option) (*runtimetest.Service, func(...release.Role)) {
	source := make(roles)
	s := runtimetest.Start(t, fx.Provide(func(worker.Runner) release.Source { return source }), fx.Options(opts...))
	s.Advance(time.Minute)
	return s, func(changes ...release.Role) {
		for _, role := range changes {
			source <- role
			synctest.Wait()
		}
	}
}

func TestAWorkerFollowsTheRoleAndNeverOverlapsItself(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var events list[string]
		s, become := startStandby(t, worker.Func("relay", func(c context.Context) error {
			events.add("began")
			<-c.Done()
			time.Sleep(time.Second)
			events.add(context.Cause(c).Error())
			return nil
		}, worker.WhileActive()))
		events.want(t)

		become(release.Active, release.Standby, release.Active, release.Standby, release.Active)
		events.want(t, "began")
		s.Advance(time.Minute)
		events.want(t, "began", ctx.ErrDemoted.Error(), "began")

		wantExit(t, s.Stop(), 0)
		events.want(t, "began", ctx.ErrDemoted.Error(), "began", ctx.ErrShutdown.Error())
	})
}

func TestAPromotionStartsNothingOnceTheShutdownHasBegun(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var events list[string]
		var runner worker.Runner
		relay := func(c context.Context) error {
			events.add("began")
			<-c.Done()
			time.Sleep(time.Second) // into the drain wait
			return c.Err()
		}
		s, become := startStandby(t, worker.Func("relay", relay, worker.WhileActive()), fx.Invoke(func(r worker.Runner) { runner = r }))
		become(release.Active, release.Standby, release.Active)
		wantExit(t, s.Stop(), 0)
		events.want(t, "began")
		if err := runner.Go("late", relay, worker.WhileActive()); !errors.Is(err, ctx.ErrShutdown) {
			t.Errorf("got %v", err)
		}
	})
}

func TestADemotionEndsTheWaitForARestart(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var attempts list[int]
		s, become := startStandby(t, worker.Func("relay", func(c context.Context) error {
			run, _ := ctx.RunOf(c)
			attempts.add(run.Attempt)
			return errBroken
		}, worker.WhileActive(), worker.Restart(time.Second, time.Minute)))
		become(release.Active)
		s.Advance(time.Second)
		become(release.Standby)
		s.Advance(time.Hour)
		become(release.Active)
		attempts.want(t, 1, 2, 1)
	})
}

func TestAWorkerAddedToAnActiveReleaseRunsAndCanFailIt(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var runner worker.Runner
		s := runtimetest.Start(t, fx.Invoke(func(r worker.Runner) { runner = r }))
		if err := runner.Go("relay", func(context.Context) error { return nil }, worker.WhileActive()); err != nil {
			t.Fatal(err)
		}
		wantExit(t, s.Wait(), 3, "it returned before the shutdown")
	})
}

func TestADemotedConsumerFinishesWhatItHasFetched(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var events list[string]
		s, become := startStandby(t, worker.ConsumeFunc("orders", 2, func(c context.Context, limit int) ([]int, error) {
			events.add(fmt.Sprint("fetch ", limit))
			<-c.Done()
			events.add(context.Cause(c).Error())
			return []int{1}, c.Err()
		}, func(c context.Context, _ int) error {
			time.Sleep(time.Second)
			events.add(fmt.Sprint("handled ", c.Err()))
			return nil
		}, worker.WhileActive()))
		events.want(t)

		become(release.Active, release.Standby, release.Active)
		s.Advance(time.Minute)
		events.want(t, "fetch 2", ctx.ErrDemoted.Error(), "fetch 1", "handled <nil>")
	})
}

func TestRestartIsNotForAConsumer(t *testing.T) {
	s := runtimetest.Env{}.Launch(t, worker.ConsumeFunc("orders", 1, func(context.Context, int) ([]int, error) { return nil, nil },
		func(context.Context, int) error { return nil }, worker.Restart(time.Second, time.Second)))
	wantExit(t, s.Wait(), 3, "option Restart is for workers")
}

func TestAWorkerThatIgnoresItsDemotionIsWarnedOf(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		lingers := func(d time.Duration) func(context.Context) error {
			return func(c context.Context) error { <-c.Done(); time.Sleep(d); return nil }
		}
		s, become := startStandby(t, worker.Func("slow", lingers(budget+time.Second), worker.WhileActive()),
			worker.Func("prompt", lingers(budget-time.Second), worker.WhileActive()))
		become(release.Active, release.Standby, release.Active)
		s.Advance(time.Minute)
		var warned list[string]
		for _, e := range s.Log("") {
			if strings.HasPrefix(e.Msg, "still running after the demotion") {
				warned.add(e.Fields["worker"])
			}
		}
		warned.want(t, "slow")
		become(release.Standby)
		s.Advance(time.Minute)
	})
}
