// Package worker runs the background work that has no schedule:
//
//   - [Run], a worker that lasts as long as the service;
//   - [Jobs], a bounded pool for work that handlers hand off;
//   - [Consume], a consumer of messages from any broker.
//
// Unlike a bare goroutine, each begins when the service has started, is awaited
// at shutdown before its resources close, and is named in the report if it does
// not finish. All three run on every replica, in either role unless a worker or
// consumer has the option [WhileActive].
package worker

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"go.uber.org/fx"
	"go.uber.org/zap"

	"github.com/lastcall/lastcall/ctx"
	"github.com/lastcall/lastcall/internal/wiring"
	"github.com/lastcall/lastcall/internal/work"
	"github.com/lastcall/lastcall/shutdown"
)

// Runner starts work from code, for when names or sizes come from configuration.
// Take it by value in any constructor: fx fills it in, with no module to add.
type Runner struct {
	fx.In
	Coordinator *shutdown.Coordinator
	Logger      *zap.Logger
	Role        *role `optional:"true"` // for WhileActive; exported only so that fx can fill it in
}

// most bounds a pool's size, its queue and a consumer's concurrency.
const most = 10_000_000

// invalid names the work that a registration's faults belong to, if it has any.
func invalid(noun, name string, isNil bool, faults ...error) error {
	if strings.TrimSpace(name) == "" {
		faults = append(faults, errors.New("the name is empty"))
	}
	if isNil {
		faults = append(faults, errors.New("the function is nil"))
	}
	if err := errors.Join(faults...); err != nil {
		return fmt.Errorf("%s %q: %w", noun, name, err)
	}
	return nil
}

func within(what string, n, least int) error {
	if n < least || n > most {
		return fmt.Errorf("want a %s from %d to %d, not %d", what, least, most, n)
	}
	return nil
}

// authorLog is the logger for an author's contexts. The package's own lines go
// through the coordinator's, which cannot block.
func (r Runner) authorLog() *zap.Logger { return r.Logger.WithOptions(r.Coordinator.OnFatal()) }

func (r Runner) engine() *work.Engine { return wiring.Of(r.Coordinator).Engine }

// start has loop run once the service has started or, WhileActive, at each promotion.
func (r Runner) start(parent context.Context, w work.Work, o options, loop func(*work.Run)) error {
	switch {
	case r.engine().OneOff != "" && work.Closed(r.engine().Started) && !r.engine().Stopping():
		return fmt.Errorf("%v: with LASTCALL_RUN no worker or consumer starts: do the work in the task, or submit it to a pool", w)
	case !o.whileActive:
		return r.engine().Go(parent, w, loop)
	case r.Role == nil:
		return fmt.Errorf("%v: option WhileActive needs a Runner that the runtime has filled in", w)
	case r.engine().Stopping():
		return ctx.ErrShutdown
	}
	r.Role.add(&activeLoop{sd: r.Coordinator, engine: r.engine(), parent: parent, work: w, loop: loop, turn: make(chan struct{}, 1)})
	return nil
}

// bind fixes a method's receiver. A nil method stays nil, to be refused.
func bind[T, V any](method func(T, context.Context, V) error, receiver T) func(context.Context, V) error {
	if method == nil {
		return nil
	}
	return func(c context.Context, v V) error { return method(receiver, c, v) }
}
