package periodic

import (
	"context"
	"time"

	"go.uber.org/zap"

	"github.com/lastcall/lastcall/shutdown"
)

// longestSleep bounds how late a jump of the wall clock is noticed, since timers
// run on the monotonic one.
const longestSleep = time.Second

// Handing the queue to another goroutine costs more than a quick run, so it is
// not done for a task whose last run was that quick. The timer then stands
// lookout, in case this run blocks.
const (
	quick   = 20 * time.Microsecond
	lookout = 900 * time.Microsecond
)

// dispatcher starts runs when they are due. It has no goroutine while idle: one
// timer starts one, which runs due tasks until none is left.
type dispatcher struct {
	queue    queue
	wall     func() time.Time
	timer    *time.Timer
	alarm    instant // when the timer fires, or never
	scouting bool    // a goroutine is on its way to the queue
	sprint   instant // the start of the quick run in progress, or 0
	wary     bool    // such a run blocked, so none is trusted until nothing is due

	seenWall instant   // the clocks at the last wake-up, to detect a jump
	seenAt   time.Time // monotonic
}

func (d *dispatcher) now() instant { return instant(d.wall().UnixNano()) }

// arm queues t for its next slot, or at once, or takes it out if it may not run.
func (s *Scheduler) arm(t *task, now instant, atOnce bool) {
	_, delayed := t.delay()
	t.owed = atOnce && t.run != nil && !s.claimed(t)
	switch {
	case s.claimed(t):
		s.fleet.arm(t)
	case !s.mayRun(t) || t.paused || t.removed:
		s.queue.set(t, never)
	case delayed && t.run != nil:
		s.watch(t, now)
	case atOnce && t.run == nil && now >= t.slot, delayed:
		s.queue.set(t, now.add(t.jitter))
	default:
		s.advance(t, now)
	}
	s.attend(now)
}

// advance queues t for its first slot after now, so that missed slots collapse.
func (s *Scheduler) advance(t *task, now instant) {
	next := s.slotAfter(t, max(t.slot, now.add(-t.jitter)))
	if next != never {
		next = next.add(t.jitter)
	}
	s.queue.set(t, next)
}

func (s *Scheduler) slotAfter(t *task, i instant) instant {
	next, err := t.after(i)
	if err != nil {
		s.sd.Log().With(zap.String("task", t.work.Name())).Error("a task's schedule failed, so it will not run again", shutdown.ErrorFields(err)...)
	}
	return next
}

// watch queues a running Delay task, which has no next slot, for a warning.
func (s *Scheduler) watch(t *task, now instant) {
	d, _ := t.delay()
	s.queue.set(t, now.add(max(d, reminder)))
}

// attend makes sure that somebody comes to the queue in time, however long the
// caller is about to block. That keeps a slow task from delaying the others.
func (s *Scheduler) attend(now instant) {
	first := s.queue.first()
	if s.sprint != 0 {
		first = max(first, now.add(lookout))
	}
	switch {
	case s.scouting || first == never:
	case first <= now:
		s.scouting = true
		go s.scout()
	case first < s.alarm || s.alarm == never:
		s.alarm = min(first, now.add(longestSleep))
		if s.timer == nil {
			s.timer = time.AfterFunc(s.alarm.sub(now), s.wake)
		} else {
			s.timer.Reset(s.alarm.sub(now))
		}
	}
}

func (s *Scheduler) wake() {
	s.mu.Lock()
	s.alarm = never
	now := s.now()
	s.followClock(now)
	s.dispatch(now)
}

func (s *Scheduler) scout() {
	s.mu.Lock()
	s.scouting = false
	s.dispatch(s.now())
}

// dispatch runs due tasks on this goroutine until none is left. It is entered
// with s.mu held, and releases it.
func (s *Scheduler) dispatch(now instant) {
	var mine instant
	for s.sd.Stage() < shutdown.Notice {
		if s.sprint != 0 && s.sprint != mine {
			if now.sub(s.sprint).Abs() < lookout/2 {
				break // that goroutine is about to come back
			}
			s.wary = true
		}
		e, ok := s.take(now)
		if !ok {
			mine, s.wary = s.sprint, false
			break
		}
		if mine = 0; !s.wary && 0 < e.task.took && e.task.took < quick {
			mine = now
		}
		s.sprint = mine
		s.attend(now)
		s.mu.Unlock()
		now = s.execute(&e)
		s.mu.Lock()
	}
	if s.sd.Stage() < shutdown.Notice {
		s.attend(now)
	}
	if s.sprint == mine {
		s.sprint = 0
	}
	s.mu.Unlock()
}

// take begins the first due run, skipping the slots of tasks that are running.
func (s *Scheduler) take(now instant) (execution, bool) {
	for s.queue.first() <= now {
		t, due := s.queue.head(), s.queue.first()
		_, delayed := t.delay()
		slot := due.add(-t.jitter)
		if delayed {
			s.watch(t, now)
		} else {
			t.slot = slot
			s.advance(t, now)
		}
		if t.run == nil {
			e, err := s.begin(context.Background(), t, slot, s.queue.due(t), now)
			return e, err == nil
		}
		if !delayed {
			t.skipped++
		}
		s.warnOverrun(t, now)
	}
	return execution{}, false
}

// followClock moves Delay tasks with a wall clock that was set back, since their
// interval is elapsed time.
func (s *Scheduler) followClock(now instant) {
	at := time.Now()
	jump := now.sub(s.seenWall) - at.Sub(s.seenAt)
	if !s.seenAt.IsZero() && jump < -longestSleep {
		for _, t := range s.tasks {
			if d, delayed := t.delay(); delayed && !s.claimed(t) && t.next != nil && t.due > now.add(d).add(t.jitter) {
				s.queue.set(t, max(now, t.due.add(jump)))
			}
		}
	}
	s.seenWall, s.seenAt = now, at
}
