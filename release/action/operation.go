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

// The states. The last three are final.
const (
	Pending   State = "pending"
	Running   State = "running"
	Succeeded State = "succeeded"
	Failed    State = "failed"
	Cancelled State = "cancelled"
)

var states = []State{Pending, Running, Succeeded, Failed, Cancelled}

// Final reports whether an operation in this state has finished.
func (s State) Final() bool { return s == Succeeded || s == Failed || s == Cancelled }

// Progress is what a running action tells whoever waits for it. Clients see all of it.
type Progress struct {
	Done    int64  `json:"done"`
	Total   int64  `json:"total,omitempty"`   // 0 if unknown
	Message string `json:"message,omitempty"` // cut to 2 KiB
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

const columns = `id, kind, state, done, total, message, attempts, crashes, error, COALESCE(holder, ''),
	created, due, started, COALESCE(ended, 0)`

// scan reads a row that has the columns, and then more.
func (op *Operation) scan(row store.Row, more ...any) error {
	var created, due, started, ended store.Time
	err := row.Scan(append([]any{&op.ID, &op.Kind, &op.State, &op.Progress.Done, &op.Progress.Total, &op.Progress.Message,
		&op.Attempts, &op.Crashes, &op.Error, &op.Replica, &created, &due, &started, &ended}, more...)...)
	op.Created, op.Started, op.Ended = created.Time(), started.Time(), ended.Time()
	switch op.State {
	case Pending:
		op.Due = due.Time()
	case Running:
		op.Attempts++
	}
	return err
}

// into returns s with its row, if it has one, scanned into op and more.
func (op *Operation) into(s store.Stmt, more ...any) store.Stmt {
	return s.Each(func(row store.Row) error { return op.scan(row, more...) })
}

// newID has 128 random bits. They follow the time, which keeps the busy part of
// the index small.
func newID() string {
	return strconv.FormatInt(time.Now().UnixMilli(), 32) + strings.ToLower(rand.Text())
}

// cleanID undoes what copying by hand does to an id. What cannot be one becomes "".
func cleanID(id string) string {
	id = strings.ToLower(strings.TrimSpace(id))
	if len(id) > 64 || id != store.Text(id) {
		return ""
	}
	return id
}
