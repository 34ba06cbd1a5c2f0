package worker

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"go.uber.org/fx"
	"go.uber.org/zap"

	"github.com/lastcall/lastcall/ctx"
	"github.com/lastcall/lastcall/internal/wiring"
	"github.com/lastcall/lastcall/internal/work"
	"github.com/lastcall/lastcall/release"
	"github.com/lastcall/lastcall/shutdown"
)

func init() {
	wiring.Linked = append(wiring.Linked,
		fx.Provide(func() *role { return new(role) }),
		fx.Invoke(func(r *role, state *release.State) { state.Follow(r.become) }))
}

// role passes the process's role on to its WhileActive work. It stands between a
// Runner and the release.State so that the role's source can itself take a Runner.
type role struct {
	mu     sync.Mutex
	active bool
	loops  []*activeLoop
}

func (r *role) add(l *activeLoop) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.loops = append(r.loops, l); r.active {
		l.promote()
	}
}

func (r *role) become(now release.Role) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.active = now == release.Active
	for _, l := range r.loops {
		if r.active {
			l.promote()
		} else if l.cancel != nil {
			l.demote()
		}
	}
}

// activeLoop is a worker, or a consumer's fetching, that has one run for each promotion.
type activeLoop struct {
	sd     *shutdown.Coordinator
	engine *work.Engine
	parent context.Context
	work   work.Work
	loop   func(*work.Run)

	turn    chan struct{}            // holds a token while loop runs
	running atomic.Pointer[work.Run] // the run that has the turn
	cancel  context.CancelCauseFunc  // of the last promotion; guarded by the role's lock
}

// promote starts a run, which first waits for the one that was demoted to return.
func (l *activeLoop) promote() {
	var c context.Context
	c, l.cancel = context.WithCancelCause(l.parent)
	_ = l.engine.Go(c, l.work, func(run *work.Run) { // refused only during a shutdown
		select {
		case l.turn <- struct{}{}:
			l.running.Store(run)
			defer func() { l.running.Store(nil); <-l.turn }()
			if c.Err() == nil && !l.engine.Stopping() {
				l.loop(run)
			}
		case <-run.Context().Done():
		}
	})
}

// demote cancels the run, and warns if it has not returned within a budget.
func (l *activeLoop) demote() {
	l.cancel(ctx.ErrDemoted)
	run, budget := l.running.Load(), wiring.Of(l.sd).Budget()
	if run == nil {
		return
	}
	time.AfterFunc(budget, func() {
		if l.running.Load() == run {
			l.sd.Log().Warn("still running after the demotion: it must return once cancelled, and cannot start again until it does",
				l.work.Field(), zap.Stringer("budget", budget))
		}
	})
}
