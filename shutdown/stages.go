package shutdown

import (
	"time"

	"go.uber.org/zap"

	"github.com/lastcall/lastcall/internal/work"
)

// Stage is how far a service has come. Stages only advance.
type Stage int32

// The stages, in order.
const (
	Starting  Stage = iota // constructors and OnStart hooks run
	Ready                  // the service works
	Notice                 // /ready answers 503, and no background work starts
	Drain                  // requests are served while balancers notice
	Listeners              // listeners close, and accepted requests finish
	Workers                // background work is cancelled and awaited
	Close                  // OnStop hooks run, then the CloseLast ones
)

func (s Stage) String() string {
	return [...]string{"starting", "ready", "notice", "drain", "listeners", "workers", "close"}[s]
}

// stop is the shutdown. Every wait in it is bounded by the timeline.
func (sd *Coordinator) stop() {
	sd.enter(Notice)

	sd.enter(Drain)
	sd.await(nil, timeline.drainEnd)

	sd.enter(Listeners)
	sd.stopListeners()
	sd.await(sd.engine.ListenersIdle, timeline.listenersEnd)

	sd.enter(Workers)
	sd.engine.PassLabelled(work.WorkersCancelled)
	sd.await(sd.engine.Idle, timeline.budgetEnd)
	sd.cut()
	sd.awaitStrays()

	sd.enter(Close)
	sd.closeAll()
}

// notice closes the gate and sets the timeline, on the goroutine of whoever
// asked, so that nothing starts once the request has returned. sd.mu is held.
func (sd *Coordinator) notice(cause string) {
	if sd.engine.Stopping() {
		return
	}
	sd.cause = cause
	sd.timeline = newTimeline(time.Now(), sd.settings, sd.Stage() == Ready)
	sd.entered[Notice] = time.Now()
	sd.stage.Store(int32(Notice))
	sd.engine.Pass(work.Noticed)
}

func (sd *Coordinator) enter(s Stage) {
	fields := []zap.Field{zap.Stringer("stage", s)}
	sd.mu.Lock()
	if s == Notice {
		fields = append(fields, zap.String("cause", sd.cause))
	} else {
		sd.entered[s] = time.Now()
		sd.stage.Store(int32(s))
	}
	sd.mu.Unlock()
	sd.Log().Info("shutdown stage", fields...)
}

// cut names the runs that the budget had no time for, cancels them, and gives
// them a short time to return before their resources close.
func (sd *Coordinator) cut() {
	t := sd.times()
	reason := t.overdue()
	late := sd.recordOverdue(reason, work.BudgetSpent, func(k work.Kind) bool {
		// A listener reports itself. After Hurry, work that has only just been
		// cancelled is left for the second look, below.
		return k != work.Listener && (!t.hurried || k.Finishes())
	})
	if t.hurried {
		sd.cutListeners()
	}

	end := time.Now().Add(t.grace / 4)
	sd.await(sd.engine.Idle, func(t timeline) time.Time { return earlier(end, t.hard.Add(-t.grace/2)) })
	late = append(late, sd.recordOverdue(reason, work.BudgetSpent, everything)...)
	sd.cutListeners()

	if len(late) > 0 && t.grace > 0 { // after Fatal they had no time at all
		sd.Log().Error("workers did not finish in time", zap.Strings("workers", late[:min(len(late), 20)]), zap.Int("count", len(late)))
	}
}

// overdue is the report's reason for what outlasts the budget.
func (t timeline) overdue() string {
	if t.hurried {
		return "still running when the shutdown gave up waiting"
	}
	return "still running when the budget ended"
}

// await waits for done, or until the time that end reads from the timeline.
func (sd *Coordinator) await(done <-chan struct{}, end func(timeline) time.Time) {
	for {
		select {
		case <-done:
			return
		case <-time.After(time.Until(end(sd.times()))):
			return
		case <-sd.hurried:
		}
	}
}

func (sd *Coordinator) times() timeline {
	sd.mu.Lock()
	defer sd.mu.Unlock()
	return sd.timeline
}
