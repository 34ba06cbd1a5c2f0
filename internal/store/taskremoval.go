package store

import (
	"context"
	"slices"
	"strings"
	"time"
)

// A task that is removed is first marked so in its schedule, with the time in
// next. A replica that still has the task registers it again, and it goes on as
// it was. Otherwise its rows are deleted after a while.
const (
	removed   = "(removed)"
	isRemoved = `schedule LIKE '(removed%'`

	// A task is left out when it is paused, or its slot has been due for this long.
	overdue = time.Second
	// KeepRemoved is how long a removed task's row is kept: until other replicas have seen its last run.
	KeepRemoved = 10 * time.Second
	// The history of one that a release left out is kept for as long as a rollback is likely.
	keepLeftOut = 30 * 24 * time.Hour

	// tokenFloor is where the tokens of a new task of the service $2 begin, so that
	// they rise even if a task of its name was deleted.
	tokenFloor = `COALESCE((SELECT token FROM lastcall_runs WHERE service = $2 AND name = '' AND place = 0), 0)`

	sweepBatch = 500
)

func leftOutOf(release string) string { return "(removed in " + release + ")" }

func (t Task) markedRemoved() bool { return strings.HasPrefix(t.Schedule, "(removed") }

// Removed reports whether the task's row says that no replica has it.
func (t Task) Removed() bool { return t.Schedule == "" || t.markedRemoved() }

// StillPaused reports whether a row pauses a task of its name that is added here.
func (r *Replica) StillPaused(t Task) bool {
	return t.Paused && (!t.markedRemoved() || t.Schedule == leftOutOf(r.Release))
}

const (
	named = `{rows $1 ` + keys + `}`
	// isStale needs overdue, KeepRemoved and keepLeftOut as $2 to $4.
	isStale = `holder IS NULL AND schedule <> '' AND (paused AND NOT ` + isRemoved + ` OR next <= {now} -
		CASE WHEN schedule = '` + removed + `' THEN CAST($3 AS BIGINT) WHEN ` + isRemoved + ` THEN $4 ELSE $2 END)`

	raiseFloorSQL = `INSERT INTO lastcall_runs AS r SELECT service, '', 0, MAX(token), '', '', 0, 0, 0, '', ''
		FROM ` + named + ` ` + itsTask + ` WHERE TRUE GROUP BY service
		ON CONFLICT (service, name, place) DO UPDATE SET token = excluded.token WHERE r.token < excluded.token`
)

var (
	removeSQL = updateTasks(named, `TRUE`, `schedule = '`+removed+`', next = {now}`)

	// While another release is active too, or can run the task as a standby, it may be that one's.
	leaveOutSQL = updateTasks(named,
		`NOT `+isRemoved+` AND `+isStale+` AND NOT EXISTS (SELECT 1 FROM lastcall_replicas o WHERE o.service = t.service
			AND o.release <> $5 AND (o.role = 'active' OR t.schedule = '`+everyReplica+`') AND o.expires > {now})`,
		`schedule = $6, next = {now}`)
)

// Sweep marks the paused or overdue tasks that this active replica does not have as left
// out of its release, and deletes those that were removed long enough ago. It is
// told how many it has registered, and reports whether the store had others.
func (r *Replica) Sweep(c context.Context, registered int, has func(name string) bool) (others bool, err error) {
	err = r.Call(c, SQL(`SELECT COUNT(*) > $2 FROM lastcall_tasks WHERE service = $1`, r.Service, int64(registered)).Into(&others))
	if err != nil || !others {
		return false, err
	}
	return true, r.sweep(c, has)
}

func (r *Replica) sweep(c context.Context, has func(name string) bool) error {
	stale := func(sql string, first string, more ...any) Stmt {
		return SQL(sql, append([]any{first, overdue.Microseconds(), KeepRemoved.Microseconds(), keepLeftOut.Microseconds()}, more...)...)
	}
	var absent, old []Key
	err := r.Call(c, stale(`SELECT name, `+isRemoved+` FROM lastcall_tasks WHERE service = $1 AND `+isStale, r.Service).Each(func(row Row) error {
		key, marked := Key{Service: r.Service}, false
		err := row.Scan(&key.Name, &marked)
		if marked {
			old = append(old, key)
		} else {
			absent = append(absent, key)
		}
		return err
	}))
	if err != nil {
		return err
	}
	for batch := range slices.Chunk(slices.DeleteFunc(absent, func(k Key) bool { return has(k.Name) }), sweepBatch) {
		if err := r.Call(c, stale(leaveOutSQL, Rows(batch), r.Release, leftOutOf(r.Release))); err != nil {
			return err
		}
	}
	for batch := range slices.Chunk(old, sweepBatch) {
		rows := Rows(batch)
		err := r.Call(c, SQL(raiseFloorSQL, rows),
			stale(`DELETE FROM lastcall_tasks WHERE {address} `+r.among(`SELECT (SELECT t.{address} FROM lastcall_tasks t WHERE `+sameKey+`
				AND `+isRemoved+` AND `+isStale+` {skip locked t}) FROM `+named), rows),
			SQL(`DELETE FROM lastcall_runs WHERE service = $2 AND name `+r.among(`SELECT task FROM `+named+`
				WHERE (SELECT 1 FROM lastcall_tasks t WHERE `+sameKey+`) IS NULL`), rows, r.Service))
		if err != nil {
			return err
		}
	}
	return nil
}
