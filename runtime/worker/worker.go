package worker

import (
	"context"
	"errors"
	"fmt"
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

// An Option changes how a worker runs. A bad one fails the registration.
type Option func(*worker) error

// Restart runs a worker again when it fails, in place of shutting down: after
// first, then twice as long each time, up to longest. A run that has lasted
// longest starts the waits over. None restarts once a shutdown has begun.
func Restart(first, longest time.Duration) Option {
	return func(w *worker) error {
		if first <= 0 || longest < first {
			return fmt.Errorf("option Restart: want a first wait above zero and a longest one no shorter, not %v and %v", first, longest)
		}
		w.restart = &work.Backoff{First: first, Longest: longest}
		return nil
	}
}

// Go calls run on its own goroutine once the service has started, and cancels
// and awaits it in the workers stage. It returns ctx.ErrShutdown after the notice.
//
// A worker fails if it panics, returns an error before it is cancelled, or
// returns at all before a shutdown. Without [Restart] that shuts the service
// down, with exit code 3.
func (r Runner) Go(name string, run func(context.Context) error, opts ...Option) error {
	w := &worker{sd: r.Coordinator, engine: r.engine(), log: r.authorLog(), fn: run}
	if err := invalid("worker", name, run == nil, valid.Options(w, opts)); err != nil {
		return err
	}
	return w.engine.Go(context.Background(), work.Work{Kind: work.Worker, Name: name}, w.supervise)
}

type worker struct {
	sd      *shutdown.Coordinator
	engine  *work.Engine
	log     *zap.Logger
	fn      func(context.Context) error
	restart *work.Backoff // nil if a failure is the service's
}

// attempt fails a worker that returns before the shutdown. During it, ErrShutdown
// is no failure, since a closed pool can return that before the worker is cancelled.
func (w *worker) attempt(c context.Context) error {
	switch err := work.Readable(w.fn(c)); {
	case w.engine.Stopping() && errors.Is(err, ctx.ErrShutdown):
		return nil
	case !w.engine.Stopping() && err == nil:
		return errors.New("it returned before the shutdown")
	default:
		return err
	}
}

func (w *worker) supervise(run *work.Run) {
	plan := work.Plan{Details: run.Details(time.Now()), Log: w.log}
	for failures := 1; ; failures++ {
		r := run.Await(plan, w.attempt)
		log := w.sd.Log().With(plan.Details.Fields()...).With(zap.Int("attempt", r.Attempt))
		switch {
		case !r.Failed():
			if r.Err != nil && !errors.Is(r.Err, context.Canceled) {
				log.Warn("worker stopped with an error", work.ErrorFields(r.Err)...)
			}
			return
		case w.restart == nil || run.Context().Err() != nil:
			w.sd.Fail(run.Work().String(), r.Err)
			return
		case w.engine.Stopping():
			log.Error("worker failed", work.ErrorFields(r.Err)...)
			return
		case time.Since(plan.Details.Slot) >= w.restart.Longest:
			failures = 1
		}
		wait := w.restart.After(failures)
		log.Error("worker failed", append(work.ErrorFields(r.Err), zap.Stringer("restart_in", wait))...)
		if !work.Sleep(w.engine.Notice, wait, nil) {
			return
		}
		plan.Details.Slot, plan.Details.Attempt = time.Now(), r.Attempt+1
	}
}
