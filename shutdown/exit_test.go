package shutdown_test

import (
	"context"
	"fmt"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/lastcall/lastcall/internal/wiring"
	"github.com/lastcall/lastcall/internal/work"
	"github.com/lastcall/lastcall/shutdown"
)

func TestAtExitFollowsAStuckCloser(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := start(t, shutdown.DefaultSettings())
		var calls []string
		note := func(name string) func(context.Context) {
			return func(c context.Context) { calls = append(calls, fmt.Sprint(name, " ", s.now(), " ", c.Err() != nil)) }
		}
		s.AtExit(note("first"))
		s.AtExit(note("second"))
		s.CloseLast("pool", s.hang)
		want(t, s.stop(), 1, "closer pool")
		s.AtExit(note("late"))
		if want := []string{"second 25.9125s true", "first 25.9125s true", "late 25.9125s true"}; !slices.Equal(calls, want) {
			t.Errorf("calls %q, want %q", calls, want)
		}
	})
}

func TestAtExitCannotSpoilTheExit(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := start(t, shutdown.DefaultSettings())
		s.AtExit(func(c context.Context) { _ = s.hang(c) })
		s.AtExit(func(context.Context) { panic("oops") })
		want(t, s.stop(), 0)
		if s.now() != 5*sec {
			t.Errorf("exit after %v, want the drain wait and 2s", s.now())
		}
	})
}

func TestProgressNamesWhatEachStageAwaits(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := start(t, shutdown.DefaultSettings())
		s.spawn(t, work.Request, "GET /slow", sleep(5*sec))
		s.spawn(t, work.Task, "stuck", s.hang)
		s.CloseLast("pool", s.hang)
		synctest.Wait()
		s.Stop("SIGTERM")
		for at, want := range map[time.Duration]string{
			sec:      "SIGTERM drain [] 0",
			4 * sec:  "SIGTERM listeners [request GET /slow] 0",
			6 * sec:  "SIGTERM workers [task stuck] 0",
			25 * sec: "SIGTERM close [closer pool] 1",
		} {
			time.AfterFunc(at, func() {
				p := wiring.Of(s).Progress()
				var awaited []string
				for _, a := range p.Awaited {
					awaited = append(awaited, a.Component)
				}
				if got := fmt.Sprint(p.Cause, " ", p.Stage, awaited, len(p.Unfinished)); got != want || p.Exit.Sub(s.zero) != 26*sec {
					t.Errorf("at %v: %s until %v, want %s", at, got, p.Exit.Sub(s.zero), want)
				}
			})
		}
		<-s.report
	})
}
