package worker

import (
	"context"
	"errors"
	"fmt"
	"time"

	"go.uber.org/fx"
	"go.uber.org/zap"

	"github.com/lastcall/lastcall/ctx"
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
		w.restart = &backoff{first: first, longest: longest}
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
	w := &worker{sd: r.Coordinator, log: r.authorLog(), name: name, run: run}
	var faults []error
	for _, apply := range opts {
		if apply != nil {
			faults = append(faults, apply(w))
		}
	}
	if err := invalid("worker", name, run == nil, faults...); err != nil {
		return err
	}
	return w.sd.Go(context.Background(), shutdown.NewWork(shutdown.Worker, name), w.supervise)
}

type worker struct {
	sd      *shutdown.Coordinator
	log     *zap.Logger
	name    string
	run     func(context.Context) error
	restart *backoff // nil if a failure is the service's
}

var errReturned = errors.New("it returned before the shutdown")

func (w *worker) supervise(c context.Context) error {
	for details := newRun("worker", w.name); ; details.Attempt++ {
		began := time.Now()
		err := shutdown.Recover(func() error { return w.run(ctx.WithRun(c, w.log, details)) })
		_, panicked := errors.AsType[*shutdown.Panic](err)
		// A worker can learn of the shutdown before it is cancelled, from a closed pool.
		if stopping(w.sd) && !panicked && (err == nil || errors.Is(err, ctx.ErrShutdown)) {
			return nil
		}
		if err == nil {
			err = errReturned
		}
		log := w.sd.Log().With(details.Fields()...).With(zap.Int("attempt", details.Attempt))

		switch {
		case c.Err() != nil && !panicked && !errors.Is(err, context.Canceled):
			log.Warn("worker stopped with an error", zap.Error(err))
			return nil
		case c.Err() != nil || w.restart == nil:
			return err
		case stopping(w.sd):
			log.Error("worker failed", shutdown.ErrorFields(err)...)
			return nil
		}

		if time.Since(began) >= w.restart.longest {
			w.restart.reset()
		}
		wait := w.restart.next()
		log.Error("worker failed", append(shutdown.ErrorFields(err), zap.Stringer("restart_in", wait))...)
		if !pause(w.sd, wait) {
			return nil
		}
	}
}
