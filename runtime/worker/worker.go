package worker

import (
	"context"
	"errors"
	"time"

	"go.uber.org/fx"
	"go.uber.org/zap"

	"github.com/lastcall/lastcall/ctx"
	"github.com/lastcall/lastcall/internal/valid"
	"github.com/lastcall/lastcall/internal/work"
	"github.com/lastcall/lastcall/shutdown"
)

// Run has a method of T, which fx injects, run as a worker. See [Runner.Go].
func Run[T any](name string, method func(T, context.Context) error, opts ...Option) fx.Option {
	return fx.Invoke(func(r Runner, receiver T) error {
		if method == nil {
			return r.Go(name, nil)
		}
		return r.Go(name, func(c context.Context) error { return method(receiver, c) }, opts...)
	})
}

// Func has a function run as a worker. See [Runner.Go].
func Func(name string, run func(context.Context) error, opts ...Option) fx.Option {
	return fx.Invoke(func(r Runner) error { return r.Go(name, run, opts...) })
}

// Go calls run on its own goroutine once the service has started, and cancels
// and awaits it in the workers stage. It returns ctx.ErrShutdown after the notice.
// With LASTCALL_RUN no worker runs, and a call after the start returns an error.
//
// A worker fails if it panics, returns an error before it is cancelled, or
// returns at all before a shutdown or its demotion. Without [Restart] that shuts
// the service down, with exit code 3.
func (r Runner) Go(name string, run func(context.Context) error, opts ...Option) error {
	w := &worker{sd: r.Coordinator, engine: r.engine(), log: r.authorLog(), fn: run}
	if err := invalid("worker", name, run == nil, valid.Options(&w.options, opts)); err != nil {
		return err
	}
	return r.start(context.Background(), work.Work{Kind: work.Worker, Name: name}, w.options, w.supervise)
}

type worker struct {
	sd      *shutdown.Coordinator
	engine  *work.Engine
	log     *zap.Logger
	fn      func(context.Context) error
	options options
}

// attempt fails a worker that returns unasked. During a shutdown ErrShutdown is no
// failure, since a closed pool can return that before the worker is cancelled.
func (w *worker) attempt(c context.Context) error {
	switch err := work.Readable(w.fn(c)); {
	case w.engine.Stopping() && errors.Is(err, ctx.ErrShutdown):
		return nil
	case !w.engine.Stopping() && c.Err() == nil && err == nil:
		return errors.New("it returned before the shutdown")
	default:
		return err
	}
}

func (w *worker) supervise(run *work.Run) {
	c, plan := run.Context(), work.Plan{Details: run.Details(time.Now()), Log: w.log}
	for failures := 1; ; failures++ {
		r := run.Await(plan, w.attempt)
		log := w.sd.Log().With(plan.Details.Fields()...).With(zap.Int("attempt", r.Attempt))
		switch {
		case !r.Failed():
			if r.Err != nil && !errors.Is(r.Err, context.Canceled) {
				log.Warn("worker stopped with an error", work.ErrorFields(r.Err)...)
			}
			return
		case w.options.restart == nil || errors.Is(context.Cause(c), ctx.ErrShutdown):
			w.sd.Fail(run.Work().String(), r.Err)
			return
		case w.engine.Stopping() || c.Err() != nil:
			log.Error("worker failed", work.ErrorFields(r.Err)...)
			return
		case time.Since(plan.Details.Slot) >= w.options.restart.Longest:
			failures = 1
		}
		wait := w.options.restart.After(failures)
		log.Error("worker failed", append(work.ErrorFields(r.Err), zap.Stringer("restart_in", wait))...)
		if !work.Sleep(w.engine.Notice, wait, c.Done()) || c.Err() != nil {
			return
		}
		plan.Details.Slot, plan.Details.Attempt = time.Now(), r.Attempt+1
	}
}
