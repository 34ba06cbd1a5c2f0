package shutdown

import (
	"slices"
	"time"
)

// Settings are the timings of a shutdown. It never takes longer than their sum.
type Settings struct {
	Drain      time.Duration // LASTCALL_DRAIN: keep serving after the signal
	Budget     time.Duration // LASTCALL_BUDGET: for listeners and workers, after the drain wait
	CloseGrace time.Duration // LASTCALL_CLOSE_GRACE: after the budget; then the process exits
	Immediate  bool          // LASTCALL_SHUTDOWN=immediate: wait for nothing
}

// DefaultSettings fit the 30 s that Kubernetes allows a pod by default.
func DefaultSettings() Settings {
	return Settings{Drain: 3 * time.Second, Budget: 20 * time.Second, CloseGrace: 3 * time.Second}
}

// timeline is the latest time for each step of a shutdown. It can only shrink.
type timeline struct {
	drained, spent, hard time.Time // the ends of the drain wait, the budget and the close grace
	grace                time.Duration
	hurried              bool
}

// newTimeline leaves out the drain wait for a service that was never ready,
// since no balancer knows of it.
func newTimeline(now time.Time, s Settings, wasReady bool) timeline {
	t := timeline{drained: now, grace: s.CloseGrace}
	if wasReady {
		t.drained = now.Add(s.Drain)
	}
	t.spent = t.drained.Add(s.Budget)
	t.hard = t.spent.Add(s.CloseGrace)
	if s.Immediate {
		t.hurry(now, s.CloseGrace)
	}
	return t
}

func (t *timeline) hurry(now time.Time, grace time.Duration) {
	t.hurried = true
	t.grace = min(t.grace, grace)
	// The margin lets a listener with nothing open stop by itself.
	t.drained, t.spent = earlier(t.drained, now), earlier(t.spent, now.Add(t.margin()))
	t.hard = earlier(t.hard, now.Add(t.grace))
}

func (t timeline) drainEnd() time.Time  { return t.drained }
func (t timeline) budgetEnd() time.Time { return t.spent }

// listenersEnd keeps a quarter of the budget for background work.
func (t timeline) listenersEnd() time.Time { return t.spent.Add(-t.spent.Sub(t.drained) / 4) }

// lastLook is when a look for strays is given up. It leaves the closers half the close grace.
func (t timeline) lastLook() time.Time { return t.hard.Add(-t.grace / 2) }

// margin is the time kept back to write the report and exit.
func (t timeline) margin() time.Duration { return min(100*time.Millisecond, t.grace/10) }

// reportBy is when the closers must be done, so that the report can be written.
func (t timeline) reportBy() time.Time { return t.hard.Add(-t.margin()) }

// hookEnd is the deadline of a hook that begins at now. It always leaves time
// for the hooks after it.
func (t timeline) hookEnd(now time.Time, last bool) time.Time {
	if last {
		return t.reportBy()
	}
	if end := t.hard.Add(-min(t.grace, t.hard.Sub(now)) / 2); end.Before(t.reportBy()) {
		return end
	}
	return now.Add(t.reportBy().Sub(now) / 2)
}

func earlier(a, b time.Time) time.Time { return slices.MinFunc([]time.Time{a, b}, time.Time.Compare) }
func later(a, b time.Time) time.Time   { return slices.MaxFunc([]time.Time{a, b}, time.Time.Compare) }
