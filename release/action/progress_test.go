package action_test

import (
	"context"
	"path/filepath"
	"strconv"
	"sync"
	"testing"
	"time"

	"go.uber.org/fx"

	"github.com/lastcall/lastcall/internal/testing/storetest"
	"github.com/lastcall/lastcall/release/action"
	"github.com/lastcall/lastcall/runtime/runtimetest"
	"github.com/lastcall/lastcall/shutdown"
)

func reportsBesideSaves(t *testing.T, p storetest.Place) {
	running := make(chan context.Context, 1)
	r := serve(t, p, func(c context.Context, _ string) (string, error) {
		running <- c
		<-c.Done()
		return "", c.Err()
	})
	id := r.submit("")
	c := receive(t, running)
	for page := range 30 {
		var reporters sync.WaitGroup
		for range 3 {
			reporters.Go(func() {
				if err := action.Report(c, action.Progress{}); err != nil {
					t.Error(err)
				}
			})
		}
		err := action.Save(c, action.Progress{}, page)
		reporters.Wait()
		must(t, err)
		if d, err := r.runner.Inspect(c, id); err != nil || string(d.Checkpoint) != strconv.Itoa(page) {
			t.Fatalf("saved %d, and the store has %q: %v", page, d.Checkpoint, err)
		}
	}
}

func TestTheEndOfARunThatACloserFreesIsRecorded(t *testing.T) {
	p := storetest.Place{Address: filepath.Join(storetest.InMemory(t), "store.db")}
	began, closed := make(chan struct{}), make(chan struct{})
	r := start(t, p, runtimetest.Env{"LASTCALL_BUDGET": "10ms", "LASTCALL_CLOSE_GRACE": "4s"}, func(context.Context, int) (int, error) {
		close(began)
		<-closed
		return 0, nil
	}, nil, fx.Invoke(func(sd *shutdown.Coordinator, k *action.Kind[int, int]) {
		sd.CloseLast("pool", func(c context.Context) error {
			for close(closed); c.Err() == nil; time.Sleep(time.Millisecond) {
				if op, _ := k.Submit(c, 1, action.Key("only")); op.State == action.Succeeded {
					return nil
				}
			}
			return c.Err()
		})
	}))
	r.submit(1, action.Key("only"))
	receive(t, began)
	if report := r.Stop(); len(report.Unfinished) != 1 || report.Unfinished[0].Component != "action job" {
		t.Error(report)
	}
}
