package work

import (
	"context"
	"runtime"
	"slices"
	"time"

	"go.uber.org/zap"

	"github.com/lastcall/lastcall/ctx"
)

// Plan is how a run is to be executed. The zero Plan is one attempt without a timeout.
type Plan struct {
	Details ctx.Run       // if zero and needed, Execute sets new ones, with the admission as the slot
	Log     *zap.Logger   // if set, the function's context has it and the details
	Timeout time.Duration // of each attempt
	// Retry waits out the backoff after a failure that is not permanent. again
	// starts another attempt, and cut says that the wait was interrupted.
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
//
// The calls down to fn are few and small, since a new goroutine that outgrows its
// first stack costs twice as much: BenchmarkMessage shows it.
func (r *Run) Execute(p *Plan, fn func(context.Context) error, ended func(Result)) {
	if !r.state.CompareAndSwap(waiting, begun) && r.state.Load() == dropped {
		return
	}
	var result Result
	defer func() {
		if v := recover(); v != nil { // in an observer
			result.Outcome, result.Err = ctx.Failed, newPanic(v)
		}
		ended(result)
	}()
	observers := r.engine.observers.Load()[r.kind]
	r.attempts(r.prepare(r.label(), p, observers != nil, &result), observers, p, fn, &result)
}

// Await is Execute on a goroutine of its own, and so always returns.
func (r *Run) Await(p Plan, fn func(context.Context) error) (result Result) {
	done := make(chan struct{})
	go func() {
		defer close(done)
		r.Execute(&p, fn, func(ended Result) { result = ended })
	}()
	<-done
	return result
}

// prepare returns the context of an attempt, and sets its result should fn never return.
func (r *Run) prepare(c context.Context, p *Plan, observed bool, result *Result) context.Context {
	if p.Details.Attempt == 0 && (observed || p.Log != nil) {
		p.Details = r.Details(r.engine.created.Add(r.since))
	}
	if *result = (Result{Outcome: ctx.Failed, Err: errExited, Attempt: p.Details.Attempt}); p.Log == nil {
		return c
	}
	return ctx.WithRun(c, p.Log, p.Details)
}

// attempts calls fn until no retry follows, inside one call of each observer.
func (r *Run) attempts(c context.Context, observers []ctx.Observer, p *Plan, fn func(context.Context) error, result *Result) {
	if len(observers) > 0 {
		r.observe(c, observers, p, fn, result)
		return
	}
	for attempt := c; ; attempt = r.prepare(c, p, false, result) {
		if result.Outcome, result.Err = r.attempt(attempt, p.Timeout, fn); !p.retry(result) {
			return
		}
	}
}

func (r *Run) observe(c context.Context, observers []ctx.Observer, p *Plan, fn func(context.Context) error, result *Result) {
	c, ended := observers[0].Observe(c, p.Details)
	defer func() { ended(result.Outcome, result.Err) }()
	r.attempts(c, observers[1:], p, fn, result)
}

func (p *Plan) retry(last *Result) (again bool) {
	if p.Retry != nil && last.Err != nil && last.Outcome != ctx.Cancelled && !IsPermanent(last.Err) {
		again, last.RetryCut = p.Retry(*last)
	}
	if again {
		p.Details.Attempt++
	}
	return again
}

// attempt is the frame that [TakeStacks] looks for.
//
//go:noinline
func (r *Run) attempt(c context.Context, timeout time.Duration, fn func(context.Context) error) (outcome ctx.Outcome, err error) {
	if timeout > 0 {
		var cancel context.CancelFunc
		c, cancel = context.WithTimeout(c, timeout)
		defer cancel()
	}
	defer func() {
		if v := recover(); v != nil {
			err = newPanic(v)
		}
		outcome, err = r.conclude(c, timeout, err)
	}()
	err = Readable(fn(c))
	runtime.KeepAlive(&r) // keeps r in the stack slot that a traceback prints
	return
}
