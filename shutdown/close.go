package shutdown

import (
	"context"
	"errors"
	"fmt"
	"time"

	"go.uber.org/zap"

	"github.com/lastcall/lastcall/ctx"
	"github.com/lastcall/lastcall/internal/work"
)

var errOverran = errors.New("did not finish in time")

type closer struct {
	work work.Work
	fn   func(context.Context) error
}

// CloseLast has fn called when all work has ended and every OnStop hook has run,
// in reverse order of registration. It is called even when the start fails. An
// error, a panic or running past the context's end makes the shutdown incomplete.
func (sd *Coordinator) CloseLast(name string, fn func(context.Context) error) {
	sd.mu.Lock()
	defer sd.mu.Unlock()
	sd.closers = append(sd.closers, closer{work.Work{Kind: work.Closer, Name: name}, fn})
}

// closeAll takes one closer at a time, so that one registered meanwhile runs too.
func (sd *Coordinator) closeAll() {
	for {
		sd.mu.Lock()
		stack := &sd.hooks
		if len(*stack) == 0 {
			stack = &sd.closers
		}
		if len(*stack) == 0 {
			sd.mu.Unlock()
			return
		}
		next := (*stack)[len(*stack)-1]
		*stack = (*stack)[:len(*stack)-1]
		last := len(sd.hooks)+len(sd.closers) == 0
		sd.mu.Unlock()
		sd.close(next, last)
	}
}

func (sd *Coordinator) close(cl closer, last bool) {
	now := time.Now()
	end := func(t timeline) time.Time { return t.hookEnd(now, last) }
	if !end(sd.times()).After(now) {
		sd.record(Unfinished{Component: cl.work.String(), Reason: "did not run: no time was left"})
		return
	}
	logged := cl.work.Context(context.Background(), sd.Log().With(zap.Stringer("component", cl.work)))
	c, cancel := context.WithDeadline(logged, end(sd.times()))
	defer cancel()
	run, _ := sd.engine.Admit(c, cl.work) // never refused
	done := make(chan struct{})
	go func() {
		defer close(done)
		sd.mustSucceed(run, failsIfLate(cl.fn), func() {})
	}()
	// One that returns as its context ends has a moment to give its error.
	sd.await(done, func(t timeline) time.Time { return end(t).Add(min(t.margin(), end(t).Sub(now)) / 8) })
	sd.recordOverdue(errOverran.Error(), work.Never, everything)
}

// failsIfLate makes it an error for fn to return after its context has ended.
func failsIfLate(fn func(context.Context) error) func(context.Context) error {
	return func(c context.Context) error {
		err := fn(c)
		if c.Err() != nil && (err == nil || err == c.Err()) { //nolint:errorlint // one that wraps it says more
			return errOverran
		}
		return err
	}
}

// mustSucceed executes and ends a run, and reports its error as unfinished work.
func (sd *Coordinator) mustSucceed(run *work.Run, fn func(context.Context) error, failed func()) {
	defer run.Done()
	run.Execute(&work.Plan{}, fn, func(r work.Result) {
		if r.Err == nil {
			return
		}
		failed()
		onlyLate := errors.Is(r.Err, errOverran)
		if r.Outcome == ctx.TimedOut && !onlyLate {
			r.Err = fmt.Errorf("%w: %w", errOverran, r.Err)
		}
		u := Unfinished{Component: run.Work().String(), Reason: fmt.Sprint(r.Err)}
		sd.mu.Lock()
		if run.MarkReported() || !onlyLate { // an error is added even if the run was reported as overdue
			sd.unfinished.add(u)
		}
		sd.mu.Unlock()
		sd.Log().With(zap.String("component", u.Component)).Error("could not stop", ErrorFields(r.Err)...)
	})
}
