package action

import (
	"context"
	"fmt"
	"time"

	"github.com/lastcall/lastcall/internal/scope"
	"github.com/lastcall/lastcall/internal/store"
	"github.com/lastcall/lastcall/internal/work"
)

// lastWrite is how long a save outlasts its context, so that a shutdown does not cost the last checkpoint.
const lastWrite = 2 * time.Second

type claimKey struct{}

// ID returns the id of the operation that c is running, or "". It is the same
// in every attempt, so it makes a good idempotency key for calls to others.
func ID(c context.Context) string {
	if cl, ok := c.Value(claimKey{}).(*claim); ok {
		return cl.ID
	}
	return ""
}

// Checkpoint returns what was last saved before this attempt began, or the zero
// T. Its error, for a checkpoint that is no T, is [Permanent].
func Checkpoint[T any](c context.Context) (T, error) {
	cl, ok := c.Value(claimKey{}).(*claim)
	if !ok || cl.Checkpoint == "" {
		return *new(T), nil
	}
	v, err := decode[T]("checkpoint", cl.Checkpoint)
	return v, Permanent(err)
}

// Save stores the progress, and a checkpoint for whoever runs the operation
// next. It returns once they are durable, and waits out a failing store for as
// long as c lasts. Called after c was cancelled, it still tries once, so an
// action can save as it stops.
//
// Return its error: either the run is over, or the checkpoint cannot be stored.
// It also fails in a task or other work that is no action. On a plain context, as
// in a unit test, it only checks the checkpoint.
func Save[T any](c context.Context, p Progress, checkpoint T) error {
	text, err := encode("checkpoint", checkpoint)
	if err != nil {
		return Permanent(err)
	}
	return save(c, p, text)
}

// Report is Save for the progress alone. It leaves the checkpoint as it is.
func Report(c context.Context, p Progress) error { return save(c, p, "") }

func save(c context.Context, p Progress, checkpoint string) error {
	cl, ok := c.Value(claimKey{}).(*claim)
	if !ok {
		if kind, _ := c.Value(scope.KindKey).(string); kind != "" && kind != work.Action.String() {
			return Permanent(fmt.Errorf("save the progress: a %s has none, and only an action does: register the work with action.Register, and submit it", kind))
		}
		return nil
	}
	writing, cancel := context.WithCancel(cl.lease.Context())
	defer cancel()
	defer context.AfterFunc(c, func() { work.Sleep(writing, lastWrite, nil); cancel() })()

	cl.saving.Lock()
	defer cl.saving.Unlock()
	cl.saves++
	for {
		held, live, err := cl.kind.runner.replica.Save(writing, cl.ActionClaim, cl.lease.ID, cl.saves, store.Progress(p), checkpoint)
		switch {
		case err == nil && held && live:
			if checkpoint != "" && checkpoint != cl.Checkpoint {
				cl.hold.Progressed()
			}
			return nil
		case err == nil || !cl.lease.Valid():
			return fmt.Errorf("save the progress: %w", cl.revoke(live && err == nil))
		case !work.Sleep(c, store.RetryEvery, nil):
			return fmt.Errorf("save the progress: %w, and the store fails: %w", context.Cause(c), err)
		}
	}
}
