package action

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"

	"github.com/lastcall/lastcall/internal/store"
)

const (
	workTopic   = "action"        // something is pending
	cancelTopic = "action-cancel" // something that was running is cancelled
)

// Ledger is the operator's view of a service's operations, of every kind.
type Ledger struct {
	db      store.DB
	service string
	wake    func(topic string) // of this process, which a pooler keeps from hearing itself
}

// NewLedger is for the lastcall command. In a service, [Runner] has one.
func NewLedger(db store.DB, service string) *Ledger { return &Ledger{db, service, func(string) {}} }

// among is the SQL that follows a column which must be among a SELECT's values.
func (l *Ledger) among(sel string) string { return l.db.Dialect().Among(sel) }

// Detail is an operation with all that is stored for it.
type Detail struct {
	Operation
	Key        string          `json:"key,omitempty"`
	Input      json.RawMessage `json:"input"`
	Checkpoint json.RawMessage `json:"checkpoint,omitempty"`
	Result     json.RawMessage `json:"result,omitempty"`
}

const byID = ` FROM lastcall_actions WHERE id = $1 AND service = $2`

// Inspect returns one operation in full.
func (l *Ledger) Inspect(c context.Context, id string) (Detail, error) {
	var d Detail
	var input, checkpoint, result string
	err := l.db.Run(c, d.into(store.SQL(`SELECT `+columns+`, COALESCE(key, ''), input, checkpoint, result`+byID, cleanID(id), l.service),
		&d.Key, &input, &checkpoint, &result))
	d.Input, d.Checkpoint, d.Result = raw(input), raw(checkpoint), raw(result)
	return d, found("read", id, d.Operation, err)
}

// raw gives stored text as JSON: as a string, if it was damaged.
func raw(text string) json.RawMessage {
	b := []byte(text)
	if len(b) > 0 && !json.Valid(b) {
		b, _ = marshal(text)
	}
	return b
}

// Cancel makes an operation cancelled, at once and for good, and cancels its run
// if it has one. A second call changes nothing. For an operation that has
// succeeded or failed, it returns that and ErrState.
func (l *Ledger) Cancel(c context.Context, id string) (Operation, error) {
	return l.change(c, "cancel", id, cancelTopic, func(op Operation) bool { return op.State == Cancelled },
		store.SQL(`UPDATE lastcall_actions SET state = 'cancelled', ended = {now}, holder = NULL, lapsed = ''
			WHERE id = $1 AND service = $2 AND ended IS NULL`, cleanID(id), l.service))
}

// Retry makes a failed operation pending, with its checkpoint and all its
// attempts, or ends the backoff of a pending one. For any other, it returns that
// and ErrState.
func (l *Ledger) Retry(c context.Context, id string) (Operation, error) {
	const tally = ` WHERE service = $2 AND state = 'failed' AND kind = (SELECT kind` + byID + `)`
	key := []any{cleanID(id), l.service}
	return l.change(c, "retry", id, workTopic, func(op Operation) bool { return op.State == Pending },
		store.SQL(lockTally+tally, key...),
		store.SQL(`UPDATE lastcall_action_tallies SET tally = tally - 1`+tally+` AND upto >= (SELECT ended`+byID+` AND state = 'failed')`, key...),
		store.SQL(`UPDATE lastcall_actions SET state = 'pending', due = {now}, ended = NULL, attempts = 0, crashes = 0
			WHERE id = $1 AND service = $2 AND state = 'failed' RETURNING `+columns, key...),
		store.SQL(`UPDATE lastcall_actions SET due = {now} WHERE id = $1 AND service = $2 AND state = 'pending' AND due > {now} RETURNING `+columns, key...))
}

// change runs the statements, and returns the operation as one of them returned
// it, or else as it is afterwards.
func (l *Ledger) change(c context.Context, verb, id, topic string, changed func(Operation) bool, stmts ...store.Stmt) (op Operation, err error) {
	for i := range stmts {
		stmts[i] = op.into(stmts[i])
	}
	var after Operation
	err = l.db.Run(c, append(stmts, after.into(store.SQL(`SELECT `+columns+byID, cleanID(id), l.service)), store.Notify(l.service, topic))...)
	op = cmp.Or(op, after)
	l.wake(topic)
	if err == nil && op.ID != "" && !changed(op) {
		err = fmt.Errorf("%w: %s", ErrState, op.State)
	}
	return op, found(verb, id, op, err)
}

// found is the error of doing something to one operation.
func found(verb, id string, op Operation, err error) error {
	if err == nil && op.ID == "" {
		err = ErrNotFound
	}
	if err != nil {
		return fmt.Errorf("%s operation %.64q: %w", verb, id, err)
	}
	return nil
}

func (k *kind) get(c context.Context, id string) (op Operation, result string, err error) {
	err = k.db.Run(c, op.into(store.SQL(`SELECT `+columns+`, result`+byID, cleanID(id), k.service), &result))
	if op.Kind != k.name {
		op, result = Operation{}, ""
	}
	return op, result, found("read", id, op, err)
}

func (k *kind) cancel(c context.Context, id string) (Operation, error) {
	if op, _, err := k.get(c, id); err != nil {
		return op, err
	}
	return k.Cancel(c, id)
}
