package work

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"go.uber.org/zap"

	"github.com/lastcall/lastcall/ctx"
)

// Plan is how a run is to be executed. The zero Plan is one attempt without a timeout.
type Plan struct {
	Details ctx.Run       // if zero, new ones with the admission as the slot
	Log     *zap.Logger   // if set, the function's context has it and the details
	Timeout time.Duration // of each attempt
	// Retry is called after an attempt that failed or timed out, unless its error
	// is permanent. It waits out the backoff, and says whether another follows or,
	// if not, whether one was due and the wait was cut short.
	Retry func(failed Result) (again, cut bool)
}

// Result is how a run ended.
type Result struct {
	Outcome  ctx.Outcome
	Err      error // as from Readable; a panic is a *Panic
	Attempt  int   // the last
	RetryCut bool  // another attempt was due
}

// Failed reports whether the function is at fault: it failed, timed out or
// panicked, rather than returned once cancelled.
func (r Result) Failed() bool {
	return r.Outcome == ctx.Failed || r.Outcome == ctx.TimedOut || IsPanic(r.Err)
}

// Observe has o told of every run that begins from now on, of these kinds or,
// with none, of every kind that has observers.
func (e *Engine) Observe(o ctx.Observer, kinds ...Kind) {
	e.mu.Lock()
	defer e.mu.Unlock()
	all := *e.observers.Load()
	for kind, rule := range rules {
		if rule.observed && (kinds == nil || slices.Contains(kinds, Kind(kind))) {
			all[kind] = append(slices.Clip(all[kind]), o)
		}
	}
	e.observers.Store(&all)
}

// Execute calls fn on this goroutine, and then ended. If fn exits the goroutine,
// as runtime.Goexit does, ended is still called but Execute does not return, so
// defer Done. It can be called again. For a job that was dropped it does nothing.
func (r *Run) Execute(p Plan, fn func(context.Context) error, ended func(Result)) {
	if !r.state.CompareAndSwap(waiting, begun) && r.state.Load() == dropped {
		return
	}
	observers := r.engine.observers.Load()[r.kind]
	if p.Details.Attempt == 0 && (p.Log != nil || observers != nil) {
		p.Details = r.Details(r.Admitted())
	}
	var result Result
	Protect(func() error {
		r.observed(p.scope(r.c), observers, &p, fn, &result)
		return nil
	}, func(err error) {
		if err != nil { // the goroutine is exiting, or an observer has panicked
			result.Outcome, result.Err = ctx.Failed, err
		}
		ended(result)
	})
}

// Await is Execute on a goroutine of its own, and so always returns.
func (r *Run) Await(p Plan, fn func(context.Context) error) Result {
	ended := make(chan Result, 1)
	go r.Execute(p, fn, func(result Result) { ended <- result })
	return <-ended
}

func (p *Plan) scope(c context.Context) context.Context {
	if p.Log == nil {
		return c
	}
	return ctx.WithRun(c, p.Log, p.Details)
}

// observed makes the attempts, inside one call of each observer.
func (r *Run) observed(c context.Context, observers []ctx.Observer, p *Plan, fn func(context.Context) error, result *Result) {
	*result = Result{Outcome: ctx.Failed, Err: errExited, Attempt: p.Details.Attempt} // unless fn returns
	if len(observers) > 0 {
		c, ended := observers[0].Observe(c, p.Details)
		defer func() { ended(result.Outcome, result.Err) }()
		r.observed(c, observers[1:], p, fn, result)
		return
	}
	for attempt := c; ; attempt = p.scope(c) {
		last := r.attempt(attempt, p, fn)
		again := false
		if p.Retry != nil && last.Err != nil && last.Outcome != ctx.Cancelled && !IsPermanent(last.Err) {
			again, last.RetryCut = p.Retry(last)
		}
		if !again {
			*result = last
			return
		}
		p.Details.Attempt++
		result.Attempt++
	}
}

func (r *Run) attempt(c context.Context, p *Plan, fn func(context.Context) error) Result {
	if p.Timeout > 0 {
		var cancel context.CancelFunc
		c, cancel = context.WithTimeout(c, p.Timeout)
		defer cancel()
	}
	result := Result{Outcome: ctx.Succeeded, Err: r.call(c, fn), Attempt: p.Details.Attempt}
	if result.Err == nil {
		return result
	}
	// By the clock too, since a call that was given the deadline can fail before the context does.
	switch left, bounded := ctx.Remaining(c); {
	case errors.Is(c.Err(), context.Canceled):
		result.Outcome = ctx.Cancelled
	case c.Err() == nil && (!bounded || left > 0):
		result.Outcome = ctx.Failed
	case p.Timeout > 0:
		result.Err = fmt.Errorf("timed out after %v: %w", p.Timeout, result.Err)
		fallthrough
	default:
		result.Outcome = ctx.TimedOut
	}
	return result
}
