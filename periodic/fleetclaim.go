package periodic

import (
	"context"
	"errors"
	"time"

	"go.uber.org/zap"

	"github.com/lastcall/lastcall/ctx"
	"github.com/lastcall/lastcall/internal/store"
	"github.com/lastcall/lastcall/shutdown"
)

// view is a task's row as this replica last saw it.
type view struct {
	store.Task
	schedule   string
	announced  bool  // since this process last became active, it has sent its schedule
	registered bool  // and has read it back
	atStart    bool  // its RunAtStart run is still to be seen
	theirs     bool  // another replica was seen to take its last slot
	tries      uint8 // rounds since the row last changed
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

func (f *fleet) forget(t *task) {
	f.waiting.set(t, never)
	delete(f.views, t)
	delete(f.paused, t)
}

func (f *fleet) registration(t *task, now instant) store.Registration {
	_, delayed := t.delay()
	r := store.Registration{Key: f.key(t.work.Name()), Schedule: f.views[t].schedule, Next: now.store(), Delay: delayed}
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
	case delayed && v.Token == 0:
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
	end, ending := f.ends[row.Name]
	if ending && (row.Token != end.Token || row.Holder == "" || row.Orphaned && end.Outcome != store.Lost) {
		delete(f.ends, row.Name)
		ending = false
	}
	t := f.tasks[row.Name]
	v := f.views[t]
	if v != nil {
		if v.Task != row {
			v.theirs = v.theirs || v.registered && v.Token != row.Token
			v.Task, v.tries = row, 0
		}
		v.registered = v.registered || v.announced && row.Schedule == v.schedule
		if row.Paused || v.registered && row.Release == f.replica.Release && row.Started >= f.since {
			v.atStart = false
		}
		if t.paused = row.Paused; t.paused {
			f.paused[t] = true
		}
	}

	switch {
	case ending:
	case row.Orphaned && f.mayClaim(lease):
		lost := store.End{Key: f.key(row.Name), Token: row.Token, Outcome: store.Lost, Again: row.Owed}
		if v != nil {
			_, next := f.following(t, fromStore(row.Mark), fromStore(row.Slot))
			lost.Next = next.store()
		}
		f.ends[row.Name] = lost
		f.sd.Log().Info("a run was lost with its replica", zap.String("task", row.Name),
			zap.String("holder", row.Holder), zap.Bool("runs_again", row.Owed))
	case lease == nil || row.Holder != lease.ID || f.running[row.Name] == row.Token:
	case v == nil || !f.launch(t, lease, now): // granted, but it cannot start here
		f.ends[row.Name] = store.End{Key: f.key(row.Name), Token: row.Token, Outcome: string(ctx.Cancelled), Again: true}
	}
	f.requeue(t, now)
}

// launch starts the run of a claim that was granted.
func (f *fleet) launch(t *task, lease *store.Lease, now instant) bool {
	if t.run != nil || !f.mayRun(t) || !lease.Valid() {
		return false
	}
	v, here := f.views[t], f.now()
	_, next := f.following(t, now, 0)
	e, err := f.begin(lease.Context(), t, fromStore(v.Slot), next, here)
	if err != nil {
		return false
	}
	if e.next != never {
		e.next = here.add(e.next.sub(now))
	}
	e.details.Token, v.atStart, v.theirs = v.Token, false, false
	f.running[v.Name] = v.Token
	f.replica.Hold(1)
	go f.execute(&e)
	return true
}

// ended queues the end of a claimed run for the store.
func (f *fleet) ended(e *execution) {
	t, now := e.task, f.storeNow()
	end := store.End{Key: f.key(e.details.Name), Token: e.details.Token, Outcome: string(e.outcome)}
	if e.err != nil {
		end.Error = store.Text(errorText(e.err))
	}
	if e.outcome == ctx.Cancelled || e.cut {
		end.Outcome, end.Again = string(ctx.Cancelled), !e.once
	}
	if e.finish && e.outcome == ctx.Cancelled && errors.Is(context.Cause(e.run.Context()), ctx.ErrLeaseLost) {
		f.sd.Incomplete(e.work.String() + " was cut short by the loss of its lease")
	}
	if _, delayed := e.delay(); !delayed { // a delay is safer counted by the store
		end.At = now.store()
	}
	if v := f.views[t]; v != nil {
		_, next := f.following(t, now, instantOf(e.details.Slot))
		end.Next = next.store()
		if end.At != 0 {
			end.At = max(end.At, v.Started)
		}
	}
	if end.Token >= f.ends[end.Name].Token {
		f.ends[end.Name] = end
	}
	delete(f.running, end.Name)
	f.replica.Hold(-1)
	f.nudge()
}

// errorText survives an Error method that panics, as on a nil pointer.
func errorText(err error) (text string) {
	if p := shutdown.Recover(func() error { text = err.Error(); return nil }); p != nil {
		return p.Error()
	}
	return text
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

func (f *fleet) pause(c context.Context, t *task, name string) error {
	return f.setPaused(t, true, f.replica.Pause(c, name))
}

func (f *fleet) resume(c context.Context, t *task, name string) error {
	f.mu.Lock()
	_, next := f.following(t, f.storeNow(), 0)
	_, delayed := t.delay()
	f.mu.Unlock()
	return f.setPaused(t, false, f.replica.Resume(c, name, next.store(), !delayed))
}

// setPaused shows a change in Tasks at once, ahead of the poll that confirms it.
func (f *fleet) setPaused(t *task, paused bool, err error) error {
	f.mu.Lock()
	defer f.mu.Unlock()
	if err == nil {
		t.paused, f.paused[t] = paused, true
	}
	return err
}

func (f *fleet) trigger(c context.Context, t *task, name string) error {
	if f.sd.Stage() >= shutdown.Notice {
		return ctx.ErrShutdown
	}
	var register []store.Registration
	f.mu.Lock()
	if v := f.views[t]; v != nil && !v.registered && f.mayRun(t) && f.storeNow() > 0 {
		register = append(register, f.registration(t, f.storeNow())) // it was only just added
	}
	f.mu.Unlock()
	if register != nil {
		if _, err := f.replica.Exchange(c, store.Round{Register: register}); err != nil {
			return err
		}
	}
	switch known, running, err := f.replica.Trigger(c, name); {
	case err != nil:
		return err
	case running:
		return ErrRunning
	case !known:
		return ErrInactive
	}
	return nil
}
