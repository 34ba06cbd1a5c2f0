package work_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"math"
	"math/rand/v2"
	"strings"
	"testing"
	"time"
	"unicode/utf8"

	"github.com/lastcall/lastcall/ctx"
	"github.com/lastcall/lastcall/internal/work"
)

func TestBackoff(t *testing.T) {
	for _, tc := range []struct {
		backoff work.Backoff
		want    string
	}{
		{work.Backoff{First: time.Second, Longest: 5 * time.Second}, "[1s 2s 4s 5s 5s]"},
		{work.Backoff{First: time.Hour, Longest: time.Second}, "[1h0m0s 1h0m0s 1h0m0s 1h0m0s 1h0m0s]"},
	} {
		b := tc.backoff
		if got := fmt.Sprint([]time.Duration{b.After(1), b.After(2), b.After(3), b.After(4), b.After(math.MaxInt)}); got != tc.want {
			t.Errorf("%+v gives %s", b, got)
		}
	}
	if got := (work.Backoff{First: 3, Longest: math.MaxInt64}).After(100); got != math.MaxInt64 {
		t.Errorf("it overflows to %v", got)
	}
}

func TestASoundErrorIsPassedOnAsItIs(t *testing.T) {
	err := fmt.Errorf("sync: %w", errors.Join(io.EOF, work.Permanent(io.ErrClosedPipe)))
	if got := work.Readable(err); got != err || !work.IsPermanent(got) { //nolint:errorlint // the very same
		t.Errorf("got %#v", got)
	}
}

func TestTextKeepsBothEndsOfAnError(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	for range 500 {
		middle := strings.Repeat([]string{"x", "é", "\x00", "\xff", "🙂"}[random.IntN(5)], random.IntN(6000))
		text := work.Text(errors.New("export: " + middle + ": disk full"))
		if !strings.HasPrefix(text, "export: ") || !strings.HasSuffix(text, ": disk full") || len(text) > 2051 || !utf8.ValidString(text) || strings.Contains(text, "\x00") {
			t.Fatalf("%d bytes of %.4q give %d bytes: %q", len(middle), middle, len(text), text)
		}
	}
}

// The filter stands for the listing's own work. It would deadlock under the gate's lock.
func TestListingALongQueueLeavesTheGateOpen(t *testing.T) {
	e := work.NewEngine()
	admit := func(kind work.Kind, name string) *work.Run {
		run, err := e.Admit(t.Context(), work.Work{Kind: kind, Name: name})
		if err != nil {
			t.Fatal(err)
		}
		return run
	}
	var leaving []*work.Run
	for range 1000 {
		admit(work.Job, "staying")
		leaving = append(leaving, admit(work.Job, "leaving"), admit(work.Job, "leaving"))
	}
	listed := make(chan []work.Activity)
	go func() {
		listed <- e.Running(func(work.Kind, bool) bool {
			admit(work.Request, "new")
			for _, run := range leaving { // among them, the one where the listing goes on
				run.Recycle()
			}
			leaving = nil
			return true
		})
	}()
	select {
	case list := <-listed:
		if len(list) != 2 || list[0].Component != "job staying" || list[0].Count != 1000 || list[1].Count > 256 {
			t.Error(list)
		}
	case <-time.After(time.Minute):
		t.Fatal("a request could not be admitted")
	}
}

func TestAnObserverThatPanicsFailsTheRun(t *testing.T) {
	e := work.NewEngine()
	e.Observe(panickyObserver{}, work.Job)
	for kind, want := range map[work.Kind]ctx.Outcome{work.Job: ctx.Failed, work.Task: ctx.Succeeded} {
		run, _ := e.Admit(t.Context(), work.Work{Kind: kind})
		if r := run.Await(work.Plan{}, func(context.Context) error { return nil }); r.Outcome != want || work.IsPanic(r.Err) != (want == ctx.Failed) {
			t.Errorf("%v: %+v", kind, r)
		}
	}
}

type panickyObserver struct{}

func (panickyObserver) Observe(context.Context, ctx.Run) (context.Context, func(ctx.Outcome, error)) {
	panic("no")
}
