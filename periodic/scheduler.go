package periodic

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"go.uber.org/fx"
	"go.uber.org/zap"

	"github.com/lastcall/lastcall/ctx"
	"github.com/lastcall/lastcall/internal/store"
	"github.com/lastcall/lastcall/internal/wiring"
	"github.com/lastcall/lastcall/internal/work"
	"github.com/lastcall/lastcall/release"
	"github.com/lastcall/lastcall/shutdown"
)

// The errors of a Scheduler's methods, wrapped with the task's name. During a
// shutdown, Trigger also gives ctx.ErrShutdown.
var (
	ErrNotFound = errors.New("there is no such task")
	ErrRunning  = errors.New("it is already running")
	ErrInactive = errors.New("no active replica has it: this one is standby, or has not started")
)

// Scheduler runs tasks. Its methods are safe from any goroutine, a task's too.
type Scheduler struct {
	sd       *shutdown.Coordinator
	engine   *work.Engine
	log      *zap.Logger // the author's, for the tasks themselves
	injected *zap.Logger // log as fx gave it, to tell it from that of an fx.Module
	wall     func() time.Time
	mode     mode

	mu              sync.Mutex // guards the mode and the tasks too
	tasks           map[string]*task
	started, active bool
	whileActive     context.Context // ends at a demotion or the notice
	endActive       context.CancelCauseFunc
}

// A mode decides when each task runs: [alone] by this process's clock, or as a
// [fleet] by claims in a store. It starts a run by begin, and finishes it by end.
// Another way of sharing slots between replicas is another mode, chosen in newScheduler.
type mode interface {
	// These are called under the scheduler's lock.
	start()                     // the service has started, and every task is armed
	roleChanged()               // before the tasks are armed again
	isPaused(name string) bool  // a task that is added under the name
	arm(t *task, now instant)   // t is new, the service has started or the role has changed
	remove(t *task)             // it may still be running
	ended(t *task, now instant) // t is free again
	next(t *task) time.Time     // when t is expected to run

	// These are not.
	setPaused(c context.Context, t *task, paused bool) error
	trigger(c context.Context, t *task) error
}

func newScheduler(sd *shutdown.Coordinator, log *zap.Logger, state *release.State, replica *store.Replica, lc fx.Lifecycle) *Scheduler {
	s := &Scheduler{sd: sd, engine: wiring.Of(sd).Engine, log: log.WithOptions(sd.OnFatal()), injected: log, wall: time.Now, tasks: map[string]*task{}}
	local := &alone{s: s, alarm: never}
	if s.mode = local; replica != nil {
		s.mode = newFleet(local, replica, lc)
	}
	state.Follow(s.become)
	start := s.start
	if s.engine.OneOff != "" {
		start = s.startOneOff
	}
	wiring.Of(sd).AfterStart(start)
	return s
}

func (s *Scheduler) now() instant { return instant(s.wall().UnixNano()) }

// Add registers a task, before or after the start. The name must be unique, and
// at most 200 bytes. A panic or error in run is logged, and the next slot runs.
// A slot that comes during a run is skipped. A Schedule's Next must be quick, and
// must not call the Scheduler.
func (s *Scheduler) Add(name string, schedule Schedule, run func(context.Context) error, opts ...Option) error {
	spec, err := newSpec(name, schedule, run, opts)
	if err != nil {
		return fmt.Errorf("task %q: %w", name, err)
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	t := s.tasks[name]
	switch {
	case t == nil:
		t = new(task)
		s.tasks[name] = t
	case !t.removed:
		return fmt.Errorf("task %q: the name is taken", name)
	}
	// A removed task that is still running keeps its entry, so that its successor cannot overlap it.
	t.spec, t.removed, t.paused = spec, false, s.mode.isPaused(name)
	s.mode.arm(t, s.now())
	return nil
}

// Remove ends a task's schedule and frees its name. A run in progress goes on. A
// task that is added under the name later is a new one: it has missed nothing,
// and is not paused.
func (s *Scheduler) Remove(name string) error {
	return s.with(name, func(t *task) error {
		s.mu.Lock()
		defer s.mu.Unlock()
		if t.removed { // by another call, just now
			return ErrNotFound
		}
		t.removed = true
		if s.mode.remove(t); t.run == nil {
			delete(s.tasks, name)
		}
		return nil
	})
}

// Pause holds back a task's slots until Resume. A run in progress goes on. With a
// store, the pause holds for the whole fleet and outlives restarts.
func (s *Scheduler) Pause(c context.Context, name string) error {
	return s.with(name, func(t *task) error { return s.mode.setPaused(c, t, true) })
}

// Resume undoes Pause. The slots in between are not made up.
func (s *Scheduler) Resume(c context.Context, name string) error {
	return s.with(name, func(t *task) error { return s.mode.setPaused(c, t, false) })
}

// Trigger starts a run now, even of a paused task, and does not wait for it.
// With a store, the run goes to one replica of the active release.
func (s *Scheduler) Trigger(c context.Context, name string) error {
	return s.with(name, func(t *task) error { return s.mode.trigger(c, t) })
}

// Observe has o told of every run that begins from now on.
func (s *Scheduler) Observe(o ctx.Observer) { s.engine.Observe(o, work.Task, work.Finish) }

// with calls fn, outside the lock, for the task of a name.
func (s *Scheduler) with(name string, fn func(*task) error) error {
	s.mu.Lock()
	t := s.tasks[name]
	found := t != nil && !t.removed
	s.mu.Unlock()
	err := ErrNotFound
	if found {
		err = fn(t)
	}
	if err != nil {
		return fmt.Errorf("task %q: %w", name, err)
	}
	return nil
}

func (s *Scheduler) mayRun(t *task) bool { return s.started && (s.active || t.everyReplica) }

func (s *Scheduler) start() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.started = true
	now := s.now()
	for _, t := range s.tasks {
		s.mode.arm(t, now)
	}
	s.mode.start()
}

func (s *Scheduler) become(role release.Role) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.active == (role == release.Active) {
		return
	}
	if s.active = !s.active; s.active {
		s.whileActive, s.endActive = context.WithCancelCause(s.engine.Notice)
	} else {
		s.endActive(ctx.ErrDemoted)
	}
	s.mode.roleChanged()
	now := s.now()
	for _, t := range s.tasks {
		if !t.everyReplica {
			s.mode.arm(t, now)
		}
		if !s.active && t.run != nil && !t.runIsLocal {
			s.demote(t)
		}
	}
}

// demote cancels t's run, or a Finish one if the process stays standby for a budget.
func (s *Scheduler) demote(t *task) {
	if t.run.Work().Kind != work.Finish {
		t.run.Cancel(ctx.ErrDemoted)
		return
	}
	c, demotion := t.run.Context(), s.whileActive
	cut := time.AfterFunc(wiring.Of(s.sd).Budget(), func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		if s.whileActive == demotion && t.run != nil && c.Err() == nil { // a promotion replaces the context
			wiring.Of(s.sd).ReportUnfinished(t.work, "did not finish within a budget of the demotion")
			t.run.Cancel(ctx.ErrDemoted)
		}
	})
	context.AfterFunc(c, func() { cut.Stop() })
}
