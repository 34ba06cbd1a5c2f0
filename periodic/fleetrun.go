package periodic

import (
	"context"
	"errors"

	"go.uber.org/zap"

	"github.com/lastcall/lastcall/ctx"
	"github.com/lastcall/lastcall/internal/store"
	"github.com/lastcall/lastcall/internal/wiring"
	"github.com/lastcall/lastcall/internal/work"
)

// launch starts the run of a claim that was granted.
func (f *fleet) launch(t *task, lease *store.Lease, now store.Time) bool {
	v, here := f.views[t], f.s.now()
	if t.run != nil || !f.s.mayRun(t) || !lease.Valid() || f.removing[v.Name] {
		return false
	}
	hold := f.replica.Hold(lease, v.Crashes, !t.finish && !t.once)
	if hold == nil {
		return false
	}
	slot, next := f.following(t, now, 0)
	e := new(execution)
	if f.s.begin(hold.Context(), e, t, v.Slot.Time(), slot.Sub(v.Slot), here.add(next.Sub(now)), here) != nil {
		hold.Done()
		return false
	}
	e.plan.Details.Token, v.atStart, v.takenElsewhere = v.Token, false, false
	f.running[v.Name] = v.Token
	go f.execute(e, hold, lease)
	return true
}

func (f *fleet) execute(e *execution, hold *store.Hold, lease *store.Lease) {
	defer e.run.Recycle()
	ended := func(r work.Result) {
		hold.Done()
		f.s.end(e, r, func() { f.endClaim(e, r, lease) })
	}
	if hold.Crashed() {
		// Until it has begun, even a Finish run has nothing to finish.
		c, cancel := context.WithCancelCause(e.run.Context())
		defer cancel(nil)
		defer context.AfterFunc(e.allowed, func() { cancel(context.Cause(e.allowed)) })()
		if err := hold.Begin(c, f.key(e.work.Name).Trial(e.plan.Details.Token), f.s.sd.Log().With(e.plan.Details.Fields()...)); err != nil {
			ended(work.Result{Outcome: ctx.Cancelled, Err: err})
			return
		}
	}
	e.run.Execute(&e.plan, e.fn, ended)
}

// endClaim queues the end of a run for the store.
func (f *fleet) endClaim(e *execution, r work.Result, lease *store.Lease) {
	t, now, started := e.task, f.replica.Now(), r.Attempt > 0
	end := store.TaskEnd{Key: f.key(e.work.Name), Token: e.plan.Details.Token, Outcome: string(r.Outcome), Error: work.Text(r.Err)}
	if cutShort(r) {
		end.Outcome, end.Again = string(ctx.Cancelled), !e.once || !started
	}
	if e.finish && r.Outcome == ctx.Cancelled && started && errors.Is(context.Cause(e.run.Context()), ctx.ErrLeaseLost) {
		wiring.Of(f.s.sd).ReportUnfinished(e.work, "was cut short by the loss of its lease")
	}
	if _, delayed := e.delay(); !delayed { // a delay is safer counted by the store
		end.At = now
	}
	if v := f.views[t]; v != nil {
		if end.Next = f.nextStart(t, now, store.At(e.plan.Details.Slot)); end.At != 0 {
			end.At = max(end.At, v.Started)
		}
	}
	f.queueEnd(end, lease)
	delete(f.running, end.Name)
	work.Signal(f.wake)
}

func (f *fleet) queueEnd(end store.TaskEnd, lease *store.Lease) {
	if end.Token >= f.ends[end.Name].Token {
		f.ends[end.Name] = ending{end, lease}
	}
}

// stillEnding reports whether the end of a row's run has yet to be recorded, and
// forgets one that is recorded or never will be.
func (f *fleet) stillEnding(row store.Task) bool {
	end, ok := f.ends[row.Name]
	if !ok {
		return false
	}
	open := row.Token == end.Token && row.Holder != ""
	// The end of a run that has outlived its lease stays until the store knows that it did not crash.
	if open && (!row.Orphaned || end.lease == nil || !row.Uncounted) {
		return true
	}
	delete(f.ends, row.Name)
	refused := row.Token == end.Token && (open || row.Lost) || row.Token != end.Token && !end.lease.Valid()
	// The store treats a lost run as it would a cancelled one, so that end is not missed.
	if refused && end.lease != nil && end.Outcome != string(ctx.Cancelled) && f.s.engine.Stopping() {
		f.tooLate++
	}
	return false
}

// endLost queues the end of a run whose holder is gone. t may be nil.
func (f *fleet) endLost(t *task, row store.Task) {
	if row.HeldByOneOff() {
		f.s.sd.Log().Info("a one-off run was lost with its process", zap.String("task", row.Name), zap.String("holder", row.Holder))
		f.queueEnd(store.TaskEnd{Key: f.key(row.Name), Token: row.Token, Outcome: store.Lost, OneOff: true}, nil)
		return
	}
	lost := store.TaskEnd{
		Key: f.key(row.Name), Token: row.Token, Outcome: store.Lost, Error: store.Died, Again: row.Owed,
		At: max(f.replica.DiedBy(), row.Started),
	}
	if f.views[t] != nil {
		lost.Next = f.nextStart(t, row.Mark, row.Slot)
	}
	log := f.s.sd.Log().With(zap.String("task", row.Name), zap.Time("slot", row.Slot.Time()), zap.String("holder", row.Holder))
	switch crashes := row.Crashes.Count + 1; {
	case row.Uncounted || crashes < store.CrashLimit:
		log.Info("a run was lost with its replica", zap.Bool("runs_again", row.Owed))
	case crashes == store.CrashLimit:
		lost.Error, lost.Again = store.GivenUp, false
		log.Error("a task keeps crashing its process, so its slot is given up", zap.Int("crashes", crashes))
	default:
		lost.Error, lost.Again, lost.Pause = store.PausedForCrashes, false, true
		log.Error("a task keeps crashing its process, so it is paused until it is resumed or another release has it", zap.Int("crashes", crashes))
	}
	f.queueEnd(lost, nil)
}
