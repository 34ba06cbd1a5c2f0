package shutdown

import (
	"runtime"
	"time"

	"go.uber.org/zap"

	"github.com/lastcall/lastcall/internal/work"
)

// GoExempt is the go statement for a function that is meant to live on, such as a
// cache's refresher that the first request starts. A shutdown neither awaits nor
// reports it, or the goroutines that it starts.
//
// Any other goroutine that a request, task, action, job or message starts with the
// service's own code is awaited in the workers stage, and reported if it overruns.
func GoExempt(fn func()) { work.GoExempt(fn) }

// ending is how long a goroutine that ends with its run may trail it, without a warning.
const ending = 20 * time.Millisecond

// awaitStrays waits for the goroutines that nobody registered, and reports those
// that overrun. Nothing signals the end of one, so it polls.
func (sd *Coordinator) awaitStrays() {
	if t := sd.times(); t.hurried && t.grace == 0 { // Fatal waits for nothing
		return
	}
	began, finder, warned := time.Now(), sd.engine.StrayFinder(), map[string]bool{}
	// Even past the budget they have a moment, since their runs have only just been cancelled.
	end := func(t timeline) time.Time { return later(t.spent, earlier(began.Add(ending), t.lastLook())) }

	var strays []work.Stray
	for looks := 1; ; looks++ {
		asked := time.Now()
		if found, answered := sd.findStrays(finder); answered {
			strays = found
		} else if looks == 1 { // after a later one, the report has what the last look found
			sd.record(Unfinished{Component: "goroutines", Reason: "were not checked: no time was left"})
		}
		if len(strays) == 0 {
			return
		}
		if asked.Sub(began) >= ending && work.Closed(sd.engine.Idle) { // or a stuck run may be waiting for them
			sd.warnOfStrays(strays, warned)
		}
		switch now := time.Now(); {
		case !now.Before(end(sd.times())):
			sd.recordStrays(strays)
			return
		case looks < 3: // no virtual time passes for one that is just ending
			runtime.Gosched()
		default: // a pause that grows keeps the looks few, however long the budget
			next := now.Add(max(time.Millisecond, now.Sub(began)/20, now.Sub(asked)))
			sd.await(nil, func(t timeline) time.Time { return earlier(next, end(t)) })
		}
	}
}

// findStrays gives up when the closers' time would suffer, since a look takes
// longer the more goroutines there are.
func (sd *Coordinator) findStrays(finder *work.StrayFinder) (_ []work.Stray, answered bool) {
	var strays []work.Stray
	done := make(chan struct{})
	go func() {
		defer close(done)
		strays = finder.Find(time.Until(sd.times().lastLook()) / 2)
	}()
	if sd.await(done, timeline.lastLook); !work.Closed(done) {
		return nil, false
	}
	return strays, true
}

func (sd *Coordinator) warnOfStrays(strays []work.Stray, warned map[string]bool) {
	for _, s := range strays {
		if s.Function != "" && !warned[s.Function] {
			warned[s.Function] = true
			sd.Log().Warn("a goroutine outlived the work that started it: a pool or a worker would be better, or shutdown.GoExempt if it is meant to live on",
				s.Work().Field(), zap.Int("count", s.Count), zap.String("where", s.Where))
		}
	}
}

func (sd *Coordinator) recordStrays(strays []work.Stray) {
	sd.mu.Lock()
	defer sd.mu.Unlock()
	for _, s := range strays {
		sd.unfinished.add(Unfinished{Component: s.Work().String(), Reason: sd.timeline.overdue(), Where: s.Where}).Count += s.Count - 1
	}
}
