package store

import (
	"cmp"
	"context"
	"errors"
	"strings"
)

// A one-off run takes its task's claim and a token, and leaves a line of history. It
// writes no other column of the task's row, so it never changes when the fleet runs
// the task. The line is written with the claim, as lost, and corrected at the end:
// so it is right whichever replica, of whichever version, frees the claim of the dead.

// oneOff is the role that a replica shows when it is there for one run.
const oneOff = "one-off"

// The ends of the ID of its lease, and of the name of its release.
const (
	oneOffLease   = "-" + oneOff
	oneOffRelease = " (" + oneOff + ")"
)

// HeldByOneOff reports whether a one-off process has the claim. Release, Slot and
// Started are then still those of the fleet's last run.
func (t Task) HeldByOneOff() bool { return strings.HasSuffix(t.Holder, oneOffLease) }

// shown is what the replica's row says. A one-off process goes under a release of
// its own name, so that no query, of any version, takes it for a replica of the real one.
func (r *Replica) shown() (release, role string) {
	if r.OneOff {
		return r.Release + oneOffRelease, oneOff
	}
	return r.Release, r.Role()
}

const (
	// Like the row of a pause, this one has no schedule until an active replica registers the task.
	addUnscheduledSQL = `INSERT INTO lastcall_tasks (name, service, schedule, mark, next, token)
		SELECT CAST($1 AS TEXT), CAST($2 AS TEXT), '', {now}, 0, ` + tokenFloor + `
		WHERE NOT EXISTS (SELECT 1 FROM lastcall_tasks WHERE service = $2 AND name = $1) ON CONFLICT DO NOTHING`

	heldByOneOff = `COALESCE(t.holder, '') LIKE '%` + oneOffLease + `'`
	noFleetRun   = `(t.holder IS NULL OR ` + heldByOneOff + `)`
	// The line r is not that of a one-off run which still has the claim.
	hasEnded = `NOT EXISTS (SELECT 1 FROM lastcall_tasks t
		WHERE t.service = r.service AND t.name = r.name AND t.token = r.token AND ` + heldByOneOff + `)`

	beginOneOffSQL = `INSERT INTO lastcall_runs AS r
		SELECT service, name, token % $4, token, holder, CAST($3 AS TEXT), {now}, {now}, {now},
			'` + Lost + `', 'its one-off process died or was cut off; ` + uncounted + `'
		FROM ` + named + ` ` + itsTask + ` WHERE holder = $2 ` + replaceOlderRun
)

var (
	claimOneOffSQL = updateTasks(named+` WHERE `+Live("$2")+`
		AND (NOT $3 OR EXISTS (SELECT 1 FROM lastcall_services WHERE service = x.svc AND active = $4))`,
		`holder IS NULL`, `token = token + 1, holder = $2`)
	recordOneOffSQL = `UPDATE lastcall_runs SET ended = {now}, outcome = $4, error = $5
		WHERE service = $1 AND name = $2 AND token = $3 AND ` + Live("lastcall_runs.replica")
	freeOneOffSQL = updateTasks(ends, mayEnd+` AND `+heldByOneOff, `holder = NULL`)
)

// ClaimOneOff asks for a task's claim for a one-off run, and returns its row, which
// is held by the lease if the claim was granted. l may be nil, which is an error.
func (r *Replica) ClaimOneOff(c context.Context, l *Lease, name string) (row Task, err error) {
	if l == nil {
		return row, cmp.Or(r.prepare(c), errors.New("the store has granted no lease"))
	}
	key := Rows([]Key{{r.Service, name}})
	release, _ := r.shown()
	err = r.Round(c,
		SQL(addUnscheduledSQL, name, r.Service),
		SQL(claimOneOffSQL, key, l.ID, r.follows.Load(), r.Release),
		SQL(beginOneOffSQL, key, l.ID, release, int64(History)),
		SQL(lookSQL, key).Into(row.fields()...))
	return row, err
}

// EndOneOff records the outcome and error of a one-off run and frees its claim. It
// reports whether the claim is over.
func (r *Replica) EndOneOff(c context.Context, end TaskEnd) (over bool, err error) {
	var row Task
	rows := Rows([]TaskEnd{end})
	err = r.Round(c,
		SQL(recordOneOffSQL, end.Service, end.Name, end.Token, end.Outcome, end.Error),
		SQL(freeOneOffSQL, rows),
		Notify(r.Service, TasksTopic),
		SQL(lookSQL, rows).Into(row.fields()...))
	return err == nil && (row.Token != end.Token || row.Holder == ""), err
}
