package store

import "context"

// everyReplica is the schedule in the row that keeps the pause of such a task.
const everyReplica = "(every replica)"

// KeepPause returns the registration that undoes the removal of such a row.
func KeepPause(t Task, k Key) Registration {
	return Registration{Key: k, Schedule: everyReplica, Mark: t.Mark, Token: t.Token}
}

// Pause holds back a task's slots on every replica. A task that no active
// replica has registered gets a row without a schedule, which keeps the pause for it.
func (r *Replica) Pause(c context.Context, name string, claimed bool) error {
	schedule := everyReplica
	if claimed {
		schedule = ""
	}
	return r.control(c, SQL(`INSERT INTO lastcall_tasks AS t (name, service, schedule, mark, next, paused, token)
		VALUES ($1, $2, $3, {now}, 0, TRUE, `+tokenFloor+`) ON CONFLICT (service, name) DO UPDATE SET paused = TRUE,
			schedule = CASE WHEN t.`+isRemoved+` THEN excluded.schedule ELSE t.schedule END,
			error = CASE WHEN `+noFleetRun+` THEN '' ELSE t.error END`, name, r.Service, schedule))
}

// Resume undoes Pause. With skip, the slots in between are used up.
func (r *Replica) Resume(c context.Context, name string, next Time, skip bool) error {
	const onlyForThePause = `schedule IN ('', '` + everyReplica + `')`
	return r.control(c, SQL(`UPDATE lastcall_tasks SET paused = FALSE,
			schedule = CASE WHEN `+onlyForThePause+` THEN '`+removed+`' ELSE schedule END,
			next = CASE WHEN `+onlyForThePause+` OR `+isRemoved+` THEN {now} ELSE $3 END,
			mark = CASE WHEN $4 AND mark < {now} THEN {now} ELSE mark END
		WHERE service = $1 AND name = $2 AND COALESCE(paused, FALSE)`, r.Service, name, next, skip))
}

// Trigger asks the active release for a run of a task, unless one is running or
// that release has not registered the task.
func (r *Replica) Trigger(c context.Context, name string) (known, running bool, err error) {
	live := `(holder IS NOT NULL AND ` + Live("lastcall_tasks.holder") + `)`
	err = r.control(c, SQL(`UPDATE lastcall_tasks SET triggered = triggered OR NOT `+live+`
		WHERE service = $1 AND name = $2 AND NOT `+isRemoved+` RETURNING TRUE, `+live, r.Service, name).Into(&known, &running))
	return known, running, err
}

func (r *Replica) control(c context.Context, s Stmt) error {
	if r.Lease() == nil { // perhaps before the start
		if err := r.prepare(c); err != nil {
			return err
		}
	}
	defer r.topics.wake(TasksTopic)
	return r.Call(c, s, Notify(r.Service, TasksTopic))
}
