// Package periodic runs tasks on a schedule, while the release is active.
//
// Unlike a ticker or a bare cron library, a task never overlaps itself, survives
// its own panics, keeps the same slots across restarts, and is cancelled and
// awaited at shutdown. With a store, each slot goes to one replica.
package periodic

import (
	"context"

	"go.uber.org/fx"
)

// Module provides *Scheduler. The runtime includes it.
var Module = fx.Provide(fx.Annotate(newScheduler, fx.ParamTags("", "", "", `optional:"true"`, "")))

// Task runs a method of T, which fx injects. See [Scheduler.Add].
func Task[T any](name string, s Schedule, method func(T, context.Context) error, opts ...Option) fx.Option {
	return fx.Invoke(func(sch *Scheduler, receiver T) error {
		if method == nil {
			return sch.Add(name, s, nil)
		}
		return sch.Add(name, s, func(c context.Context) error { return method(receiver, c) }, opts...)
	})
}

// Func runs a function. See [Scheduler.Add].
func Func(name string, s Schedule, run func(context.Context) error, opts ...Option) fx.Option {
	return fx.Invoke(func(sch *Scheduler) error { return sch.Add(name, s, run, opts...) })
}
