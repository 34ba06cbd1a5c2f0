package periodic

import (
	"time"

	"github.com/lastcall/lastcall/ctx"
	"github.com/lastcall/lastcall/internal/store"
)

// view is a task's row as this replica last saw it.
type view struct {
	store.Task
	schedule   string
	announced  bool  // since this process last became active, it has sent its schedule
	registered bool  // and has read it back
	atStart    bool  // its RunAtStart run is still to be seen
	theirs     bool  // another replica was seen to take its last slot
	carryOn    bool  // its row was removed by another, but the task is not new here
	tries      uint8 // rounds since the row last changed

	seenUnder *store.Lease
}

// unregister has the task registered again, since its row is removed or gone.
// After a lost lease, what was seen of it is too old to carry on from.
func (v *view) unregister(lease *store.Lease) {
	v.carryOn = (v.carryOn || v.registered) && v.seenUnder == lease
	v.announced, v.registered = false, false
}

const (
	lookAgain = 100 * time.Millisecond // the least time between looks at a task that runs elsewhere
	headStart = instant(50 * time.Millisecond)
)

// claimed reports whether t's runs go through the store.
func (s *Scheduler) claimed(t *task) bool { return s.fleet != nil && !t.everyReplica }

// arm starts t afresh, when it is added or the role changes.
func (f *fleet) arm(t *task) {
	if t.removed { // and still running
		return
	}
	f.views[t] = &view{schedule: store.Text(describe(t.schedule)), atStart: t.atStart}
	f.requeue(t, f.storeNow())
	f.nudge()
}

func (f *fleet) registration(t *task, now instant) store.Registration {
	_, delayed := t.delay()
	v := f.views[t]
	r := store.Registration{Key: f.key(t.work.Name()), Schedule: v.schedule, Next: now.store(), Delay: delayed}
	if v.carryOn {
		r.Mark, r.Slot, r.Token = v.Mark, v.Slot, v.Token
	}
	if !delayed {
		_, at := f.following(t, now, 0)
		r.Next = at.store()
	}
	return r
}

// following returns t's first slot that starts after mark and is later than
// last, and when it starts.
func (f *fleet) following(t *task, mark, last instant) (slot, at instant) {
	if d, delayed := t.delay(); delayed {
		slot = mark.add(min(d, endOfTime.Sub(mark.time())))
	} else if slot = f.slotAfter(t, max(last, mark.add(-t.jitter))); slot == never {
		return never, never
	}
	return slot, slot.add(t.jitter)
}

// due returns the slot that a claim of t would be for, and when to ask for it.
// Of several missed slots it is the first: the claim moves the mark past the rest.
func (f *fleet) due(t *task, now instant) (slot, at instant) {
	v := f.views[t]
	mark, last := fromStore(v.Mark), fromStore(v.Slot)
	_, delayed := t.delay()
	switch {
	case v.Paused && !v.Triggered:
		return never, never
	case v.Owed:
		return last, 0
	case v.Triggered, v.atStart:
		return max(now, last.add(time.Microsecond)), 0
	case delayed && v.Slot == 0:
		return mark, mark.add(t.jitter)
	}
	return f.following(t, mark, last)
}

// requeue queues t for when it next needs the store.
func (f *fleet) requeue(t *task, now instant) {
	v := f.views[t]
	if v == nil {
		return
	}
	var at instant
	switch _, delayed := t.delay(); {
	case !f.mayRun(t):
		at = never
	case t.run != nil && delayed:
		_, at = f.following(t, now, 0)
		at = max(at, now.add(reminder))
	case t.run != nil:
		_, at = f.following(t, now, 0)
	case !v.registered: // at once
	case v.Holder != "" && v.atStart:
		at = now.add(lookAgain)
	case v.Holder != "": // a run that is handed back or orphaned shows in a poll
		_, at = f.following(t, now, 0)
		at = max(at, now.add(lookAgain))
	default:
		_, at = f.due(t, now)
	}
	// Whoever had the last slot gets a head start, and the others check on it in
	// batches. That spares the store a race for every slot.
	if v.theirs && at > now && at != never {
		at += 2*headStart - 1 - (at-1)%headStart
	}
	if at <= now && v.tries > 1 { // asked in vain: another's write has yet to commit
		at = now.add(firstRetry << (v.tries - 2))
	}
	f.waiting.set(t, at)
}

// overrun passes a slot that has come while t runs here.
func (f *fleet) overrun(t *task, now instant) {
	if _, delayed := t.delay(); !delayed {
		t.skipped++
	}
	f.warnOverrun(t, f.now())
	f.requeue(t, now)
}

// learn takes in a row that the store has shown.
func (f *fleet) learn(row store.Task, lease *store.Lease, now instant) {
	ending := f.stillEnding(row)
	t := f.tasks[row.Name]
	v := f.views[t]
	if v != nil {
		if v.Task != row {
			v.theirs = v.theirs || v.registered && v.Token != row.Token
			v.Task, v.tries = row, 0
		}
		v.seenUnder = lease
		if row.Schedule == v.schedule {
			v.registered = v.registered || v.announced
		} else if row.Removed() {
			v.unregister(lease)
		}
		if v.registered && (row.Paused || row.Slot != 0 && row.Release == f.replica.Release && row.Started >= f.since) {
			v.atStart = false
		}
		if t.paused = f.replica.StillPaused(row) && !f.removing[row.Name]; t.paused {
			f.paused[row.Name] = true
		}
	}

	switch {
	case ending:
	case row.Orphaned && f.mayClaim(lease):
		f.adopt(t, row)
	case lease == nil || row.Holder != lease.ID || f.running[row.Name] == row.Token:
	case v == nil || !f.launch(t, lease, now): // granted, but it cannot start here
		f.queueEnd(store.End{Key: f.key(row.Name), Token: row.Token, Outcome: string(ctx.Cancelled), Again: true}, lease)
	}
	f.requeue(t, now)
}

// next returns when t is expected to run, on any replica.
func (f *fleet) next(t *task) instant {
	v, now := f.views[t], f.storeNow()
	if v == nil || !v.registered || !f.mayRun(t) || t.paused {
		return never
	}
	if v.Holder != "" {
		_, at := f.following(t, now, 0)
		return at
	}
	_, at := f.due(t, now)
	return max(at, now)
}
