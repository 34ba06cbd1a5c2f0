package store

import (
	"cmp"
	"context"
	"errors"
)

// oneOff is the role that a replica shows when it is there for one run.
const oneOff = "one-off"

// shown is what the replica's row says. A one-off process goes under a release of
// its own name, so that no query, of any version, takes it for a replica of the real one.
func (r *Replica) shown() (release, role string) {
	if r.OneOff {
		return r.Release + " (" + oneOff + ")", oneOff
	}
	return r.Release, r.Role()
}

const (
	// Like the row of a pause, this one has no schedule until an active replica registers the task.
	addUnscheduledSQL = `INSERT INTO lastcall_tasks (name, service, schedule, mark, next, token)
		SELECT CAST($1 AS TEXT), CAST($2 AS TEXT), '', {now}, 0, ` + tokenFloor + `
		WHERE NOT EXISTS (SELECT 1 FROM lastcall_tasks WHERE service = $2 AND name = $1) ON CONFLICT DO NOTHING`

	oneOffLost = `its one-off process died or was cut off; ` + uncounted
)

var claimNowSQL = updateTasks(named+` WHERE `+Live("$2")+`
		AND (NOT $4 OR EXISTS (SELECT 1 FROM lastcall_services WHERE service = x.svc AND active = $5))`,
	`holder IS NULL`,
	`token = token + 1, holder = $2, replica = $2, release = $3, started = {now},
		slot = CASE WHEN owed THEN slot ELSE {now} END, error = '`+oneOffLost+`'`)

// ClaimNow asks for a task's claim outside its schedule, and returns its row, which
// is held by the lease if the claim was granted. The row keeps its schedule, its
// pause, and any run that is owed or triggered. The new run is never owed, so no
// replica repeats it, and its loss is no crash. l may be nil, which is an error.
func (r *Replica) ClaimNow(c context.Context, l *Lease, name string) (row Task, err error) {
	if l == nil {
		return row, cmp.Or(r.prepare(c), errors.New("the store has granted no lease"))
	}
	key := Rows([]Key{{r.Service, name}})
	release, _ := r.shown()
	err = r.Round(c,
		SQL(addUnscheduledSQL, name, r.Service),
		SQL(claimNowSQL, key, l.ID, release, r.follows.Load(), r.Release),
		SQL(lookSQL, key).Into(row.fields()...))
	return row, err
}

// EndNow sends one end, and reports whether the claim is over.
func (r *Replica) EndNow(c context.Context, end TaskEnd) (over bool, err error) {
	a, err := r.ExchangeTasks(c, TaskRound{Ends: []TaskEnd{end}, Look: []Key{end.Key}})
	return err == nil && (len(a.Tasks) == 0 || a.Tasks[0].Token != end.Token || a.Tasks[0].Holder == ""), err
}
