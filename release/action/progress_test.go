package action_test

import (
	"context"
	"strconv"
	"sync"
	"testing"

	"github.com/lastcall/lastcall/internal/testing/storetest"
	"github.com/lastcall/lastcall/release/action"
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
