package action

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"strings"
	"sync"

	"github.com/lastcall/lastcall/internal/store"
	"github.com/lastcall/lastcall/internal/valid"
)

// A SubmitOption changes one submission.
type SubmitOption func(*submission)

type submission struct {
	id, input, key string
	tx             func(c context.Context, query string, args []any) store.Row
}

// Key makes a submission idempotent. While an operation of the kind has this
// key, Submit returns that one, or ErrConflict if its input was different. A key
// is one line of up to 512 bytes, and "" is none.
func Key(key string) SubmitOption {
	return func(s *submission) { s.key = strings.TrimSpace(key) }
}

// InTx submits inside a transaction on the store's database. The operation
// exists, and can start, only once that has committed.
func InTx(tx *sql.Tx) SubmitOption {
	return func(s *submission) {
		s.tx = func(c context.Context, query string, args []any) store.Row {
			return tx.QueryRowContext(c, query, args...)
		}
	}
}

// PgxTx is a pgx.Tx, described so that this package links no driver.
type PgxTx[Row interface{ Scan(...any) error }] interface {
	QueryRow(c context.Context, query string, args ...any) Row
	Commit(context.Context) error
}

// InPgxTx is InTx for a pgx.Tx.
func InPgxTx[Row interface{ Scan(...any) error }](tx PgxTx[Row]) SubmitOption {
	return func(s *submission) {
		s.tx = func(c context.Context, query string, args []any) store.Row { return tx.QueryRow(c, query, args...) }
	}
}

// Submit stores an operation, and returns once that is durable. It refuses
// input with ErrTooLarge or ErrInvalid. After an error from the store the
// operation may or may not exist: with a [Key], it is safe to submit again.
func (k *Kind[In, Out]) Submit(c context.Context, in In, opts ...SubmitOption) (Operation, error) {
	return k.store(c, in, newSubmission(opts))
}

func newSubmission(opts []SubmitOption) submission {
	s := submission{id: newID()}
	for _, apply := range opts {
		if apply != nil {
			apply(&s)
		}
	}
	return s
}

func (k *Kind[In, Out]) store(c context.Context, in In, s submission) (op Operation, err error) {
	if s.input, err = encode("input", in); err == nil && !valid.Line(s.key, 512) {
		err = refusal{fmt.Errorf("the idempotency key is %w: want one line of at most 512 bytes", ErrInvalid)}
	}
	// A key's first operation can be removed between the insert and the read.
	for err == nil && op.ID == "" {
		var first string
		op, first, err = k.kind.submit(c, s)
		if err == nil && op.ID != "" && s.key != "" && !sameInput[In](first, s.input) {
			err = ErrConflict
		}
	}
	if err != nil {
		return Operation{}, fmt.Errorf("submit action %q: %w", k.kind.name, err)
	}
	return op, nil
}

const (
	insertSQL = `INSERT INTO lastcall_actions (id, service, kind, key, input, created, due, state, holder, token, started)
		SELECT $1, $2, $3, NULLIF($4, ''), $5, {now}, {now}, `
	insertedSQL = ` WHERE TRUE ON CONFLICT DO NOTHING RETURNING ` + columns
	pendingSQL  = insertSQL + `'pending', NULL, 0, 0` + insertedSQL
	byKeySQL    = `SELECT ` + columns + `, input FROM lastcall_actions WHERE service = $1 AND kind = $2 AND key = $3`
)

// submit returns the operation that has s's key, with its input, or else the new one.
func (k *kind) submit(c context.Context, s submission) (op Operation, input string, err error) {
	stmts := []store.Stmt{op.into(store.SQL(pendingSQL, s.id, k.service, k.name, s.key, s.input))}
	if s.key != "" {
		stmts = append(stmts, op.into(store.SQL(byKeySQL, k.service, k.name, s.key), &input))
	}
	notify := store.Notify(k.service, workTopic)
	if s.tx != nil {
		err = k.within(c, s, append(stmts, notify))
		return op, input, err
	}

	// PostgreSQL commits transactions that notify one at a time. So of
	// submissions that overlap, only the first does, and the loop speaks for the rest.
	told := k.submitting.Add(1) == 1
	defer k.submitting.Add(-1)
	if cl := k.reserve(s); cl != nil {
		told = false
		stmts[0].SQL = insertSQL + `CASE WHEN may THEN 'running' ELSE 'pending' END, CASE WHEN may THEN $6 END,
			CASE WHEN may THEN 1 ELSE 0 END, CASE WHEN may THEN {now} ELSE 0 END
			FROM (SELECT ` + k.replica.MayClaim("$6") + ` AS may) AS m` + insertedSQL
		stmts[0].Args = append(stmts[0].Args, cl.lease.ID)
		defer func() { k.confirm(cl, op, err) }()
	} else if told {
		stmts = append(stmts, notify)
	}
	if s.key == "" {
		err = k.db.Run(c, stmts...)
	} else {
		err = k.transact(c, stmts...)
	}
	if err == nil && op.State == Pending {
		k.announce(told)
	}
	return op, input, err
}

// within runs statements, of at most one row each, in the author's transaction.
func (k *kind) within(c context.Context, s submission, stmts []store.Stmt) error {
	for _, stmt := range stmts {
		query, args := k.db.Dialect().Bind(stmt)
		if stmt.Row == nil {
			stmt = stmt.Into(new(any))
		}
		if err := stmt.Row(s.tx(c, query, args)); err != nil && !errors.Is(err, sql.ErrNoRows) {
			return err
		}
	}
	return nil
}

// reserve takes a free place for s, if nothing waits ahead of it. Then it is
// stored as already claimed, and starts after one commit instead of two.
func (k *kind) reserve(s submission) *claim {
	k.mu.Lock()
	defer k.mu.Unlock()
	lease := k.replica.Lease()
	if !k.mayRun(lease) || k.free() == 0 || k.waiting(k.replica.Now()) || k.suspects {
		return nil
	}
	cl := &claim{kind: k, lease: lease, claimKey: claimKey{s.id, 1}, input: s.input}
	k.busy++
	k.held[cl.claimKey] = cl
	return cl
}

// confirm starts a reserved claim if the store has granted it.
func (k *kind) confirm(cl *claim, op Operation, err error) {
	k.mu.Lock()
	defer k.mu.Unlock()
	if err == nil && op.ID == cl.id && op.State == Running {
		cl.due = store.At(op.Created)
		k.begin(cl, new(sync.WaitGroup))
		return
	}
	k.busy--
	delete(k.held, cl.claimKey)
	if err != nil {
		k.doubted = cl.lease
	}
	k.nudge()
}

// announce has the loop look for new work and, unless they were told, tell the other replicas.
func (r *Runner) announce(told bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.look, r.tell = true, r.tell || !told
	r.nudge()
}
