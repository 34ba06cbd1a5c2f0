package store

import (
	"cmp"
	"context"

	"github.com/lastcall/lastcall/internal/valid"
)

// Submission is an operation that is to be stored. Key may be "".
type Submission struct{ ID, Kind, Key, Input string }

const (
	insertSQL = `lastcall_actions (id, service, kind, key, input, created, due, state, holder, token, started)
		SELECT $3, $1, $2, NULLIF($4, ''), $5, {now}, {now}, `
	pendingSQL  = insertSQL + `'pending', NULL, 0, 0`
	insertedSQL = ` WHERE TRUE ON CONFLICT DO NOTHING RETURNING ` + operationColumns
	byKey       = `lastcall_actions WHERE service = $1 AND kind = $2 AND key = $3`
)

// Submit stores an operation as pending and returns it or, with its Input, the
// one that has the key. If that has just been removed it returns none.
func (r *Replica) Submit(c context.Context, s Submission, notify bool) (Operation, error) {
	return r.submit(c, s, notify, `INSERT INTO `+pendingSQL+insertedSQL)
}

// SubmitClaimed is Submit that stores the operation as running under a lease,
// with the token 1, unless another is due in its kind's queue from a time on.
func (r *Replica) SubmitClaimed(c context.Context, s Submission, lease string, from Time) (Operation, error) {
	return r.submit(c, s, false, `INSERT INTO `+insertSQL+`CASE WHEN may THEN 'running' ELSE 'pending' END, CASE WHEN may THEN $6 END,
		CASE WHEN may THEN 1 ELSE 0 END, CASE WHEN may THEN {now} ELSE 0 END
		FROM (SELECT `+r.MayClaim("$6")+` AND NOT EXISTS (SELECT 1`+queued+` AND due >= $7 AND due <= {now}) AS may LIMIT 1) AS m`+insertedSQL, lease, from)
}

func (r *Replica) submit(c context.Context, s Submission, notify bool, insert string, more ...any) (Operation, error) {
	var inserted, first Operation
	stmts := []Stmt{inserted.from(SQL(insert, append([]any{r.Service, s.Kind, s.ID, s.Key, s.Input}, more...)...))}
	if notify {
		stmts = append(stmts, Notify(r.Service, PendingTopic))
	}
	if s.Key != "" {
		stmts = append(stmts, first.from(SQL(`SELECT `+operationColumns+`, input FROM `+byKey+` AND id <> $4`, r.Service, s.Kind, s.Key, s.ID), &first.Input))
	}
	err := r.DB.Run(c, stmts...)
	return cmp.Or(inserted, first), err
}

// SubmitWithin is Submit in the author's transaction. If it has stored the
// operation, it calls ended once that transaction is over.
func (r *Replica) SubmitWithin(c context.Context, tx Tx, s Submission, ended func()) (op Operation, err error) {
	const insert, inserted = `INSERT INTO {schema}` + pendingSQL + ` WHERE {same database}`, ` RETURNING created, {transaction}`
	sql := insert + inserted
	if s.Key != "" { // looking for a conflict makes an insert a tenth slower
		sql = insert + ` ON CONFLICT DO NOTHING` + inserted
	}
	var created Time
	if err = r.DB.Within(c, tx, SQL(sql, r.Service, s.Kind, s.ID, s.Key, s.Input), []any{(*int64)(&created)}, ended); err != nil || created != 0 {
		return Operation{ID: s.ID, Kind: s.Kind, State: "pending", Created: created, Due: created}, err
	}
	err = r.DB.Within(c, tx, SQL(`SELECT `+operationColumns+`, input, {transaction} FROM {schema}`+byKey+` AND {same database}`,
		r.Service, s.Kind, s.Key), op.fields(&op.Input), nil)
	return op, err
}

const whileHeld = ` WHERE id = $1 AND token = $2 AND state = 'running'`

// Save stores a claim's progress and, unless it is "", its checkpoint. It has
// done so if the claim is held and the lease live. Saves are numbered from 1,
// since one that was given up on may yet arrive, and must not undo a later one.
func (r *Replica) Save(c context.Context, claim ActionClaim, lease string, number int64, p Progress, checkpoint string) (held, live bool, err error) {
	err = r.Call(c,
		SQL(`UPDATE lastcall_actions SET saves = $4, done = $5, total = $6, message = $7, checkpoint = COALESCE(NULLIF($8, ''), checkpoint)`+
			whileHeld+` AND saves < $4 AND `+Live("$3"), claim.ID, claim.Token, lease, number, p.Done, p.Total, valid.Text(p.Message), checkpoint),
		SQL(`SELECT EXISTS (SELECT 1 FROM lastcall_actions`+whileHeld+`), `+Live("$3"), claim.ID, claim.Token, lease).Into(&held, &live))
	return held, live, err
}
