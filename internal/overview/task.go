package overview

import (
	"cmp"
	"errors"
	"time"

	"github.com/lastcall/lastcall/ctx"
	"github.com/lastcall/lastcall/internal/store"
	"github.com/lastcall/lastcall/periodic"
)

// Task is a task's status. Its counts are always this process's own.
type Task struct {
	*periodic.Status
	Shared  bool        // the rest of the status is the fleet's
	Replica string      // that of the present run, if shared
	History []store.Run // if shared and picked; oldest first
}

// State is the one word for a task.
type State string

// The states. A task is in the first that applies.
const (
	Paused      State = "paused"
	Overrunning State = "overrunning" // its run is over a minute old, and has passed the next slot
	Failing     State = "failing"     // its last run failed, timed out or was lost
	Running     State = "running"
	Idle        State = "idle"
)

// States lists the states, the most troubled first.
var States = []State{Failing, Overrunning, Paused, Running, Idle}

// State returns t's state at the time now.
func (t *Task) State(now time.Time) State {
	switch {
	case t.Paused:
		return Paused
	case t.Running && now.Sub(t.Started) > time.Minute && t.holdsUp(now):
		return Overrunning
	case t.Failing():
		return Failing
	case t.Running:
		return Running
	}
	return Idle
}

// Failing reports whether the last run that ended went wrong.
func (t *Task) Failing() bool {
	return t.Outcome == ctx.Failed || t.Outcome == ctx.TimedOut || t.Outcome == store.Lost
}

// holdsUp reports whether the task would have run again, but for the present run.
func (t *Task) holdsUp(now time.Time) bool {
	s, err := periodic.Parse(t.Schedule)
	if err != nil { // the author's own kind of schedule
		return false
	}
	slot := s.Next(t.Started)
	return !slot.IsZero() && slot.Before(now)
}

func (t *Task) learn(run store.Run) {
	t.History, t.Outcome = append(t.History, run), ctx.Outcome(run.Outcome)
	if t.Outcome == ctx.Succeeded && run.Ended.After(t.LastSuccess) {
		t.LastSuccess = run.Ended
	} else if t.Failing() && run.Ended.After(t.LastFailure) {
		t.LastFailure, t.LastError = run.Ended, errors.New(cmp.Or(run.Error, run.Outcome))
	}
}
