package action

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/lastcall/lastcall/internal/store"
	"github.com/lastcall/lastcall/internal/valid"
)

// The errors of this package's functions, which wrap them with the details.
var (
	ErrNotFound = errors.New("there is no such operation")
	ErrConflict = errors.New("the idempotency key was used with different input")
	ErrState    = errors.New("the operation's state does not allow it")
	ErrTooLarge = errors.New("too large")
	ErrInvalid  = errors.New("not valid")
)

// ErrCancelled is the context.Cause of a run whose operation was cancelled. It
// also matches context.Canceled.
var ErrCancelled = fmt.Errorf("the operation was cancelled%.0w", context.Canceled)

// State is how far an operation has come.
type State string

// The states. The last three are final, though an operator can retry a failure.
//
//	from               to          when
//	Pending            Running     a replica claims it
//	Running            Succeeded   its function returns nil
//	Running            Pending     it is to be retried, is handed back, or its holder dies
//	Running            Failed      its error is permanent, or it has no attempt or crash left
//	Pending, Running   Cancelled   Cancel
//	Failed             Pending     Runner.Retry
const (
	Pending   State = "pending"
	Running   State = "running"
	Succeeded State = "succeeded"
	Failed    State = "failed"
	Cancelled State = "cancelled"
)

// Final reports whether an operation in this state has finished.
func (s State) Final() bool { return s == Succeeded || s == Failed || s == Cancelled }

// Progress is what a running action tells whoever waits for it. Clients see all of it.
type Progress struct {
	Done    int64  `json:"done"`
	Total   int64  `json:"total,omitempty"`   // 0 if unknown
	Message string `json:"message,omitempty"` // shortened to 2 KiB
}

// Operation is one submission of an action, as an operator sees it. Its times
// are by the store's clock.
type Operation struct {
	ID       string    `json:"id"`
	Kind     string    `json:"kind"`
	State    State     `json:"state"`
	Progress Progress  `json:"progress"`
	Attempts int       `json:"attempts"`          // a running one too, but none that was handed back
	Crashes  int       `json:"crashes"`           // how often in a row its holder died
	Error    string    `json:"error,omitempty"`   // of the last attempt that failed; not for clients
	Replica  string    `json:"replica,omitempty"` // the holder, while it is running
	Created  time.Time `json:"created"`
	Due      time.Time `json:"due,omitzero"`     // while it is pending: when it may start
	Started  time.Time `json:"started,omitzero"` // when it was last claimed
	Ended    time.Time `json:"ended,omitzero"`
}

func operationOf(row store.Operation) Operation {
	op := Operation{
		ID: row.ID, Kind: row.Kind, State: State(row.State), Progress: Progress(row.Progress), Attempts: row.Attempts, Crashes: row.Crashes,
		Error: row.Error, Replica: row.Holder, Created: row.Created.Time(), Started: row.Started.Time(), Ended: row.Ended.Time(),
	}
	switch op.State {
	case Pending:
		op.Due = row.Due.Time()
	case Running:
		op.Attempts++
	}
	return op
}

// newID has 128 random bits. They follow the time, which keeps the busy part of
// the index small.
func newID() string {
	return strconv.FormatInt(time.Now().UnixMilli(), 32) + strings.ToLower(rand.Text())
}

// cleanID undoes what copying by hand does to an id. What cannot be one becomes "".
func cleanID(id string) string {
	id = strings.ToLower(strings.TrimSpace(id))
	if len(id) > 64 || id != valid.Text(id) {
		return ""
	}
	return id
}
