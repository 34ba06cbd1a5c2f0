package action

import (
	"cmp"
	"context"
	"database/sql"
	"fmt"
	"reflect"
	"strings"
	"sync"
	"time"

	"github.com/lastcall/lastcall/internal/store"
	"github.com/lastcall/lastcall/internal/valid"
	"github.com/lastcall/lastcall/internal/work"
)

// A SubmitOption changes one submission.
type SubmitOption func(*submission)

type submission struct {
	store.Submission
	tx  store.Tx
	err error // of an option
}

// Key makes a submission idempotent. While an operation of the kind has this
// key, Submit returns that one, or ErrConflict if its input was different. A key
// is one line of up to 512 bytes, and "" is none.
func Key(key string) SubmitOption {
	return func(s *submission) { s.Key = strings.TrimSpace(key) }
}

// InTx submits inside a transaction on the store's database, whatever its search
// path. The operation exists, and can start, only once that has committed. A
// transaction on another database is refused, and so is nil.
func InTx(tx *sql.Tx) SubmitOption {
	return inTx(tx, func(c context.Context, query string, args ...any) store.Row {
		return tx.QueryRowContext(c, query, args...)
	})
}

// PgxTx is a pgx.Tx, described so that this package links no driver.
type PgxTx[Row interface{ Scan(...any) error }] interface {
	QueryRow(c context.Context, query string, args ...any) Row
	Commit(context.Context) error
}

// InPgxTx is InTx for a pgx.Tx.
func InPgxTx[Row interface{ Scan(...any) error }](tx PgxTx[Row]) SubmitOption {
	return inTx(tx, func(c context.Context, query string, args ...any) store.Row { return tx.QueryRow(c, query, args...) })
}

func inTx[T any](tx T, query store.Tx) SubmitOption {
	return func(s *submission) {
		s.tx = query
		if v := reflect.ValueOf(tx); !v.IsValid() || v.Kind() == reflect.Pointer && v.IsNil() {
			s.err = fmt.Errorf("the transaction is %w: it is nil", ErrInvalid)
		}
	}
}

// Submit stores an operation, and returns once that is durable. It refuses
// input with ErrTooLarge or ErrInvalid. After an error from the store the
// operation may or may not exist: with a [Key], it is safe to submit again.
func (k *Kind[In, Out]) Submit(c context.Context, in In, opts ...SubmitOption) (Operation, error) {
	return k.submit(c, in, newSubmission(opts))
}

func newSubmission(opts []SubmitOption) submission {
	s := submission{Submission: store.Submission{ID: newID()}}
	for _, apply := range opts {
		if apply != nil {
			apply(&s)
		}
	}
	return s
}

func (k *Kind[In, Out]) submit(c context.Context, in In, s submission) (_ Operation, err error) {
	if s.Input, err = encode("input", in); err == nil && !valid.Line(s.Key, 512) {
		err = refusal{fmt.Errorf("the idempotency key is %w: want one line of at most 512 bytes", ErrInvalid)}
	}
	var row store.Operation
	// A key's first operation can be removed between the insert and the read.
	for s.Kind, err = k.kind.name, cmp.Or(s.err, err); err == nil && row.ID == ""; {
		row, err = k.kind.runner.insert(c, k.kind, s)
	}
	if err == nil && row.ID != s.ID && !sameInput[In](row.Input, s.Input) {
		err = ErrConflict
	}
	if err != nil {
		return Operation{}, fmt.Errorf("submit action %q: %w", k.kind.name, err)
	}
	return operationOf(row), nil
}

// insert returns the new operation, or else the one that has s's key.
func (r *Runner) insert(c context.Context, k *kind, s submission) (row store.Operation, err error) {
	if s.tx != nil {
		return r.replica.SubmitWithin(c, s.tx, s.Submission, func() { r.announce(false) })
	}
	// Of submissions that overlap, only the first notifies, and the next round speaks for the rest.
	notified := r.submitting.Add(1) == 1
	defer r.submitting.Add(-1)
	if place := r.reserve(k, s.Submission); place != nil {
		row, err = r.replica.SubmitClaimed(c, s.Submission, place.claim.lease.ID, place.from)
		r.confirm(place, row, err)
		notified = false
	} else {
		row, err = r.replica.Submit(c, s.Submission, notified)
	}
	if err == nil && row.ID == s.ID && State(row.State) == Pending {
		r.announce(notified)
	}
	return row, err
}

// announce has the next round look for new work, and tell the other replicas unless they were notified.
func (r *Runner) announce(notified bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.look, r.notify = true, r.notify || !notified
	work.Signal(r.wake)
}

// reserveFor bounds how long a submission that is held up keeps a place from others.
const reserveFor = 250 * time.Millisecond

// A reservation is a free place, taken for a submission on its way to the store.
// Unless something waits in the queue, that is then stored as already claimed,
// and starts after one commit instead of two.
type reservation struct {
	claim  *claim
	from   store.Time  // where the queue begins
	expiry *time.Timer // frees the place
	freed  bool
}

func (p *reservation) free() {
	if !p.freed {
		p.freed = true
		p.claim.kind.busy--
	}
}

// reserve returns nil if there is no place to be had.
func (r *Runner) reserve(k *kind, s store.Submission) *reservation {
	r.mu.Lock()
	defer r.mu.Unlock()
	lease := r.replica.Lease()
	if !r.mayRun(lease) || k.free() == 0 || k.waiting(r.replica.Now()) || k.suspects {
		return nil
	}
	cl := r.takePlace(k, lease, store.Claimed{ActionClaim: store.ActionClaim{ID: s.ID, Token: 1}, Input: s.Input})
	place := &reservation{claim: cl, from: k.from}
	place.expiry = time.AfterFunc(reserveFor, func() {
		r.mu.Lock()
		defer r.mu.Unlock()
		if !place.freed {
			place.free()
			cl.overdue, r.unanswered = true, lease
			work.Signal(r.wake)
		}
	})
	return place
}

// confirm starts a reserved claim that the store has granted, unless that took so
// long that its place has gone to another, or a check has handed it back.
func (r *Runner) confirm(place *reservation, op store.Operation, err error) {
	cl := place.claim
	granted := op.ID == cl.ID && State(op.State) == Running
	r.mu.Lock()
	defer r.mu.Unlock()
	place.expiry.Stop()
	place.free()
	if err == nil && granted && r.held[cl.ActionClaim] == cl && cl.kind.free() > 0 {
		cl.kind.busy++
		cl.overdue, cl.Due = false, op.Created
		r.begin(cl, new(sync.WaitGroup))
		return
	}
	r.forget(cl)
	if r.check = r.check || granted; err != nil { // it may be granted all the same, and a check then hands it back
		r.unanswered = cl.lease
	}
	work.Signal(r.wake)
}
