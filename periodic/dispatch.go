package periodic

import (
	"context"
	"time"
)

// A goroutine runs due tasks one after another, until none is left. Before each
// run it makes sure that the others will start even if that run blocks:
//
//	the run                                  the tasks that are due behind it go to
//	may block                                a new goroutine, at once
//	is quick, to judge by the task's last    the same goroutine, afterwards
//	was taken for quick, and has blocked     a new goroutine, which the timer starts
//
// After the last case no run is taken for quick until nothing is due, so however
// many block, the others wait for the timer once. Quick runs have a case of their
// own because a new goroutine costs more than they do: BenchmarkAligned shows it.
const (
	quick      = 20 * time.Microsecond
	quickLimit = 900 * time.Microsecond // when the timer looks in on a quick run

	// longestSleep bounds how late a jump of the wall clock is noticed, since timers
	// run on the monotonic one.
	longestSleep = time.Second
)

// ensureWakeUp makes sure that a goroutine comes to the queue in time, however long
// the caller is about to block.
func (a *alone) ensureWakeUp(now instant) {
	first := a.queue.first()
	if a.quickSince != 0 {
		first = max(first, now.add(quickLimit))
	}
	switch {
	case a.starting || first == never:
	case first <= now:
		a.starting = true
		go a.dispatch(func(instant) { a.starting = false })
	case first < a.alarm:
		a.alarm = min(first, now.add(longestSleep))
		if a.timer == nil {
			a.timer = time.AfterFunc(a.alarm.sub(now), func() { a.dispatch(a.timerFired) })
		} else {
			a.timer.Reset(a.alarm.sub(now))
		}
	}
}

// dispatch calls arrived under the lock, and then runs due tasks on this goroutine.
func (a *alone) dispatch(arrived func(now instant)) {
	a.s.mu.Lock()
	now := a.s.now()
	arrived(now)
	a.s.mu.Unlock()
	for e := new(execution); a.beginNext(e, now); {
		now = a.s.execute(e)
	}
}

// beginNext replaces e, this goroutine's last run, with its next, if it has one.
func (a *alone) beginNext(e *execution, now instant) bool {
	a.s.mu.Lock()
	defer a.s.mu.Unlock()
	if a.s.engine.Stopping() {
		return false
	}
	if a.quickSince != 0 && a.quickSince != e.began { // another goroutine is in a quick run
		if now.sub(a.quickSince).Abs() < quickLimit/2 {
			a.ensureWakeUp(now)
			return false
		}
		a.quickBlocked = true
	}
	if !a.take(e, now) {
		a.ensureWakeUp(now) // first, which keeps wake-ups for quick runs quickLimit apart
		a.quickSince, a.quickBlocked = 0, false
		return false
	}
	if a.quickSince = 0; !a.quickBlocked && 0 < e.task.took && e.task.took < quick {
		a.quickSince = e.began
	}
	a.ensureWakeUp(now)
	return true
}

// take begins the first due run, skipping the slots of tasks that are running.
func (a *alone) take(e *execution, now instant) bool {
	for a.queue.first() <= now {
		t := a.queue.head()
		slot := a.queue.first().add(-t.jitter)
		period, delayed := t.delay()
		if delayed {
			a.queueWarning(t, now)
		} else {
			t.slot = slot
			a.advance(t, now)
			period = a.queue.due(t).sub(slot) - t.jitter
		}
		if t.run == nil {
			return a.s.begin(context.Background(), e, t, slot.time(), period, a.queue.due(t), now) == nil
		}
		a.s.overrun(t, now)
	}
	return false
}

// timerFired moves Delay tasks with a wall clock that was set back, since their
// interval is elapsed time.
func (a *alone) timerFired(now instant) {
	at := time.Now()
	jump := now.sub(a.seenWall) - at.Sub(a.seenAt)
	if !a.seenAt.IsZero() && jump < -longestSleep {
		for _, t := range a.queue.all() {
			if d, delayed := t.delay(); delayed && a.queue.due(t) > now.add(d).add(t.jitter) {
				a.queue.set(t, max(now, a.queue.due(t).add(jump)))
			}
		}
	}
	a.alarm, a.seenWall, a.seenAt = never, now, at
}
