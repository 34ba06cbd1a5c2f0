package action

import (
	"context"
	"fmt"
	"time"

	"github.com/lastcall/lastcall/internal/store"
)

const (
	lastWrite = 2 * time.Second
	whileHeld = ` WHERE id = $1 AND token = $2 AND state = 'running'`
)

type claimOf struct{}

// ID returns the id of the operation that c is running, or "". It is the same
// in every attempt, so it makes a good idempotency key for calls to others.
func ID(c context.Context) string {
	if cl, ok := c.Value(claimOf{}).(*claim); ok {
		return cl.id
	}
	return ""
}

// Checkpoint returns what was last saved before this attempt began, or the zero
// T. Its error, for a checkpoint that is no T, is [Permanent].
func Checkpoint[T any](c context.Context) (T, error) {
	cl, ok := c.Value(claimOf{}).(*claim)
	if !ok || cl.checkpoint == "" {
		return *new(T), nil
	}
	v, err := decode[T]("checkpoint", cl.checkpoint)
	return v, Permanent(err)
}

// Save stores the progress, and a checkpoint for whoever runs the operation
// next. It returns once they are durable, and waits out a failing store for as
// long as c lasts. Called after c was cancelled, it still tries once, so an
// action can save as it stops.
//
// Return its error: either the run is over, or the checkpoint cannot be stored.
// Outside an action, as in a unit test, it only checks the checkpoint.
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
	cl, ok := c.Value(claimOf{}).(*claim)
	if !ok {
		return nil
	}
	// A write outlasts c by a little, so that a shutdown does not cost the last checkpoint.
	writing, cancel := context.WithCancel(cl.lease.Context())
	defer cancel()
	defer context.AfterFunc(c, func() { store.Sleep(writing, lastWrite, nil); cancel() })()

	cl.saving.Lock()
	defer cl.saving.Unlock()
	cl.saves++
	var held, live bool
	stmts := []store.Stmt{
		// A write that was given up on may yet arrive, and must not undo a later one.
		store.SQL(`UPDATE lastcall_actions SET saves = $4, done = $5, total = $6, message = $7, checkpoint = COALESCE(NULLIF($8, ''), checkpoint)`+
			whileHeld+` AND saves < $4 AND `+store.Live("$3"),
			cl.id, cl.token, cl.lease.ID, cl.saves, p.Done, p.Total, store.Text(p.Message), checkpoint),
		store.SQL(`SELECT EXISTS (SELECT 1 FROM lastcall_actions`+whileHeld+`), `+store.Live("$3"), cl.id, cl.token, cl.lease.ID).Into(&held, &live),
	}
	for {
		err := cl.kind.replica.Call(writing, stmts...)
		switch {
		case err == nil && held && live:
			if checkpoint != "" && checkpoint != cl.checkpoint {
				cl.hold.Progressed()
			}
			return nil
		case err == nil || !cl.lease.Valid():
			return fmt.Errorf("save the progress: %w", cl.revoke(live && err == nil))
		case !store.Sleep(c, store.RetryEvery, nil):
			return fmt.Errorf("save the progress: %w, and the store fails: %w", context.Cause(c), err)
		}
	}
}
