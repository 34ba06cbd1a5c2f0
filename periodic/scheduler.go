package periodic

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"go.uber.org/fx"
	"go.uber.org/zap"

	"github.com/lastcall/lastcall/ctx"
	"github.com/lastcall/lastcall/internal/store"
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
	sd  *shutdown.Coordinator
	log *zap.Logger // the author's, for the tasks themselves

	fleet *fleet // nil without a store

	mu              sync.Mutex
	tasks           map[string]*task
	observers       []ctx.Observer
	started, active bool
	demoted         chan struct{} // closed when this time as active ends
	dispatcher
}

func newScheduler(sd *shutdown.Coordinator, log *zap.Logger, state *release.State, replica *store.Replica, lc fx.Lifecycle) *Scheduler {
	s := &Scheduler{sd: sd, log: log.WithOptions(sd.OnFatal()), tasks: map[string]*task{}, dispatcher: dispatcher{wall: time.Now, alarm: never}}
	if replica != nil {
		s.fleet = newFleet(s, replica)
		lc.Append(fx.StartHook(s.fleet.readPauses))
	}
	state.Follow(s.become)
	sd.AfterStart(s.start)
	return s
}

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
	t.spec, t.removed, t.paused = spec, false, s.fleet != nil && s.fleet.paused[name]
	s.arm(t, s.now(), t.atStart)
	return nil
}

// Remove ends a task's schedule and frees its name. A run in progress goes on. A
// task that is added under the name later is a new one: it has missed nothing,
// and is not paused.
func (s *Scheduler) Remove(name string) error {
	return s.with(name, func(t *task) error {
		t.removed = true
		if !s.claimed(t) {
			s.queue.set(t, never)
		}
		if s.fleet != nil {
			s.fleet.remove(t)
		}
		if t.run == nil {
			delete(s.tasks, name)
		}
		return nil
	})
}

// Pause holds back a task's slots until Resume. A run in progress goes on. With a
// store, the pause holds for the whole fleet and outlives restarts.
func (s *Scheduler) Pause(c context.Context, name string) error {
	return s.control(c, name, (*fleet).pause, func(t *task) error { s.setPaused(t, true); return nil })
}

// Resume undoes Pause. The slots in between are not made up.
func (s *Scheduler) Resume(c context.Context, name string) error {
	return s.control(c, name, (*fleet).resume, func(t *task) error { s.setPaused(t, false); return nil })
}

// setPaused pauses or resumes a task that takes no claim.
func (s *Scheduler) setPaused(t *task, paused bool) {
	if t.paused != paused {
		t.paused = paused
		s.arm(t, s.now(), false)
	}
}

// Trigger starts a run now, even of a paused task, and does not wait for it.
// With a store, the run goes to one replica of the active release.
func (s *Scheduler) Trigger(c context.Context, name string) error {
	return s.control(c, name, (*fleet).trigger, s.startNow)
}

// startNow triggers a task that takes no claim.
func (s *Scheduler) startNow(t *task) error {
	switch {
	case t.run != nil:
		return ErrRunning
	case !s.mayRun(t):
		return ErrInactive
	}
	now := s.now()
	e, err := s.begin(context.Background(), t, now, s.queue.due(t), now)
	if err == nil {
		e.rare = true
		go s.execute(&e)
	}
	return err
}

// Observe has o told of every run that begins from now on.
func (s *Scheduler) Observe(o ctx.Observer) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.observers = append(slices.Clip(s.observers), o)
}

func (s *Scheduler) with(name string, fn func(*task) error) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	err := ErrNotFound
	if t := s.tasks[name]; t != nil && !t.removed {
		err = fn(t)
	}
	if err != nil {
		return fmt.Errorf("task %q: %w", name, err)
	}
	return nil
}

// control is with(name, local), unless there is a store: then shared is called, outside the lock.
func (s *Scheduler) control(c context.Context, name string, shared func(*fleet, context.Context, *task, string) error, local func(*task) error) error {
	if s.fleet == nil {
		return s.with(name, local)
	}
	var found *task
	if err := s.with(name, func(t *task) error { found = t; return nil }); err != nil {
		return err
	}
	if err := shared(s.fleet, c, found, name); err != nil {
		return fmt.Errorf("task %q: %w", name, err)
	}
	return nil
}

func (s *Scheduler) mayRun(t *task) bool { return s.started && (s.active || t.everyReplica) }

func (s *Scheduler) start() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.started = true
	now, shared := s.now(), 0
	for _, t := range s.tasks {
		s.arm(t, now, t.atStart)
		if !t.everyReplica {
			shared++
		}
	}
	if s.fleet != nil {
		s.fleet.open()
	} else if shared > 0 {
		s.sd.Log().Info("no store: every replica of the active release runs each task", zap.Int("tasks", shared), zap.Bool("active", s.active))
	}
}

func (s *Scheduler) become(role release.Role) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.active == (role == release.Active) {
		return
	}
	if s.active = !s.active; s.active {
		s.demoted = make(chan struct{})
		if s.fleet != nil {
			store.Signal(s.fleet.promotions)
		}
	} else {
		close(s.demoted)
		if s.fleet != nil {
			s.fleet.since = s.fleet.replica.Now()
		}
	}
	now := s.now()
	for _, t := range s.tasks {
		if t.everyReplica {
			continue
		}
		s.arm(t, now, t.atStart)
		if !s.active && t.run != nil {
			s.demote(t)
		}
	}
}

// demote cancels t's run, or a Finish one if the process stays standby for a budget.
func (s *Scheduler) demote(t *task) {
	if !t.finish {
		t.run.Cancel(ctx.ErrDemoted)
		return
	}
	c, demotion := t.run.Context(), s.demoted
	cut := time.AfterFunc(s.sd.Settings().Budget, func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		if s.demoted == demotion && t.run != nil && c.Err() == nil { // a promotion replaces the channel
			s.sd.Incomplete(t.work.String() + " did not finish within a budget of the demotion")
			t.run.Cancel(ctx.ErrDemoted)
		}
	})
	context.AfterFunc(c, func() { cut.Stop() })
}
