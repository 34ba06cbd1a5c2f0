package work_test

import (
	"context"
	"errors"
	"fmt"
	"os/exec"
	"testing"
	"testing/synctest"
	"time"

	"github.com/lastcall/lastcall/ctx"
	"github.com/lastcall/lastcall/internal/testing/need"
	"github.com/lastcall/lastcall/internal/work"
)

func TestWhichFailuresTheSignalCaused(t *testing.T) {
	exit := func(code string) error { return exec.Command(need.Program(t, "sh"), "-c", "exit "+code).Run() }
	terminated := errors.New("ffmpeg: signal: terminated")
	for name, test := range map[string]struct {
		kind    work.Kind
		err     error
		notice  time.Duration // after the run began; it returns after a minute
		timeout time.Duration
		want    ctx.Outcome
	}{
		"during the shutdown":          {work.Finish, terminated, 0, 0, ctx.Cancelled},
		"a moment before it":           {work.Task, terminated, time.Minute + 900*time.Millisecond, 0, ctx.Cancelled},
		"well before it":               {work.Task, terminated, time.Minute + 1100*time.Millisecond, 0, ctx.Failed},
		"one of several children":      {work.Job, errors.Join(exit("1"), exit("143")), 0, 0, ctx.Cancelled},
		"an ordinary error":            {work.Finish, errors.New("no such item"), 0, 0, ctx.Failed},
		"another signal":               {work.Finish, errors.New("signal: killed"), 0, 0, ctx.Failed},
		"another status":               {work.Finish, errors.New("exit status 1430"), 0, 0, ctx.Failed},
		"a failed child's own words":   {work.Finish, fmt.Errorf("%w: it said: signal: terminated", exit("1")), 0, 0, ctx.Failed},
		"a child that a timeout ended": {work.Finish, terminated, 0, time.Second, ctx.TimedOut},
		"a closer, which is never cut": {work.Closer, terminated, 0, 0, ctx.Failed},
	} {
		synctest.Test(t, func(t *testing.T) {
			engine := work.NewEngine()
			run, _ := engine.Admit(t.Context(), work.Work{Kind: test.kind})
			defer run.Done()
			defer time.AfterFunc(test.notice, func() { engine.Pass(work.Noticed) }).Stop()
			r := run.Await(work.Plan{Timeout: test.timeout}, func(context.Context) error {
				time.Sleep(time.Minute)
				return test.err
			})
			if r.Outcome != test.want || r.Killed() != (test.want == ctx.Cancelled) || !errors.Is(r.Err, test.err) {
				t.Errorf("%s: got %+v, want %s", name, r, test.want)
			}
		})
	}
}
