package periodic

import (
	"time"

	"github.com/lastcall/lastcall/ctx"
	"github.com/lastcall/lastcall/internal/store"
	"github.com/lastcall/lastcall/internal/work"
)

// view is a task's row as this replica last saw it. The row decides what the task waits for:
//
//	the task is           it next needs the store   and then
//	on a standby          after a promotion         is not registered
//	not registered        at once                   registers, and reads its row back
//	free                  when it is due            is claimed; if paused, only when triggered
//	held under our lease  at once                   is launched, or handed back if it cannot start
//	running here          at its end                is ended; a slot before that is skipped
//	held elsewhere        at its next slot          is read again; a poll shows a hand-back sooner
//	held by a one-off     when it is due            is read again each second, until it is free
//	held by the dead      when a poll shows that    is ended by endLost, and is due again if it is Owed
type view struct {
	store.Task
	schedule       string
	sent           bool  // since this process last became active, it has sent its schedule
	registered     bool  // and has read it back
	atStart        bool  // its RunAtStart run is still to be seen
	takenElsewhere bool  // another replica was seen to take its last slot
	resumes        bool  // another replica removed its row, so it registers with where it had got to
	tries          uint8 // rounds since the row last changed

	seenUnder *store.Lease
}

// unregister has the task registered again, since its row is removed or gone.
// After a lost lease, what was seen of it is too old to resume from.
func (v *view) unregister(lease *store.Lease) {
	v.resumes = (v.resumes || v.registered) && v.seenUnder == lease
	v.sent, v.registered = false, false
}

const (
	lookAgain = 100 * time.Millisecond // the least time between looks at a task that runs elsewhere
	headStart = store.Time(50 * time.Millisecond / time.Microsecond)
)

func (f *fleet) registration(t *task, now store.Time) store.Registration {
	_, delayed := t.delay()
	v := f.views[t]
	r := store.Registration{Key: f.key(t.work.Name), Schedule: v.schedule, Next: now, Delay: delayed}
	if v.resumes {
		r.Mark, r.Slot, r.Token = v.Mark, v.Slot, v.Token
	}
	if !delayed {
		r.Next = f.nextStart(t, now, 0)
	}
	return r
}

// following returns t's first slot that starts after mark and is later than
// last, and when it starts.
func (f *fleet) following(t *task, mark, last store.Time) (slot, at store.Time) {
	var next instant // a Schedule works on either clock
	if d, delayed := t.delay(); delayed {
		next = instantOfStore(mark).add(min(d, endOfTime.Sub(mark.Time())))
	} else if next = f.s.slotAfter(t, max(instantOfStore(last), instantOfStore(mark).add(-t.jitter))); next == never {
		return never, never
	}
	return store.At(next.time()), store.At(next.add(t.jitter).time())
}

func instantOfStore(t store.Time) instant { return instant(t) * instant(time.Microsecond) }

// nextStart is when that slot starts, as the store has it: 0 if there is none.
func (f *fleet) nextStart(t *task, mark, last store.Time) store.Time {
	_, at := f.following(t, mark, last)
	return orZero(at)
}

func orZero(t store.Time) store.Time {
	if t == never {
		return 0
	}
	return t
}

// due returns the slot that a claim of t would be for, and when to ask for it.
// Of several missed slots it is the first: the claim moves the mark past the rest.
func (f *fleet) due(t *task, now store.Time) (slot, at store.Time) {
	v := f.views[t]
	_, delayed := t.delay()
	switch {
	case v.Paused && !v.Triggered:
		return never, never
	case v.Owed:
		return v.Slot, 0
	case v.Triggered, v.atStart:
		return max(now, v.Slot+1), 0
	case delayed && v.Slot == 0:
		return v.Mark, v.Mark.Add(t.jitter)
	}
	return f.following(t, v.Mark, v.Slot)
}

// requeue queues t for when it next needs the store.
func (f *fleet) requeue(t *task, now store.Time) {
	v := f.views[t]
	if v == nil {
		return
	}
	var at store.Time
	switch _, delayed := t.delay(); {
	case !f.s.mayRun(t):
		at = never
	case t.run != nil && delayed:
		_, at = f.following(t, now, 0)
		at = max(at, now.Add(reminder))
	case t.run != nil:
		_, at = f.following(t, now, 0)
	case !v.registered: // at once
	case v.Holder != "" && v.atStart:
		at = now.Add(lookAgain)
	case v.HeldByOneOff(): // which uses up no slot
		_, at = f.due(t, now)
		at = max(at, now.Add(time.Second))
	case v.Holder != "": // a run that is handed back or orphaned shows in a poll
		_, at = f.following(t, now, 0)
		at = max(at, now.Add(lookAgain))
	default:
		_, at = f.due(t, now)
	}
	// The replica that had the last slot asks first, and the others a little later,
	// in batches, so that they do not race for every slot.
	if v.takenElsewhere && at > now && at != never {
		at += 2*headStart - 1 - (at-1)%headStart
	}
	if at <= now && v.tries > 1 { // asked in vain: another's write has yet to commit
		at = now.Add(work.Backoff{First: firstRetry, Longest: 64 * firstRetry}.After(int(v.tries) - 1))
	}
	f.waiting.set(t, at)
}

// learn takes in a row that the store has shown.
func (f *fleet) learn(row store.Task, lease *store.Lease, now store.Time) {
	ending := f.stillEnding(row)
	t := f.s.tasks[row.Name]
	v := f.views[t]
	if v != nil {
		if v.Task != row {
			v.takenElsewhere = v.takenElsewhere || v.registered && v.Token != row.Token
			v.Task, v.tries = row, 0
		}
		v.seenUnder = lease
		if row.Schedule == v.schedule {
			v.registered = v.registered || v.sent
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
		f.endLost(t, row)
	case lease == nil || row.Holder != lease.ID || f.running[row.Name] == row.Token:
	case v == nil || !f.launch(t, lease, now): // granted, but it cannot start here
		f.queueEnd(store.TaskEnd{Key: f.key(row.Name), Token: row.Token, Outcome: string(ctx.Cancelled), Again: true}, lease)
	}
	f.requeue(t, now)
}
