package store

import (
	"context"
	"slices"
	"time"
)

// TasksTopic is notified when a task needs attention before its next slot.
const TasksTopic = "tasks"

// Lost is the outcome of a run whose holder's lease ended before the run did.
const Lost = "lost"

// History is how many runs of each task are kept.
const History = 20

// Timeout bounds a transaction other than a renewal.
const Timeout = 5 * time.Second

// Task is what decides when a task can next be claimed.
type Task struct {
	Name, Schedule string
	Mark           Time // slots up to here are used

	Paused, Triggered bool
	Owed              bool // Slot is to be run, unless its holder ends it

	// The latest claim.
	Token         int64
	Holder        string // "" once its run has ended
	Orphaned      bool   // the holder is Gone
	Release       string
	Slot, Started Time
}

// Key names a task in a Round. Carrying the service in each row leads the
// planner to the primary key, even on a table too new to have statistics.
type Key struct {
	Service string `json:"svc"`
	Name    string `json:"task"`
}

// Registration adds a task, which has then missed no slot, or gives one a new
// schedule. Slots of the new schedule that have passed count as missed only if
// one of the old schedule was.
type Registration struct {
	Key
	Schedule string `json:"plan"`
	Next     Time   `json:"due"`
	Delay    bool   `json:"delay"` // the schedule counts from the last run
}

// Claim asks for a slot. It is granted if the task is free, its token and mark
// are as last seen, and the store's clock has reached At.
type Claim struct {
	Key
	Token int64 `json:"seen"`
	Mark  Time  `json:"used"`
	Slot  Time  `json:"run"`
	At    Time  `json:"due"`
	Once  bool  `json:"once"` // never run the slot again
}

// End frees a claim. It is recorded if the holder's lease is Live or, for the
// outcome Lost, if it is Gone.
type End struct {
	Key
	Token   int64  `json:"seen"`
	Outcome string `json:"result"`
	Error   string `json:"why"`
	Again   bool   `json:"again"` // the slot is still to be run
	At      Time   `json:"at"`    // 0 is now
	Next    Time   `json:"due"`   // for display; 0 leaves it
}

// Round is all that a replica has to say about its tasks at one moment.
type Round struct {
	Lease    string
	Register []Registration
	Ends     []End
	Claims   []Claim
	Look     []Key // the tasks to read back
	Poll     bool  // also read those that are paused, triggered, owed, orphaned, or held by Lease
}

// Answer is the state of tasks after a Round.
type Answer struct {
	Tasks   []Task // one may appear twice
	UpSince Time   // after a registration: when the oldest live replica of this release started
}

// No statement waits for a task's row: one that is locked is passed over, and
// shows in the Answer as unchanged. An INSERT can wait for another replica's, so
// each takes its rows in order of name.
const (
	keys    = `svc text, task text`
	sameKey = `t.service = x.svc AND t.name = x.task`
	itsTask = `{lookup lastcall_tasks t ` + sameKey + `}`

	registrations = `{rows $1 ` + keys + `, plan text, due bigint, delay boolean}`
	addSQL        = `INSERT INTO lastcall_tasks (service, name, schedule, mark, next)
		SELECT svc, task, plan, {now}, due FROM ` + registrations + `
		WHERE (SELECT 1 FROM lastcall_tasks t WHERE ` + sameKey + `) IS NULL
		ORDER BY task ON CONFLICT DO NOTHING`
	rescheduleSQL = `UPDATE lastcall_tasks AS t SET schedule = plan, next = due,
			mark = CASE WHEN NOT delay AND next > {now} AND mark < {now} THEN {now} ELSE mark END
		FROM (SELECT x.* FROM ` + registrations + `
			WHERE (SELECT TRUE FROM lastcall_tasks t WHERE ` + sameKey + ` AND schedule <> plan {skip locked t})) AS x
		WHERE ` + sameKey
	upSinceSQL = `SELECT COALESCE(MIN(started), 0) FROM lastcall_replicas
		WHERE service = $1 AND release = $2 AND expires > {now} AND role <> '` + Stopping + `'`

	historySQL = `INSERT INTO lastcall_runs AS r
		SELECT service, name, token % $2, token, replica, release, slot, started, ended, outcome, error
		FROM {rows $1 ` + keys + `, seen bigint} ` + itsTask + `
		WHERE token = seen AND holder IS NULL
		ORDER BY name ON CONFLICT (service, name, place) DO UPDATE SET token = excluded.token,
			replica = excluded.replica, release = excluded.release, slot = excluded.slot,
			started = excluded.started, ended = excluded.ended, outcome = excluded.outcome, error = excluded.error
		WHERE r.token < excluded.token`
)

var (
	endSQL = `UPDATE lastcall_tasks AS t SET holder = NULL, owed = again, outcome = result, error = why,
			ended = until, next = COALESCE(NULLIF(due, 0), next),
			mark = CASE WHEN result <> '` + Lost + `' AND until > mark THEN until ELSE mark END
		FROM (SELECT x.*, COALESCE(NULLIF(at, 0), {now}) AS until
			FROM {rows $1 ` + keys + `, seen bigint, result text, why text, again boolean, at bigint, due bigint}
			WHERE (SELECT TRUE FROM lastcall_tasks t WHERE ` + sameKey + ` AND token = seen AND holder IS NOT NULL
				AND CASE result WHEN '` + Lost + `' THEN ` + Gone("t.holder") + ` ELSE ` + Live("t.holder") + ` END
				{skip locked t})) AS x
		WHERE ` + sameKey

	taskColumns = `SELECT name, schedule, mark, paused, triggered, owed, token, COALESCE(holder, ''),
		holder IS NOT NULL AND ` + Gone("t.holder") + `, release, slot, started FROM `
	lookSQL = taskColumns + `{rows $1 ` + keys + `} ` + itsTask
	pollSQL = taskColumns + `lastcall_tasks t WHERE service = $1 AND (holder IS NOT NULL OR owed OR triggered OR paused)
		AND (holder IS NULL OR holder = $2 OR paused OR ` + Gone("t.holder") + `)`
)

func (r *Replica) claimSQL() string {
	return `UPDATE lastcall_tasks AS t SET token = token + 1, holder = $2, replica = $2, release = $3,
			slot = run, started = {now}, owed = NOT once, triggered = FALSE,
			mark = CASE WHEN mark < {now} THEN {now} ELSE mark END
		FROM (SELECT x.* FROM {rows $1 ` + keys + `, seen bigint, used bigint, run bigint, due bigint, once boolean}
			WHERE (SELECT TRUE FROM lastcall_tasks t WHERE ` + sameKey + ` AND token = seen AND mark = used
				AND holder IS NULL AND (triggered OR NOT paused) AND due <= {now} {skip locked t})) AS x
		WHERE ` + sameKey + ` AND ` + r.MayClaim("$2")
}

// Exchange carries out a round as one transaction. A claim was granted if its
// task comes back held by the lease, in this answer or, should that be lost, in
// a later one.
func (r *Replica) Exchange(c context.Context, round Round) (Answer, error) {
	var a Answer
	stmts := []Stmt{SQL(r.DB.Dialect().Indexed)}
	if len(round.Register) > 0 {
		rows := Rows(round.Register)
		stmts = append(stmts, SQL(addSQL, rows), SQL(rescheduleSQL, rows), SQL(upSinceSQL, r.Service, r.Release).Into(&a.UpSince))
	}
	if len(round.Ends) > 0 {
		rows := Rows(round.Ends)
		stmts = append(stmts, SQL(endSQL, rows), SQL(historySQL, rows, int64(History)))
		if slices.ContainsFunc(round.Ends, func(e End) bool { return e.Again }) {
			stmts = append(stmts, Notify(r.Service, TasksTopic))
		}
	}
	if len(round.Claims) > 0 {
		stmts = append(stmts, SQL(r.claimSQL(), Rows(round.Claims), round.Lease, r.Release))
	}
	read := func(row Row) error {
		a.Tasks = append(a.Tasks, Task{})
		t := &a.Tasks[len(a.Tasks)-1]
		return row.Scan(&t.Name, &t.Schedule, (*int64)(&t.Mark), &t.Paused, &t.Triggered, &t.Owed, &t.Token, &t.Holder,
			&t.Orphaned, &t.Release, (*int64)(&t.Slot), (*int64)(&t.Started))
	}
	if len(round.Look) > 0 {
		stmts = append(stmts, SQL(lookSQL, Rows(round.Look)).Each(read))
	}
	if round.Poll {
		stmts = append(stmts, SQL(pollSQL, r.Service, round.Lease).Each(read))
	}
	c, cancel := context.WithTimeout(c, Timeout)
	defer cancel()
	if err := r.DB.Run(c, stmts...); err != nil {
		return Answer{}, err
	}
	return a, nil
}

// Pause holds back a task's slots on every replica.
func (r *Replica) Pause(c context.Context, name string) error {
	return r.control(c, SQL(`INSERT INTO lastcall_tasks (service, name, schedule, mark, next, paused)
		VALUES ($1, $2, '', {now}, 0, TRUE) ON CONFLICT (service, name) DO UPDATE SET paused = TRUE`, r.Service, name))
}

// Resume undoes Pause. With skip, the slots in between are used up.
func (r *Replica) Resume(c context.Context, name string, next Time, skip bool) error {
	return r.control(c, SQL(`UPDATE lastcall_tasks SET paused = FALSE, next = $3,
			mark = CASE WHEN $4 AND mark < {now} THEN {now} ELSE mark END
		WHERE service = $1 AND name = $2 AND paused`, r.Service, name, next, skip))
}

// Trigger asks the active release for a run of a task, unless one is running or
// that release has never registered the task.
func (r *Replica) Trigger(c context.Context, name string) (known, running bool, err error) {
	held := `(holder IS NOT NULL AND ` + Live("lastcall_tasks.holder") + `)`
	err = r.control(c, SQL(`UPDATE lastcall_tasks SET triggered = triggered OR NOT `+held+`
		WHERE service = $1 AND name = $2 RETURNING TRUE, `+held, r.Service, name).Into(&known, &running))
	return known, running, err
}

func (r *Replica) control(c context.Context, s Stmt) error {
	c, cancel := context.WithTimeout(c, Timeout)
	defer cancel()
	if r.Lease() == nil { // perhaps before the start
		if err := Prepare(c, r.DB); err != nil {
			return err
		}
	}
	defer r.Wake(TasksTopic)
	return r.DB.Run(c, s, Notify(r.Service, TasksTopic))
}
