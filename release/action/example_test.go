package action_test

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"time"

	"go.uber.org/fx"

	"github.com/lastcall/lastcall/periodic"
	"github.com/lastcall/lastcall/release/action"
	"github.com/lastcall/lastcall/release/sqlite"
	"github.com/lastcall/lastcall/runtime"
	"github.com/lastcall/lastcall/shutdown"
)

// The first attempt fails halfway, and the second goes on from its checkpoint.
func Example() {
	shout := func(c context.Context, words []string) (string, error) {
		done, err := action.Checkpoint[[]string](c)
		fmt.Println("starting after", done)
		for first := len(done) == 0; len(done) < len(words) && err == nil; {
			done = append(done, strings.ToUpper(words[len(done)]))
			if err = action.Save(c, action.Progress{Done: int64(len(done))}, done); first {
				err = os.ErrDeadlineExceeded
			}
		}
		return strings.Join(done, " "), err
	}

	// With its key, each submission returns the same operation.
	type client struct {
		fx.In
		Kind     *action.Kind[[]string, string]
		Shutdown *shutdown.Coordinator
	}
	poll := func(cl client, c context.Context) error {
		op, err := cl.Kind.Submit(c, []string{"last", "call"}, action.Key("once"))
		if err == nil && op.State.Final() {
			var result string
			_, result, err = cl.Kind.Get(c, op.ID)
			fmt.Println(op.State, "in", op.Attempts, "attempts:", result)
			cl.Shutdown.Stop("done")
		}
		return err
	}

	dir, _ := os.MkdirTemp("", "example")
	defer os.RemoveAll(dir)
	env := map[string]string{"LASTCALL_SERVICE": "shop", "LASTCALL_ADDR": "127.0.0.1:0", "LASTCALL_DRAIN": "0s"}
	runtime.Run(runtime.Host{Getenv: func(name string) string { return env[name] }},
		sqlite.Store(filepath.Join(dir, "shop.db")),
		action.Func("shout", shout, action.Retry(3, time.Millisecond)),
		periodic.Task("poll", periodic.Delay(10*time.Millisecond), poll, periodic.EveryReplica()))
	// Output:
	// starting after []
	// starting after [LAST]
	// succeeded in 2 attempts: LAST CALL
}
