package store

import (
	"context"
	"slices"
)

// TasksTopic is notified when a task needs attention before its next slot.
const TasksTopic = "tasks"

// Lost is the outcome of a run whose holder's lease ended before the run did.
const Lost = "lost"

// History is how many runs of each task are kept.
const History = 20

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
	Slot, Started Time // Slot is 0 before a task's first run
	Uncounted     bool // the end of the holder's lease is no crash
	Lost          bool // the last run that ended was lost

	Crashes Crashes // before that claim
}

// fields are where taskColumns go.
func (t *Task) fields() []any {
	return []any{&t.Name, &t.Schedule, (*int64)(&t.Mark), &t.Paused, &t.Triggered, &t.Owed, &t.Token, &t.Holder, &t.Orphaned, &t.Release,
		(*int64)(&t.Slot), (*int64)(&t.Started), &t.Lost, &t.Uncounted, &t.Crashes.Count, &t.Crashes.Unexplained, (*int64)(&t.Crashes.Age)}
}

// The JSON keys of what a round sends differ from the columns of lastcall_tasks,
// so that its SQL need not qualify either.

// Key names a task in a TaskRound. Carrying the service in each row leads the
// planner to the primary key, even on a table too new to have statistics.
type Key struct {
	Service string `json:"svc"`
	Name    string `json:"task"`
}

// Registration adds a task, which has then missed no slot, or gives one a new
// schedule. Slots of the new schedule that have passed count as missed only if
// one of the old schedule was. A task that was removed is added anew.
type Registration struct {
	Key
	Schedule string `json:"plan"`
	Next     Time   `json:"due"`
	Delay    bool   `json:"delay"` // the schedule counts from the last run

	// A replica that has had the task all along says where it had got to, in case
	// another has removed it. Otherwise these are 0.
	Mark  Time  `json:"used"`
	Slot  Time  `json:"run"`
	Token int64 `json:"seen"`
}

// TaskClaim asks for a slot. It is granted if the task is free, its token and mark
// are as last seen, and the store's clock has reached At.
type TaskClaim struct {
	Key
	Token int64 `json:"seen"`
	Mark  Time  `json:"used"`
	Slot  Time  `json:"run"`
	At    Time  `json:"due"`
	Once  bool  `json:"once"`  // never run the slot again
	Alone bool  `json:"alone"` // a crash does not count until Begun
}

// TaskEnd frees a claim. It is recorded if the holder's lease is Live or, for the
// outcome Lost, if it is Gone.
type TaskEnd struct {
	Key
	Token   int64  `json:"seen"`
	Outcome string `json:"result"`
	Error   string `json:"why"`
	Again   bool   `json:"again"` // the slot is still to be run
	Pause   bool   `json:"halt"`  // the task is to be paused
	At      Time   `json:"at"`    // 0 is now
	Next    Time   `json:"due"`   // for display; 0 leaves it
	OneOff  bool   `json:"-"`     // the claim is that of a one-off run, so it is only freed
}

// TaskRound is all that a replica has to say about its tasks at one moment.
type TaskRound struct {
	Lease    string
	Remove   []Key
	Register []Registration
	Survived []TaskEnd // runs that have outlived their lease, whose loss is no crash
	Ends     []TaskEnd
	Claims   []TaskClaim
	Look     []Key // the tasks to read back
	Poll     bool  // also read those that are paused, triggered, owed or orphaned
	Held     bool  // and those that Lease holds
}

// TaskAnswer is the state of tasks after a TaskRound.
type TaskAnswer struct {
	Tasks   []Task // one may appear twice
	UpSince Time   // after a registration: when the oldest live replica of this release started
}

// No statement waits for a task's row: one that is locked is passed over, and
// shows in the TaskAnswer as unchanged. An INSERT can wait for another replica's, so
// each takes its rows in order of name.
const (
	keys    = `svc text, task text`
	sameKey = `t.service = x.svc AND t.name = x.task`
	itsTask = `{lookup lastcall_tasks t ` + sameKey + `}`
	// As "holder IS NOT NULL", this would lead the planner from the primary key to lastcall_tasks_open.
	held = `COALESCE(holder, '') <> ''`

	registrations = `{rows $1 ` + keys + `, plan text, due bigint, delay boolean, used bigint, run bigint, seen bigint}`
	addSQL        = `INSERT INTO lastcall_tasks (service, name, schedule, mark, next, slot, token)
		SELECT svc, task, plan, COALESCE(NULLIF(used, 0), {now}), due, run, CASE WHEN seen > floor THEN seen ELSE floor END
		FROM (SELECT ` + tokenFloor + ` AS floor) AS f CROSS JOIN ` + registrations + `
		WHERE (SELECT 1 FROM lastcall_tasks t WHERE ` + sameKey + `) IS NULL
		ORDER BY task ON CONFLICT DO NOTHING`
	upSinceSQL = `SELECT COALESCE(MIN(started), 0) FROM lastcall_replicas
		WHERE service = $1 AND release = $2 AND expires > {now} AND role <> '` + Stopping + `'`

	historySQL = `INSERT INTO lastcall_runs AS r
		SELECT service, name, token % $2, token, replica, release, slot, started, ended, outcome, error
		FROM {rows $1 ` + keys + `, seen bigint} ` + itsTask + `
		WHERE token = seen AND holder IS NULL
		ORDER BY name ` + replaceOlderRun
	replaceOlderRun = `ON CONFLICT (service, name, place) DO UPDATE SET token = excluded.token,
			replica = excluded.replica, release = excluded.release, slot = excluded.slot,
			started = excluded.started, ended = excluded.ended, outcome = excluded.outcome, error = excluded.error
		WHERE r.token < excluded.token`
)

// updateTasks is the SQL that changes each task t that has a row x, meets a
// condition, and is not locked.
func updateTasks(rows, condition, set string) string {
	return `WITH found AS MATERIALIZED (SELECT x.*,
			(SELECT t.{address} FROM lastcall_tasks t WHERE ` + sameKey + ` AND ` + condition + ` {skip locked t}) AS address FROM ` + rows + `)
		UPDATE lastcall_tasks AS t SET ` + set + ` FROM found AS x WHERE t.{address} = x.address`
}

const (
	// The task is new, or was removed other than by this release's sweep. One that
	// the sweep found missing was only added late.
	isNew = `(used = 0 AND (schedule = '' OR ` + isRemoved + ` AND schedule <> $3))`
	// A task that was paused for its crashes gets another chance in another release.
	mayBeFixed = `(paused AND error = '` + PausedForCrashes + `' AND release <> $2)`

	ends    = `{rows $1 ` + keys + `, seen bigint, result text, why text, again boolean, halt boolean, at bigint, due bigint}`
	endedAt = `COALESCE(NULLIF(at, 0), {now})`
)

var (
	rescheduleSQL = updateTasks(registrations, `(schedule <> plan OR `+mayBeFixed+`)`, `schedule = plan, next = due,
		mark = CASE WHEN mark < {now} AND (`+isNew+` OR `+mayBeFixed+` OR NOT delay AND next > {now}) THEN {now} ELSE mark END,
		slot = CASE WHEN `+isNew+` AND `+noFleetRun+` THEN 0 ELSE slot END,
		owed = owed AND NOT `+isNew+`,
		triggered = triggered AND (schedule = '' OR NOT `+isNew+`),
		paused = paused AND (schedule = '' OR NOT `+isNew+`) AND NOT `+mayBeFixed)

	mayEnd = `token = seen AND ` + held + ` AND CASE result WHEN '` + Lost + `' THEN ` + Gone("t.holder") + ` ELSE ` + Live("t.holder") + ` END`
	endSQL = updateTasks(ends, mayEnd+` AND NOT `+heldByOneOff,
		`holder = NULL, owed = again, paused = paused OR halt, outcome = result,
		error = CASE WHEN result = '`+Lost+`' AND `+isUncounted+` THEN error ELSE why END,
		ended = `+endedAt+`, next = COALESCE(NULLIF(due, 0), next),
		mark = CASE WHEN result <> '`+Lost+`' AND `+endedAt+` > mark THEN `+endedAt+` ELSE mark END`)

	taskColumns = `SELECT name, schedule, mark, paused, triggered, owed, token, COALESCE(holder, ''),
		holder IS NOT NULL AND ` + Gone("t.holder") + `, release, slot, started, outcome = '` + Lost + `', ` + crashColumns + ` FROM `
	lookSQL = taskColumns + `{rows $1 ` + keys + `} ` + itsTask
	pollSQL = taskColumns + `lastcall_tasks t WHERE service = $1 AND (holder IS NOT NULL OR owed OR triggered OR paused)
		AND (holder IS NULL OR $3 AND holder = $2 OR paused OR ` + Gone("t.holder") + `)`
)

func (r *Replica) claimSQL() string {
	return updateTasks(`{rows $1 `+keys+`, seen bigint, used bigint, run bigint, due bigint, once boolean, alone boolean} WHERE `+r.MayClaim("$2"),
		`token = seen AND mark = used AND holder IS NULL AND (triggered OR NOT paused) AND due <= {now}`,
		`token = token + 1, holder = $2, replica = $2, release = $3, slot = run, started = {now}, owed = NOT once, triggered = FALSE,
		error = CASE WHEN alone THEN '`+uncounted+`' ELSE '' END, mark = CASE WHEN mark < {now} THEN {now} ELSE mark END`)
}

// ExchangeTasks carries out a round: its writes as one transaction, and then its reads.
// A claim was granted if its task comes back held by the lease, in this answer
// or, should that be lost, in a later one.
func (r *Replica) ExchangeTasks(c context.Context, round TaskRound) (TaskAnswer, error) {
	var a TaskAnswer
	var stmts []Stmt
	if len(round.Remove) > 0 {
		stmts = append(stmts, SQL(removeSQL, Rows(round.Remove)))
	}
	if len(round.Register) > 0 {
		rows := Rows(round.Register)
		stmts = append(stmts, SQL(addSQL, rows, r.Service), SQL(rescheduleSQL, rows, r.Release, leftOutOf(r.Release)),
			SQL(upSinceSQL, r.Service, r.Release).Into(&a.UpSince))
	}
	if len(round.Survived) > 0 {
		rows := Rows(round.Survived)
		stmts = append(stmts, SQL(uncountHeldSQL, rows), SQL(uncountLostSQL, rows))
	}
	if len(round.Ends) > 0 {
		rows := Rows(round.Ends)
		stmts = append(stmts, SQL(endSQL, rows), SQL(historySQL, rows, int64(History)))
		if slices.ContainsFunc(round.Ends, func(e TaskEnd) bool { return e.OneOff }) {
			stmts = append(stmts, SQL(freeOneOffSQL, rows))
		}
		if slices.ContainsFunc(round.Ends, func(e TaskEnd) bool { return e.Again }) {
			stmts = append(stmts, Notify(r.Service, TasksTopic))
		}
		if slices.ContainsFunc(round.Ends, func(e TaskEnd) bool { return e.Outcome == Lost && (e.Error == GivenUp || e.Pause) }) {
			stmts = append(stmts, r.culpritFound()...)
		}
	}
	if len(round.Claims) > 0 {
		stmts = append(stmts, SQL(r.claimSQL(), Rows(round.Claims), round.Lease, r.Release))
	}
	read := Collect(&a.Tasks, (*Task).fields)
	if len(round.Look) > 0 {
		stmts = append(stmts, SQL(lookSQL, Rows(round.Look)).Each(read))
	}
	if round.Poll {
		stmts = append(stmts, SQL(pollSQL, r.Service, round.Lease, round.Held).Each(read))
	}
	err := r.Round(c, stmts...)
	return a, err
}
