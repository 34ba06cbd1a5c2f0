package periodic

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/lastcall/lastcall/ctx"
)

// Status is a task as this process sees it. Times are zero for what has not happened.
type Status struct {
	Name, Schedule                string
	Running, Paused, EveryReplica bool
	Next                          time.Time // zero if no run is planned here

	Started     time.Time     // the present run, or else the last
	Outcome     ctx.Outcome   // of the last run that ended
	Took        time.Duration // by that run
	LastSuccess time.Time
	LastFailure time.Time
	LastError   error // of that failure

	Runs, Failures, Skipped int // failures include timeouts; a slot is skipped when it comes during a run
}

// Tasks lists the tasks by name.
func (s *Scheduler) Tasks() []Status {
	s.mu.Lock()
	list, schedules := make([]Status, 0, len(s.tasks)), make([]Schedule, 0, len(s.tasks))
	for _, t := range s.tasks {
		if !t.removed {
			list, schedules = append(list, s.status(t)), append(schedules, t.schedule)
		}
	}
	s.mu.Unlock()

	for i, schedule := range schedules {
		list[i].Schedule = describe(schedule)
	}
	slices.SortFunc(list, func(a, b Status) int { return cmp.Compare(a.Name, b.Name) })
	return list
}

func describe(s Schedule) string {
	if named, ok := s.(fmt.Stringer); ok {
		return named.String()
	}
	return fmt.Sprintf("%T", s)
}

func (s *Scheduler) status(t *task) Status {
	st := Status{
		Name: t.work.Name, Running: t.run != nil, Paused: t.paused, EveryReplica: t.everyReplica,
		Started: t.started.time(), Outcome: outcomes[t.outcome], Took: t.took, LastSuccess: t.succeeded.time(),
		Runs: int(t.runs), Failures: int(t.failures), Skipped: int(t.skipped),
	}
	if _, delayed := t.delay(); (!delayed || !st.Running) && !s.engine.Stopping() {
		st.Next = s.mode.next(t)
	}
	if t.trouble != nil {
		st.LastFailure, st.LastError = t.trouble.failedAt.time(), t.trouble.err
	}
	return st
}
