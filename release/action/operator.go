package action

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/lastcall/lastcall/internal/store"
	"github.com/lastcall/lastcall/internal/valid"
	"github.com/lastcall/lastcall/internal/wiring"
	"github.com/lastcall/lastcall/internal/work"
)

// KindSummary counts the stored operations of a kind.
type KindSummary struct {
	Kind          string    `json:"kind"`
	Known         bool      `json:"known"` // to a live replica of the active release; if not, they wait
	Pending       int64     `json:"pending"`
	Running       int64     `json:"running"`
	Succeeded     int64     `json:"succeeded"`
	Failed        int64     `json:"failed"`
	Cancelled     int64     `json:"cancelled"`
	OldestPending time.Time `json:"oldest_pending,omitzero"` // when it was submitted
}

// Summary returns, by name, every kind that a replica has or that has
// operations. Its cost does not grow with the number of finished ones.
func (r *Runner) Summary(c context.Context) ([]KindSummary, error) {
	all := []KindSummary{}
	if err := wiring.Of(r).Summary(c, func(s store.KindSummary) { all = append(all, KindSummary(s)) }); err != nil {
		return nil, fmt.Errorf("count the operations: %w", err)
	}
	slices.SortFunc(all, func(a, b KindSummary) int { return cmp.Compare(a.Kind, b.Kind) })
	return all, nil
}

// Filter chooses operations for List. The zero Filter is the latest 50 of all.
type Filter struct {
	Kind  string
	State State
	Limit int // at most 10,000
}

// List returns the running operations, and then the others, each with the
// latest change of state first.
func (r *Runner) List(c context.Context, f Filter) ([]Operation, error) {
	f.State, f.Limit = State(strings.ToLower(strings.TrimSpace(string(f.State)))), cmp.Or(f.Limit, 50)
	switch {
	case f.State != "" && f.State != Pending && f.State != Running && !f.State.Final():
		return nil, fmt.Errorf("the state %q is %w: want pending, running, succeeded, failed or cancelled", f.State, ErrInvalid)
	case f.Limit < 0 || f.Limit > 10_000:
		return nil, fmt.Errorf("the limit %d is %w: want 1 to 10000", f.Limit, ErrInvalid)
	}
	rows, err := wiring.Of(r).Latest(c, valid.Text(strings.TrimSpace(f.Kind)), string(f.State), f.Limit)
	if err != nil {
		return nil, fmt.Errorf("list the operations: %w", err)
	}
	ops := []Operation{}
	for _, row := range rows {
		ops = append(ops, operationOf(row))
	}
	slices.SortFunc(ops, func(a, b Operation) int { return cmp.Or(cmp.Compare(b.rank(), a.rank()), cmp.Compare(b.ID, a.ID)) })
	return ops[:min(len(ops), f.Limit)], nil
}

func (op *Operation) rank() store.Time {
	if op.State == Running {
		return 1<<62 + store.At(op.Started)
	}
	return max(store.At(op.Due), store.At(op.Ended))
}

// Detail is an operation with all that is stored for it.
type Detail struct {
	Operation
	Key        string          `json:"key,omitempty"`
	Input      json.RawMessage `json:"input"`
	Checkpoint json.RawMessage `json:"checkpoint,omitempty"`
	Result     json.RawMessage `json:"result,omitempty"`
}

// Inspect returns one operation in full.
func (r *Runner) Inspect(c context.Context, id string) (Detail, error) {
	row, err := wiring.Of(r).Inspect(c, cleanID(id))
	op, err := found("read", id, row, err)
	return Detail{op, row.Key, raw(row.Input), raw(row.Checkpoint), raw(row.Result)}, err
}

// Cancel makes an operation cancelled, at once and for good, and cancels its run
// if it has one. A second call changes nothing. For an operation that has
// succeeded or failed, it returns that and ErrState.
func (r *Runner) Cancel(c context.Context, id string) (Operation, error) {
	row, err := wiring.Of(r).Cancel(c, cleanID(id))
	return found("cancel", id, row, r.changed(row, err, Cancelled, &r.checkWanted))
}

// Retry makes a failed operation pending, with its checkpoint and all its
// attempts, or ends the backoff of a pending one. For any other, it returns that
// and ErrState.
func (r *Runner) Retry(c context.Context, id string) (Operation, error) {
	row, err := wiring.Of(r).Retry(c, cleanID(id))
	return found("retry", id, row, r.changed(row, err, Pending, &r.lookWanted))
}

// changed returns the error of a change that was to leave a row in a state. It
// also tells this process, which behind a pooler does not hear the store's notice.
func (r *Runner) changed(row store.Operation, err error, want State, wanted *atomic.Bool) error {
	wanted.Store(true)
	work.Signal(r.wake)
	if err == nil && row.ID != "" && State(row.State) != want {
		return fmt.Errorf("%w: %s", ErrState, row.State)
	}
	return err
}

// found is the result of doing something to one operation.
func found(verb, id string, row store.Operation, err error) (Operation, error) {
	if err == nil && row.ID == "" {
		err = ErrNotFound
	}
	if err != nil {
		err = fmt.Errorf("%s operation %.64q: %w", verb, id, err)
	}
	return operationOf(row), err
}

func (k *kind) get(c context.Context, id string) (op Operation, result string, err error) {
	row, err := wiring.Of(k.runner).Get(c, cleanID(id))
	if row.Kind != k.name {
		row = store.Operation{}
	}
	op, err = found("read", id, row, err)
	return op, row.Result, err
}
