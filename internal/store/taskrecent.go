package store

import "context"

// Notable is a task that is running or paused, or whose last run went wrong.
type Notable struct {
	Name            string
	Running, Paused bool
	Replica         string // of the present run, or else the last
	Started         Time
	Outcome         string // of the last run that ended
}

// Notable returns the service's notable tasks.
func (r *Replica) Notable(c context.Context) (tasks []Notable, err error) {
	err = r.DB.Run(c, SQL(`SELECT name, holder IS NOT NULL AND `+Live("t.holder")+`, paused, replica, started, outcome
		FROM lastcall_tasks t WHERE service = $1 AND NOT `+isRemoved+`
		AND (holder IS NOT NULL OR paused OR outcome IN ('failed', 'timed_out', '`+Lost+`'))`, r.Service).Each(Collect(&tasks, func(n *Notable) []any {
		return []any{&n.Name, &n.Running, &n.Paused, &n.Replica, (*int64)(&n.Started), &n.Outcome}
	})))
	return tasks, err
}

// Recent returns the history of the named tasks, each one's oldest run first.
func (r *Replica) Recent(c context.Context, names []string) (runs []Run, err error) {
	wanted := make([]Key, len(names))
	for i, name := range names {
		wanted[i] = Key{r.Service, name}
	}
	err = r.DB.Run(c, SQL(runsSQL+named+` {lookup lastcall_runs r r.service = x.svc AND r.name = x.task} ORDER BY token`, Rows(wanted)).Each(Collect(&runs, (*Run).fields)))
	return runs, err
}
