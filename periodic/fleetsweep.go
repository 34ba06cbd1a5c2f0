package periodic

import (
	"context"
	"time"

	"github.com/lastcall/lastcall/internal/store"
)

// The wait between sweeps grows from the first to the last while the store has
// tasks that this replica has not.
const (
	firstSweep   = time.Second
	longestSweep = time.Minute
	idleSweep    = 10 * time.Minute
)

// sweep keeps the store free of tasks that nobody has. It looks soon after a
// promotion, which is when a task is left out, and after a removal.
func (f *fleet) sweep(c context.Context) {
	var outage store.Outage
	wait := firstSweep
	for due := time.Now().Add(wait); ; {
		select {
		case <-c.Done():
			return
		case <-f.promotions:
			wait, due = firstSweep, time.Now().Add(firstSweep)
			continue
		case <-f.removals:
			due = time.Now().Add(min(time.Until(due), store.KeepRemoved+firstSweep))
			continue
		case <-time.After(time.Until(due)):
		}
		if registered, active := f.registered(); active {
			others, err := f.replica.Sweep(c, registered, f.has)
			outage.Note(c, f.s.sd.Log(), "look for tasks that no replica has", err)
			if wait = min(wait*3/2, longestSweep); !others && err == nil {
				wait = idleSweep
			}
		}
		due = time.Now().Add(wait)
	}
}

// registered counts the tasks that this replica has in the store, if it is active.
func (f *fleet) registered() (n int, active bool) {
	f.s.mu.Lock()
	defer f.s.mu.Unlock()
	if !f.mayClaim(f.replica.Lease()) {
		return 0, false
	}
	for _, v := range f.views {
		if v.registered {
			n++
		}
	}
	return n, true
}

func (f *fleet) has(name string) bool {
	f.s.mu.Lock()
	defer f.s.mu.Unlock()
	return f.s.tasks[name] != nil
}
