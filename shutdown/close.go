package shutdown

import (
	"context"
	"errors"
	"fmt"
	"time"

	"go.uber.org/zap"

	"github.com/lastcall/lastcall/ctx"
)

var errOverran = errors.New("did not finish in time")

type closer struct {
	work *Work
	fn   func(context.Context) error
}

// CloseLast has fn called when all work has ended and every OnStop hook has run,
// in reverse order of registration. It is called even when the start fails. An
// error, a panic or running past the context's end makes the shutdown incomplete.
func (sd *Coordinator) CloseLast(name string, fn func(context.Context) error) {
	sd.mu.Lock()
	defer sd.mu.Unlock()
	sd.closers = append(sd.closers, closer{NewWork(closing, name), fn})
}

// OnStop is like CloseLast, but comes before it. The runtime passes each
// fx.Lifecycle hook here once it has started.
func (sd *Coordinator) OnStop(name string, fn func(context.Context) error) {
	sd.mu.Lock()
	defer sd.mu.Unlock()
	sd.hooks = append(sd.hooks, closer{NewWork(stopping, name), fn})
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
	if !end(sd.plan()).After(now) {
		sd.note(Unfinished{Component: cl.work.String(), Reason: "did not run: no time was left"})
		return
	}
	logged := ctx.WithLogger(context.Background(), sd.Log().With(zap.Stringer("component", cl.work)))
	c, cancel := context.WithDeadline(logged, end(sd.plan()))
	defer cancel()
	run, _ := sd.Admit(c, cl.work) // never refused
	done := make(chan struct{})
	go func() {
		defer close(done)
		run.doOrReport(func(c context.Context) error {
			err := cl.fn(c)
			if c.Err() != nil {
				return errOverran
			}
			return err
		}, func() {})
	}()
	sd.await(done, end)
	sd.name(errOverran.Error(), never, everything)
}

// doOrReport is the whole run of work whose failure makes the shutdown incomplete.
func (r *Run) doOrReport(fn func(context.Context) error, failed func()) {
	defer r.Done()
	err := errExited
	defer func() {
		if err == nil {
			return
		}
		failed()
		r.sd.mu.Lock()
		if !r.named {
			r.named = true
			r.sd.record(Unfinished{Component: r.work().String(), Reason: fmt.Sprint(err)})
		}
		r.sd.mu.Unlock()
		r.sd.Log().With(zap.Stringer("component", r.work())).Error("could not stop", ErrorFields(err)...)
	}()
	err = r.Do(fn)
}
