package periodic

import (
	"context"
	"time"

	"go.uber.org/zap"
)

// alone is the mode that runs tasks by this process's clock, and asks nobody. It
// has no goroutine while idle: its timer starts one, in dispatch.go.
type alone struct {
	s     *Scheduler
	queue queue[instant]

	timer        *time.Timer
	alarm        instant // when the timer fires, or never
	starting     bool    // a goroutine has been started, and has yet to reach the queue
	quickSince   instant // the start of the quick run in progress, or 0
	quickBlocked bool    // such a run has blocked, since nothing was last due

	seenWall instant   // the clocks when the timer last fired, to detect a jump
	seenAt   time.Time // monotonic
}

func (a *alone) start() {
	shared := 0
	for _, t := range a.s.tasks {
		if !t.everyReplica {
			shared++
		}
	}
	if shared > 0 {
		a.s.sd.Log().Info("no store: every replica of the active release runs each task", zap.Int("tasks", shared), zap.Bool("active", a.s.active))
	}
}

func (*alone) roleChanged()               {}
func (*alone) isPaused(string) bool       { return false }
func (a *alone) arm(t *task, now instant) { a.enqueue(t, now, t.atStart) }
func (a *alone) remove(t *task)           { a.queue.set(t, never) }
func (a *alone) next(t *task) time.Time   { return a.queue.due(t).time() }

// enqueue queues t for its next slot, or at once, or takes it out if it may not run.
func (a *alone) enqueue(t *task, now instant, atOnce bool) {
	_, delayed := t.delay()
	switch t.owed = atOnce && t.run != nil; {
	case !a.s.mayRun(t) || t.paused || t.removed:
		a.queue.set(t, never)
	case delayed && t.run != nil:
		a.queueWarning(t, now)
	case atOnce && t.run == nil && now >= t.slot, delayed:
		a.queue.set(t, now.add(t.jitter))
	default:
		a.advance(t, now)
	}
	a.ensureWakeUp(now)
}

// advance queues t for its first slot after now, so that missed slots collapse.
func (a *alone) advance(t *task, now instant) {
	a.queue.set(t, a.s.slotAfter(t, max(t.slot, now.add(-t.jitter))).add(t.jitter))
}

// queueWarning queues a running Delay task, which has no next slot, for a warning.
func (a *alone) queueWarning(t *task, now instant) {
	d, _ := t.delay()
	a.queue.set(t, now.add(max(d, reminder)))
}

func (a *alone) ended(t *task, now instant) {
	if d, delayed := t.delay(); t.owed {
		a.enqueue(t, now, true)
	} else if delayed && a.s.mayRun(t) && !t.paused {
		a.queue.set(t, now.add(d).add(t.jitter))
		a.ensureWakeUp(now)
	}
}

func (a *alone) setPaused(_ context.Context, t *task, paused bool) error {
	a.s.mu.Lock()
	defer a.s.mu.Unlock()
	a.applyPause(t, paused)
	return nil
}

func (a *alone) applyPause(t *task, paused bool) {
	if t.paused != paused {
		t.paused = paused
		a.enqueue(t, a.s.now(), false)
	}
}

func (a *alone) trigger(_ context.Context, t *task) error {
	a.s.mu.Lock()
	defer a.s.mu.Unlock()
	switch {
	case t.removed:
		return ErrNotFound
	case t.run != nil:
		return ErrRunning
	case !a.s.mayRun(t):
		return ErrInactive
	}
	e, now := new(execution), a.s.now()
	err := a.s.begin(context.Background(), e, t, now.time(), rarely, a.queue.due(t), now)
	if err == nil {
		go a.s.execute(e)
	}
	return err
}
