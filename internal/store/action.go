package store

import (
	"cmp"
	"context"
	"time"
)

// The topics of actions.
const (
	PendingTopic   = "action"        // an operation is pending
	CancelledTopic = "action-cancel" // one that was running is cancelled
)

// Operations is a service's operations, as operators and clients read and change them.
type Operations struct {
	DB      DB
	Service string
}

// Operation is a row of lastcall_actions. Its ID is "" where there is none.
type Operation struct {
	ID, Kind, State              string
	Progress                     Progress
	Attempts, Crashes            int
	Error, Holder                string
	Created, Due, Started, Ended Time

	Key, Input, Checkpoint, Result string // only where a call says so
}

// Progress is how far an operation has come.
type Progress struct {
	Done, Total int64
	Message     string
}

const (
	operationColumns = `id, kind, state, done, total, message, attempts, crashes, error, COALESCE(holder, ''),
		created, due, started, COALESCE(ended, 0)`
	byID = ` FROM lastcall_actions WHERE id = $1 AND service = $2`
)

// fields are where a row is scanned that has the operationColumns, and then more.
func (op *Operation) fields(more ...any) []any {
	return append([]any{&op.ID, &op.Kind, &op.State, &op.Progress.Done, &op.Progress.Total, &op.Progress.Message,
		&op.Attempts, &op.Crashes, &op.Error, &op.Holder, &op.Created, &op.Due, &op.Started, &op.Ended}, more...)
}

// from returns s with its row, if it has one, scanned into op and more.
func (op *Operation) from(s Stmt, more ...any) Stmt { return s.Into(op.fields(more...)...) }

// Get returns an operation with its Result.
func (o Operations) Get(c context.Context, id string) (op Operation, err error) {
	err = o.DB.Run(c, op.from(SQL(`SELECT `+operationColumns+`, result`+byID, id, o.Service), &op.Result))
	return op, err
}

// Inspect returns an operation in full.
func (o Operations) Inspect(c context.Context, id string) (op Operation, err error) {
	err = o.DB.Run(c, op.from(SQL(`SELECT `+operationColumns+`, COALESCE(key, ''), input, checkpoint, result`+byID, id, o.Service),
		&op.Key, &op.Input, &op.Checkpoint, &op.Result))
	return op, err
}

// Cancel cancels an operation unless it has ended, and returns it.
func (o Operations) Cancel(c context.Context, id string) (Operation, error) {
	return o.change(c, id, CancelledTopic, `UPDATE lastcall_actions SET state = 'cancelled', ended = {now}, holder = NULL, lapsed = ''
		WHERE id = $1 AND service = $2 AND ended IS NULL`)
}

// Retry makes a failed operation pending with all its attempts, or ends the
// backoff of a pending one, and returns it.
func (o Operations) Retry(c context.Context, id string) (Operation, error) {
	const tally = ` WHERE service = $2 AND state = 'failed' AND kind = (SELECT kind` + byID + `)`
	return o.change(c, id, PendingTopic,
		lockTally+tally,
		`UPDATE lastcall_action_tallies SET tally = tally - 1`+tally+` AND upto >= (SELECT ended`+byID+` AND state = 'failed')`,
		`UPDATE lastcall_actions SET state = 'pending', due = {now}, ended = NULL, attempts = 0, crashes = 0
			WHERE id = $1 AND service = $2 AND state = 'failed' RETURNING `+operationColumns,
		`UPDATE lastcall_actions SET due = {now} WHERE id = $1 AND service = $2 AND state = 'pending' AND due > {now} RETURNING `+operationColumns)
}

// change returns the operation as one of the writes returned it, or else as it is afterwards.
func (o Operations) change(c context.Context, id, topic string, writes ...string) (Operation, error) {
	var returned, after Operation
	var stmts []Stmt
	for _, sql := range writes {
		stmts = append(stmts, returned.from(SQL(sql, id, o.Service)))
	}
	err := o.DB.Run(c, append(stmts, after.from(SQL(`SELECT `+operationColumns+byID, id, o.Service)), Notify(o.Service, topic))...)
	return cmp.Or(returned, after), err
}

// KindSummary counts the operations of a kind.
type KindSummary struct {
	Kind                                           string
	Known                                          bool // to a live replica that is active
	Pending, Running, Succeeded, Failed, Cancelled int64
	OldestPending                                  time.Time
}

const (
	ofKind   = ` FROM lastcall_actions a WHERE a.service = t.service AND a.kind = t.kind`
	eachKind = ` FROM lastcall_action_tallies t WHERE t.service = $1 AND t.state = 'succeeded'`
	// finished is followed by a state, and a closing bracket.
	finished = `(SELECT f.tally + (SELECT COUNT(*)` + ofKind + ` AND a.state = f.state AND a.ended > f.upto)
		FROM lastcall_action_tallies f WHERE f.service = t.service AND f.kind = t.kind AND f.state = `
	itsReplicas = ` FROM lastcall_action_kinds k JOIN lastcall_replicas r ON r.id = k.lease WHERE k.kind = t.kind AND r.service = t.service`

	summarySQL = `SELECT t.kind, EXISTS (SELECT 1` + itsReplicas + ` AND r.role = 'active' AND r.expires > {now}), EXISTS (SELECT 1` + itsReplicas + `),
		(SELECT COUNT(*)` + ofKind + ` AND a.state = 'pending'),
		(SELECT COALESCE(MIN(created), 0)` + ofKind + ` AND a.state = 'pending'),
		(SELECT COUNT(*)` + ofKind + ` AND a.holder IS NOT NULL),
		` + finished + `'succeeded'), ` + finished + `'failed'), ` + finished + `'cancelled')` + eachKind
)

// Summary calls each for every kind that a replica has, or that has operations.
func (o Operations) Summary(c context.Context, each func(KindSummary)) error {
	return o.DB.Run(c, SQL(summarySQL, o.Service).Each(func(row Row) error {
		var s KindSummary
		var registered bool
		var oldest Time
		err := row.Scan(&s.Kind, &s.Known, &registered, &s.Pending, &oldest, &s.Running, &s.Succeeded, &s.Failed, &s.Cancelled)
		if s.OldestPending = oldest.Time(); registered || s != (KindSummary{Kind: s.Kind}) {
			each(s)
		}
		return err
	}))
}

// latest is how the operations in each state are read from the end of an index.
var latest = [][2]string{
	{"pending", `state = 'pending' ORDER BY due`},
	{"running", `holder IS NOT NULL ORDER BY started`},
	{"succeeded", `state = 'succeeded' AND ended IS NOT NULL ORDER BY ended`},
	{"failed", `state = 'failed' AND ended IS NOT NULL ORDER BY ended`},
	{"cancelled", `state = 'cancelled' AND ended IS NOT NULL ORDER BY ended`},
}

// Latest returns, by id, up to limit operations for each kind and state; "" is
// all of them. Of one that changes state meanwhile, the later reading stands.
func (o Operations) Latest(c context.Context, kind, state string, limit int) (map[string]Operation, error) {
	kinds := []string{kind}
	if kind == "" {
		kinds = nil
		if err := o.DB.Run(c, SQL(`SELECT t.kind`+eachKind, o.Service).Each(Append(&kinds))); err != nil {
			return nil, err
		}
	}
	found := map[string]Operation{}
	var stmts []Stmt
	for _, kind := range kinds {
		for _, read := range latest {
			if state == "" || state == read[0] {
				stmts = append(stmts, SQL(`SELECT `+operationColumns+` FROM lastcall_actions WHERE service = $1 AND kind = $2 AND `+read[1]+` DESC LIMIT $3`,
					o.Service, kind, int64(limit)).Each(func(row Row) error {
					var op Operation
					err := row.Scan(op.fields()...)
					found[op.ID] = op
					return err
				}))
			}
		}
	}
	return found, o.DB.Run(c, stmts...)
}
