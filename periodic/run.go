package periodic

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/lastcall/lastcall/ctx"
	"github.com/lastcall/lastcall/internal/valid"
	"github.com/lastcall/lastcall/shutdown"
)

// execution is one run, with all that it needs outside the scheduler's lock.
type execution struct {
	spec
	task      *task
	run       *shutdown.Run
	claim     *claim // nil unless the run went through a store
	details   ctx.Run
	observers []ctx.Observer
	demoted   <-chan struct{}
	began     instant
	next      instant // retries give up rather than pass it
	rare      bool    // its success is worth a line in the log

	outcome ctx.Outcome
	err     error
	cut     bool // a retry was still to come
}

var errExited = errors.New("the task's goroutine exited without returning")

// begin takes a run of t through the gate. s.mu is held.
func (s *Scheduler) begin(parent context.Context, t *task, slot, next, now instant) (execution, error) {
	run, err := s.sd.Admit(parent, &t.work)
	if err != nil {
		return execution{}, err
	}
	t.run, t.started = run, now
	e := execution{
		spec: t.spec, task: t, run: run, observers: s.observers, began: now, next: next,
		details: ctx.Run{Name: t.work.Name(), ID: ctx.NewID(), Slot: slot.time(), Attempt: 1},
	}
	if d, delayed := t.delay(); delayed {
		e.next, e.rare = never, d >= rarely
	} else {
		e.rare = e.next.sub(slot.add(t.jitter)) >= rarely
	}
	if !t.everyReplica {
		e.demoted = s.demoted
	}
	return e, nil
}

// execute carries out a run that has begun, and returns the time at its end.
func (s *Scheduler) execute(e *execution) (ended instant) {
	e.outcome, e.err = ctx.Failed, errExited
	defer func() {
		if e.claim != nil {
			e.claim.hold.Done()
		}
		ended = s.now()
		s.end(e, ended)
		e.run.Release()
	}()
	if panicked := e.run.Do(func(c context.Context) error {
		if e.claim != nil {
			if err := s.fleet.admit(c, e); err != nil {
				e.outcome, e.err, e.claim.unstarted = ctx.Cancelled, err, true
				return nil
			}
		}
		c = ctx.WithRun(c, s.log, e.details)
		s.observed(c, e, e.observers)
		return nil
	}); panicked != nil {
		e.outcome, e.err = ctx.Failed, panicked // in an observer
	}
	return
}

func (s *Scheduler) observed(c context.Context, e *execution, observers []ctx.Observer) {
	if len(observers) > 0 {
		c, ended := observers[0].Observe(c, e.details)
		defer func() { ended(e.outcome, e.err) }()
		s.observed(c, e, observers[1:])
		return
	}
	e.attempt(c)
	for wait := e.backoff; e.err != nil && e.details.Attempt <= e.retries; wait = min(2*wait, valid.Longest) {
		if e.outcome == ctx.Cancelled || s.now().add(wait) >= e.next {
			return
		}
		if e.cut = !s.sleep(c, e, wait); e.cut {
			return
		}
		s.logRetry(e)
		e.details.Attempt++
		e.attempt(ctx.WithRun(c, s.log, e.details))
	}
}

func (e *execution) attempt(c context.Context) {
	if e.timeout > 0 {
		var cancel context.CancelFunc
		c, cancel = context.WithTimeout(c, e.timeout)
		defer cancel()
	}
	err := shutdown.Recover(func() error { return e.fn(c) })
	e.outcome, e.err = ctx.OutcomeOf(c, err), err
}

// sleep waits out a backoff, and reports whether a retry may follow.
func (s *Scheduler) sleep(c context.Context, e *execution, d time.Duration) bool {
	select {
	case <-time.After(d):
		return s.sd.Stage() < shutdown.Notice && c.Err() == nil
	case <-c.Done():
	case <-s.sd.Stopping():
	case <-e.demoted:
	}
	return false
}

// end records a run's result and frees its task.
func (s *Scheduler) end(e *execution, now instant) {
	t := e.task
	s.mu.Lock()
	t.run, t.took = nil, max(0, now.sub(e.began))
	t.outcome = uint8(slices.Index(outcomes[:], e.outcome))
	t.runs++
	held, wanted := 0, true
	switch e.outcome {
	case ctx.Succeeded:
		t.succeeded = now
	case ctx.Failed, ctx.TimedOut:
		t.failures++
		held, wanted = t.troubled().failed(e.err, now)
	}
	if e.claim != nil {
		s.fleet.ended(e)
	}
	switch d, delayed := t.delay(); {
	case t.removed:
		delete(s.tasks, t.work.Name())
	case s.claimed(t):
		s.fleet.requeue(t, s.fleet.storeNow())
	case t.owed:
		s.arm(t, now, true)
	case delayed && s.mayRun(t) && !t.paused:
		s.queue.set(t, now.add(d).add(t.jitter))
		s.attend(now)
	}
	s.mu.Unlock()
	if wanted {
		s.logEnd(e, max(0, now.sub(e.began)), held)
	}
}
