// Package periodic runs tasks on a schedule, while the release is active.
//
// Unlike a ticker or a bare cron library, a task never overlaps itself, survives
// its own panics, keeps the same slots across restarts, and is cancelled and
// awaited at shutdown. With a store, each slot goes to one replica.
package periodic

import (
	"context"
	"slices"

	"go.uber.org/fx"
	"go.uber.org/zap"
)

// Module provides *Scheduler. The runtime includes it.
var Module = fx.Provide(fx.Annotate(newScheduler, fx.ParamTags("", "", "", `optional:"true"`, "")))

// Task runs a method of T, which fx injects. See [Func].
func Task[T any](name string, s Schedule, method func(T, context.Context) error, opts ...Option) fx.Option {
	return fx.Invoke(func(sch *Scheduler, log *zap.Logger, receiver T) error {
		if method == nil {
			return sch.Add(name, s, nil)
		}
		return sch.Add(name, s, func(c context.Context) error { return method(receiver, c) }, sch.withLogger(log, opts)...)
	})
}

// Func runs a function, with the logger of the fx.Module that it is in. See [Scheduler.Add].
func Func(name string, s Schedule, run func(context.Context) error, opts ...Option) fx.Option {
	return fx.Invoke(func(sch *Scheduler, log *zap.Logger) error {
		return sch.Add(name, s, run, sch.withLogger(log, opts)...)
	})
}

// withLogger adds the logger of a task's fx.Module. Most tasks have the scheduler's,
// and a copy for each would nearly double their memory.
func (s *Scheduler) withLogger(log *zap.Logger, opts []Option) []Option {
	if log == s.injected {
		return opts
	}
	return append(slices.Clip(opts), func(o *options) error { o.log = log.WithOptions(s.sd.OnFatal()); return nil })
}
