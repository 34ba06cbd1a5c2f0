package periodic

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/lastcall/lastcall/ctx"
	"github.com/lastcall/lastcall/internal/valid"
	"github.com/lastcall/lastcall/internal/wiring"
	"github.com/lastcall/lastcall/internal/work"
)

// execution is one run, with all that it needs outside the scheduler's lock. It
// has its own copy of the spec, since the task's name may be removed and added again.
type execution struct {
	spec
	task    *task
	run     *work.Run
	plan    work.Plan
	allowed context.Context // ends when no retry may start
	began   instant
	next    instant // retries give up rather than pass it
	rare    bool    // its success is worth a line in the log
}

// begin takes a run of t through the gate, and sets e to it. The slot after it is
// a period later, and starts at next. s.mu is held.
func (s *Scheduler) begin(parent context.Context, e *execution, t *task, slot time.Time, period time.Duration, next, now instant) (err error) {
	if e.run, err = s.engine.Admit(parent, t.work); err != nil {
		return err
	}
	t.run, t.started, t.runIsLocal = e.run, now, t.everyReplica
	e.spec, e.task, e.allowed, e.began, e.next, e.rare = t.spec, t, s.whileActive, now, next, period >= rarely
	if _, delayed := t.delay(); delayed {
		e.next = never
	}
	if t.everyReplica {
		e.allowed = s.engine.Notice
	}
	if e.plan = (work.Plan{Details: e.run.Details(slot), Log: cmp.Or(t.log, s.log), Timeout: t.timeout}); t.retries > 0 {
		e.plan.Retry = s.retrier(e)
	}
	return nil
}

// execute carries out a run that needs no claim, and returns the time at its end.
func (s *Scheduler) execute(e *execution) (ended instant) {
	defer e.run.Recycle()
	e.run.Execute(&e.plan, e.fn, func(r work.Result) { ended = s.end(e, r, func() {}) })
	return ended
}

func (s *Scheduler) retrier(run *execution) func(work.Result) (again, cut bool) {
	e := *run // a copy, so that only a run with retries is on the heap
	return func(failed work.Result) (again, cut bool) {
		wait := work.Backoff{First: e.backoff, Longest: valid.Longest}.After(failed.Attempt)
		if failed.Attempt > e.retries || s.now().add(wait) >= e.next {
			return false, false
		}
		if c := e.run.Context(); !work.Sleep(e.allowed, wait, c.Done()) || c.Err() != nil {
			return false, true
		}
		s.logRetry(&e, failed)
		return true, false
	}
}

// end records a run's result, frees its task, and returns the time. It calls
// locked under the lock, before the task can run again.
func (s *Scheduler) end(e *execution, r work.Result, locked func()) instant {
	t, now := e.task, s.now()
	took, unlogged, logged := max(0, now.sub(e.began)), 0, true
	s.mu.Lock()
	t.run, t.took, t.outcome = nil, took, uint8(slices.Index(outcomes[:], r.Outcome))
	t.runs++
	switch r.Outcome {
	case ctx.Succeeded:
		t.succeeded = now
	case ctx.Failed, ctx.TimedOut:
		t.failures++
		unlogged, logged = t.troubled().failed(r.Err, now)
	}
	if locked(); t.removed {
		delete(s.tasks, t.work.Name)
	} else {
		s.mode.ended(t, now)
	}
	s.mu.Unlock()
	if logged {
		s.logEnd(e, r, took, unlogged)
	}
	wiring.Of(s.sd).ReportIfKilled(e.work, r)
	if e.once && cutShort(r) && r.Attempt > 0 {
		s.abandon(e)
	}
	return now
}

// cutShort reports whether a run was kept from finishing, rather than failed.
func cutShort(r work.Result) bool { return r.Outcome == ctx.Cancelled || r.RetryCut }
