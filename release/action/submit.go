package action

import (
	"context"
	"database/sql"
	"fmt"
	"strings"

	"github.com/lastcall/lastcall/internal/store"
	"github.com/lastcall/lastcall/internal/valid"
)

// A SubmitOption changes one submission.
type SubmitOption func(*submission)

type submission struct {
	id, input, key string
	tx             store.Tx
}

// Key makes a submission idempotent. While an operation of the kind has this
// key, Submit returns that one, or ErrConflict if its input was different. A key
// is one line of up to 512 bytes, and "" is none.
func Key(key string) SubmitOption {
	return func(s *submission) { s.key = strings.TrimSpace(key) }
}

// InTx submits inside a transaction on the store's database, whatever its search
// path. The operation exists, and can start, only once that has committed. A
// transaction on another database is refused.
func InTx(tx *sql.Tx) SubmitOption {
	return func(s *submission) {
		s.tx = func(c context.Context, query string, args ...any) store.Row {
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
		s.tx = func(c context.Context, query string, args ...any) store.Row { return tx.QueryRow(c, query, args...) }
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
	insertSQL = `lastcall_actions (id, service, kind, key, input, created, due, state, holder, token, started)
		SELECT $3, $1, $2, NULLIF($4, ''), $5, {now}, {now}, `
	pendingSQL  = insertSQL + `'pending', NULL, 0, 0`
	insertedSQL = ` ON CONFLICT DO NOTHING RETURNING ` + columns
	byKeySQL    = `lastcall_actions WHERE service = $1 AND kind = $2 AND key = $3`
)

// submit returns the new operation, or else the one that has s's key, with its input.
func (k *kind) submit(c context.Context, s submission) (op Operation, input string, err error) {
	if s.tx != nil {
		return k.submitWithin(c, s)
	}
	insert := op.into(store.SQL(`INSERT INTO `+pendingSQL+` WHERE TRUE`+insertedSQL, k.service, k.name, s.id, s.key, s.input))
	var stmts []store.Stmt

	// Of submissions that overlap, only the first notifies, and the loop speaks for the rest.
	told := k.submitting.Add(1) == 1
	defer k.submitting.Add(-1)
	place := k.reserve(s)
	if place != nil {
		told = false
		insert.SQL = `INSERT INTO ` + insertSQL + `CASE WHEN may THEN 'running' ELSE 'pending' END, CASE WHEN may THEN $6 END,
			CASE WHEN may THEN 1 ELSE 0 END, CASE WHEN may THEN {now} ELSE 0 END
			FROM (SELECT ` + k.replica.MayClaim("$6") + ` AND NOT EXISTS (SELECT 1` + queueSQL + ` AND due >= $7 AND due <= {now}) AS may
				LIMIT 1) AS m WHERE TRUE` + insertedSQL
		insert.Args = append(insert.Args, place.claim.lease.ID, place.from)
	} else if told {
		stmts = append(stmts, store.Notify(k.service, workTopic))
	}
	var first Operation
	if s.key != "" {
		stmts = append(stmts, first.into(store.SQL(`SELECT `+columns+`, input FROM `+byKeySQL+` AND id <> $4`, k.service, k.name, s.key, s.id), &input))
	}
	err = k.db.Run(c, append(stmts, insert)...)
	if place != nil {
		k.confirm(place, op, err)
	}
	if err != nil || op.ID == "" {
		return first, input, err
	}
	if op.State == Pending {
		k.announce(told)
	}
	return op, s.input, nil
}

// submitWithin is submit in the author's transaction.
func (k *kind) submitWithin(c context.Context, s submission) (op Operation, input string, err error) {
	const insert, inserted = `INSERT INTO {schema}` + pendingSQL + ` WHERE {same database}`, ` RETURNING created, {transaction}`
	sql := insert + inserted
	if s.key != "" { // looking for a conflict makes an insert a tenth slower
		sql = insert + ` ON CONFLICT DO NOTHING` + inserted
	}
	var created store.Time
	err = k.db.Within(c, s.tx, store.SQL(sql, k.service, k.name, s.id, s.key, s.input).Into((*int64)(&created)), func() { k.announce(false) })
	if err != nil || created != 0 {
		return Operation{ID: s.id, Kind: k.name, State: Pending, Created: created.Time(), Due: created.Time()}, s.input, err
	}
	err = k.db.Within(c, s.tx, op.into(store.SQL(`SELECT `+columns+`, input, {transaction} FROM {schema}`+byKeySQL+` AND {same database}`,
		k.service, k.name, s.key), &input), nil)
	return op, input, err
}

// announce has the loop look for new work and, unless they were told, tell the other replicas.
func (r *Runner) announce(told bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.look, r.mustNotify = true, r.mustNotify || !told
	r.nudge()
}
