package store

import (
	"context"
	"slices"
	"strings"
	"time"
)

// Status is a service as its store has it. Times are in UTC.
type Status struct {
	Service  string          `json:"service"`
	Now      time.Time       `json:"now"`
	Active   string          `json:"active"` // "" before the first promotion
	Previous string          `json:"previous"`
	Promoted time.Time       `json:"promoted,omitzero"`
	Releases []ReleaseStatus `json:"releases"` // those that are active or have a live replica
	Tasks    []TaskStatus    `json:"tasks"`
}

// ReleaseStatus is a release and its live replicas.
type ReleaseStatus struct {
	Name     string          `json:"name"`
	Active   bool            `json:"active"`
	Replicas []ReplicaStatus `json:"replicas"`
}

// ReplicaStatus is a replica whose lease has not expired.
type ReplicaStatus struct {
	ID      string    `json:"id"`   // host/process/incarnation
	Role    string    `json:"role"` // as of its last renewal
	Started time.Time `json:"started"`
}

// TaskStatus is a task across the fleet.
type TaskStatus struct {
	Name     string    `json:"name"`
	Schedule string    `json:"schedule"`
	Paused   bool      `json:"paused"`
	Pending  bool      `json:"pending"`           // a run was triggered or cut short, and waits for a holder
	Holder   string    `json:"holder,omitempty"`  // the live replica that is running it
	Running  *Run      `json:"running,omitempty"` // that replica's run
	Last     *Run      `json:"last,omitempty"`    // the last run that ended
	Next     time.Time `json:"next,omitzero"`     // zero while it is paused or running
}

// Run is one claim of a slot.
type Run struct {
	Task    string    `json:"task"`
	Token   int64     `json:"token"`
	Replica string    `json:"replica"`
	Release string    `json:"release"`
	Slot    time.Time `json:"slot"`
	Started time.Time `json:"started"`
	Ended   time.Time `json:"ended,omitzero"`
	Outcome string    `json:"outcome,omitempty"` // a ctx.Outcome, or Lost
	Error   string    `json:"error,omitempty"`
}

// stamp scans a Time into a time.Time.
type stamp time.Time

func (s *stamp) Scan(v any) error {
	t, _ := v.(int64)
	*s = stamp(Time(t).Time().UTC())
	return nil
}

const runsSQL = `SELECT r.name, r.token, r.replica, r.release, r.slot, r.started, r.ended, r.outcome, r.error FROM `

// latestLine is the line of history, if any, of the latest claim of the task t.
const latestLine = ` FROM lastcall_runs r WHERE r.service = t.service AND r.name = t.name AND r.token = t.token`

// ofLatestClaim selects columns of the task t, or of its line of history while a
// one-off run has the claim: such a run does not write them to the task's row.
func ofLatestClaim(columns ...string) string {
	var list []string
	for _, column := range columns {
		list = append(list, `COALESCE(CASE WHEN `+heldByOneOff+` THEN (SELECT r.`+column+latestLine+`) END, t.`+column+`)`)
	}
	return strings.Join(list, ", ")
}

func (r *Run) fields() []any {
	return []any{&r.Task, &r.Token, &r.Replica, &r.Release, (*stamp)(&r.Slot), (*stamp)(&r.Started), (*stamp)(&r.Ended), &r.Outcome, &r.Error}
}

// Services lists the services that the store knows, by name.
func Services(c context.Context, db DB) (names []string, err error) {
	err = db.Run(c, SQL(`SELECT service FROM lastcall_services UNION SELECT service FROM lastcall_replicas
		UNION SELECT service FROM lastcall_tasks UNION SELECT service FROM lastcall_action_tallies ORDER BY 1`).Each(Append(&names)))
	return names, err
}

// Runs returns a task's history, newest first; for the name "", that of every task.
func Runs(c context.Context, db DB, service, name string) ([]Run, error) {
	stmt := SQL(runsSQL+`lastcall_runs r WHERE service = $1 AND name <> '' AND `+hasEnded+` ORDER BY name, token DESC`, service)
	if name != "" {
		stmt = SQL(runsSQL+`lastcall_runs r WHERE service = $1 AND name = $2 AND `+hasEnded+` ORDER BY token DESC`, service, name)
	}
	runs := []Run{}
	err := db.Run(c, stmt.Each(Collect(&runs, (*Run).fields)))
	return runs, err
}

// ReadStatus returns the status of a service. It writes nothing.
func ReadStatus(c context.Context, db DB, service string) (Status, error) {
	s := Status{Service: service, Releases: []ReleaseStatus{}, Tasks: []TaskStatus{}}
	last := map[string]*Run{}
	err := db.Run(c,
		SQL(`SELECT {now}`).Into((*stamp)(&s.Now)),
		SQL(`SELECT active, previous, promoted FROM lastcall_services WHERE service = $1`, service).
			Into(&s.Active, &s.Previous, (*stamp)(&s.Promoted)),
		SQL(`SELECT release, id, role, started FROM lastcall_replicas WHERE service = $1 AND expires > {now}
			ORDER BY release, started, id`, service).Each(s.scanReplica),
		SQL(runsSQL+`lastcall_tasks t {lookup lastcall_runs r r.service = t.service AND r.name = t.name
			AND r.place = (t.token - CASE WHEN t.holder IS NULL THEN 0 ELSE 1 END) % $2} WHERE t.service = $1`, service, int64(History)).Each(func(row Row) error {
			r := new(Run)
			err := row.Scan(r.fields()...)
			last[r.Task] = r
			return err
		}),
		SQL(`SELECT name, schedule, paused, owed OR triggered, next, holder IS NOT NULL AND `+Live("t.holder")+`,
			token, `+ofLatestClaim("replica", "release", "slot", "started")+`
			FROM lastcall_tasks t WHERE service = $1 AND NOT `+isRemoved+` ORDER BY name`, service).Each(s.scanTask),
	)
	for i := range s.Tasks {
		s.Tasks[i].Last = last[s.Tasks[i].Name]
	}
	if s.Active != "" && !slices.ContainsFunc(s.Releases, func(r ReleaseStatus) bool { return r.Active }) {
		s.Releases = append(s.Releases, ReleaseStatus{s.Active, true, []ReplicaStatus{}})
	}
	return s, err
}

// AnyActive reports whether a service has a live replica that is active.
func AnyActive(c context.Context, db DB, service string) (found bool, err error) {
	err = db.Run(c, SQL(`SELECT EXISTS (SELECT 1 FROM lastcall_replicas WHERE service = $1 AND role = 'active' AND expires > {now})`, service).Into(&found))
	return found, err
}

func (s *Status) scanReplica(row Row) error {
	var release string
	var r ReplicaStatus
	err := row.Scan(&release, &r.ID, &r.Role, (*stamp)(&r.Started))
	if n := len(s.Releases); n == 0 || s.Releases[n-1].Name != release {
		s.Releases = append(s.Releases, ReleaseStatus{Name: release, Active: release == s.Active})
	}
	into := &s.Releases[len(s.Releases)-1]
	into.Replicas = append(into.Replicas, r)
	return err
}

func (s *Status) scanTask(row Row) error {
	var t TaskStatus
	var r Run
	var held bool
	err := row.Scan(&t.Name, &t.Schedule, &t.Paused, &t.Pending, (*stamp)(&t.Next), &held,
		&r.Token, &r.Replica, &r.Release, (*stamp)(&r.Slot), (*stamp)(&r.Started))
	if held {
		r.Task = t.Name
		t.Holder, t.Running, t.Pending = r.Replica, &r, false
	}
	if held || t.Paused {
		t.Next = time.Time{}
	}
	s.Tasks = append(s.Tasks, t)
	return err
}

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
	err = r.DB.Run(c, SQL(`SELECT name, holder IS NOT NULL AND `+Live("t.holder")+`, paused, `+ofLatestClaim("replica", "started")+`, outcome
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
	err = r.DB.Run(c, SQL(runsSQL+named+` {lookup lastcall_runs r r.service = x.svc AND r.name = x.task} WHERE `+hasEnded+` ORDER BY token`, Rows(wanted)).Each(Collect(&runs, (*Run).fields)))
	return runs, err
}
