package periodic

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"go.uber.org/zap"

	"github.com/lastcall/lastcall/ctx"
	"github.com/lastcall/lastcall/internal/env"
	"github.com/lastcall/lastcall/internal/wiring"
	"github.com/lastcall/lastcall/internal/work"
)

var errStandby = errors.New("this release is standby: run it from the active one, or set LASTCALL_ROLE=active")

// startOneOff takes the place of start under LASTCALL_RUN: it runs one task, and
// begins the shutdown. The mode is never started, so no other task runs or is registered.
func (s *Scheduler) startOneOff() {
	name := s.engine.OneOff
	s.sd.Log().Info("LASTCALL_RUN is set: one task runs, with no listener and no other work", zap.String("task", name))
	waiting, err := s.engine.Admit(context.Background(), work.Work{Kind: work.Start})
	if err != nil {
		return
	}
	go func() {
		defer waiting.Done()
		if !s.engine.AwaitStart() {
			return
		}
		// The coordinator reports a run that a shutdown has kept from starting.
		if err := s.launchOneOff(waiting.Context(), name); err != nil && !errors.Is(err, ctx.ErrShutdown) {
			s.sd.Fail("start", &env.Error{Name: "LASTCALL_RUN", Value: name, Err: err})
		}
	}()
}

// launchOneOff begins the run, once it has the claim that it needs.
func (s *Scheduler) launchOneOff(c context.Context, name string) error {
	s.mu.Lock()
	t, err := s.oneOffTask(name)
	f, stored := s.mode.(*fleet)
	claimed := err == nil && stored && !t.everyReplica
	s.mu.Unlock()
	switch {
	case err != nil:
		return err
	case claimed:
		return f.claimAndLaunch(c, name)
	}
	e, err := s.beginOneOff(context.Background(), name)
	if err == nil {
		go s.executeOneOff(e, func(work.Result) {})
	}
	return err
}

// oneOffTask returns the task of a name, if it may run here now. s.mu is held.
func (s *Scheduler) oneOffTask(name string) (*task, error) {
	switch t := s.tasks[name]; {
	case len(s.tasks) == 0:
		return nil, fmt.Errorf("%w: the service has none", ErrNotFound)
	case t == nil:
		return nil, fmt.Errorf("%w; the nearest are %q", ErrNotFound, env.Nearest(name, slices.Collect(maps.Keys(s.tasks))))
	case !s.active && !t.everyReplica:
		return nil, errStandby
	default:
		return t, nil
	}
}

// beginOneOff takes the run through the gate. No slot follows it, so it has all its retries.
func (s *Scheduler) beginOneOff(parent context.Context, name string) (*execution, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	t, err := s.oneOffTask(name)
	if err != nil {
		return nil, err
	}
	e, now := new(execution), s.now()
	return e, s.begin(parent, e, t, now.time(), rarely, never, now)
}

// executeOneOff carries out the run, calls record, and makes the exit code of the result.
func (s *Scheduler) executeOneOff(e *execution, record func(work.Result)) {
	defer e.run.Done()
	run := func(c context.Context) error {
		err := e.fn(c)
		if err == nil && c.Err() != nil { // many tasks stop so, half done
			return work.Permanent(fmt.Errorf("it was cancelled before it returned: %w", context.Cause(c)))
		}
		return err
	}
	e.run.Execute(&e.plan, run, func(r work.Result) {
		s.end(e, r, func() {})
		controls := wiring.Of(s.sd)
		if cutShort(r) && !controls.Reported(e.work) {
			controls.ReportUnfinished(e.work, fmt.Sprint("was cut short: ", cmp.Or(context.Cause(e.run.Context()), context.Cause(e.allowed))))
		}
		record(r)
		if !cutShort(r) {
			s.awaitJobs()
			if r.Outcome == ctx.Succeeded {
				controls.OneOffSucceeded.Store(true)
			} else {
				s.sd.Fail(e.work.String(), r.Err)
			}
		}
		s.sd.Stop("the run ended")
	})
}

// awaitJobs waits until the pools are idle, for a budget at most or until a signal.
// The shutdown closes them, and would refuse a job that another job submits.
func (s *Scheduler) awaitJobs() {
	c, cancel := context.WithTimeout(s.engine.Notice, wiring.Of(s.sd).Budget())
	defer cancel()
	isJob := func(kind work.Kind, _ bool) bool { return kind == work.Job }
	for c.Err() == nil && len(s.engine.Running(isJob)) > 0 {
		work.Sleep(c, 50*time.Millisecond, nil)
	}
}
