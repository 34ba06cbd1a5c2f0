package action_test

import (
	"context"
	"errors"
	"testing"

	"github.com/lastcall/lastcall/ctx"
	"github.com/lastcall/lastcall/internal/store/storetest"
	"github.com/lastcall/lastcall/release/action"
)

func TestConformance(t *testing.T) {
	t.Parallel()
	storetest.Suite{
		"an operation runs and is listed": runsAndIsListed,
		"a deploy hands back, uncounted":  deployHandsBack,
	}.Run(t)
}

func runsAndIsListed(t *testing.T, p storetest.Place) {
	r := serve(t, p, echo[string])
	id := r.submit("tea", action.Key("k"))
	op, out := r.await(id, action.Succeeded)
	if out != "tea" || op.Attempts != 1 || op.Kind != "job" || op.Ended.Before(op.Started) || op.Started.Before(op.Created) {
		t.Errorf("%q from %+v", out, op)
	}
	if s := r.summary(); s != (action.KindSummary{Kind: "job", Known: true, Succeeded: 1}) {
		t.Errorf("%+v", s)
	}
	if ops, err := r.runner.List(t.Context(), action.Filter{}); err != nil || len(ops) != 1 || ops[0] != op {
		t.Errorf("%+v, %v", ops, err)
	}
}

func deployHandsBack(t *testing.T, p storetest.Place) {
	began := make(chan bool, 1)
	resume := func(c context.Context, _ string) (int, error) {
		if at, err := action.Checkpoint[int](c); at > 0 || err != nil {
			return at, err
		}
		began <- true
		<-c.Done()
		if cause := context.Cause(c); !errors.Is(cause, ctx.ErrShutdown) {
			t.Errorf("cancelled by %v", cause)
		}
		return 0, errors.Join(c.Err(), action.Save(c, action.Progress{Done: 7}, 7))
	}
	old, watcher := serve(t, p, resume, action.Retry(0, 0)), standby(t, p, resume)
	id := watcher.submit("")
	receive(t, began)
	if report := old.Stop(); report.ExitCode != 0 {
		t.Error(report)
	}
	if op, _, err := watcher.Get(t.Context(), id); err != nil || op.State != action.Pending || op.Attempts+op.Crashes != 0 || op.Progress.Done != 7 {
		t.Fatalf("%+v, %v", op, err)
	}
	if op, out := serve(t, p, resume, action.Retry(0, 0)).await(id, action.Succeeded); out != 7 || op.Attempts != 1 {
		t.Errorf("%d from %+v", out, op)
	}
}
