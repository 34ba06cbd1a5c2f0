package periodic

import (
	"context"
	"errors"

	"go.uber.org/zap"

	"github.com/lastcall/lastcall/ctx"
	"github.com/lastcall/lastcall/internal/store"
	"github.com/lastcall/lastcall/shutdown"
)

// claim is what a run holds in the store.
type claim struct {
	hold      *store.Hold
	lease     *store.Lease
	unstarted bool // the task's function was never called
}

// launch starts the run of a claim that was granted.
func (f *fleet) launch(t *task, lease *store.Lease, now instant) bool {
	v, here := f.views[t], f.now()
	if t.run != nil || !f.mayRun(t) || !lease.Valid() || f.removing[v.Name] {
		return false
	}
	hold := f.replica.Hold(lease, v.Crashes, !t.finish && !t.once)
	if hold == nil {
		return false
	}
	_, next := f.following(t, now, 0)
	e, err := f.begin(hold.Context(), t, fromStore(v.Slot), next, here)
	if err != nil {
		hold.Done()
		return false
	}
	if e.next != never {
		e.next = here.add(e.next.sub(now))
	}
	e.claim = &claim{hold: hold, lease: lease}
	e.details.Token, v.atStart, v.theirs = v.Token, false, false
	f.running[v.Name] = v.Token
	go f.execute(&e)
	return true
}

// admit is called on the run's goroutine, before the task's function.
func (f *fleet) admit(c context.Context, e *execution) error {
	if !e.claim.hold.Crashed() {
		return nil
	}
	// Until it has begun, even a Finish run has nothing to finish.
	c, cancel := context.WithCancelCause(c)
	go func(demoted <-chan struct{}) { // without e, which would then be allocated for every run
		select {
		case <-f.sd.Stopping():
			cancel(ctx.ErrShutdown)
		case <-demoted:
			cancel(ctx.ErrDemoted)
		case <-c.Done(): // with the run's context
			cancel(nil)
		}
	}(e.demoted)
	return e.claim.hold.Begin(c, store.TaskVerdicts(f.key(e.details.Name), e.details.Token), f.sd.Log().With(e.details.Fields()...))
}

// ended queues the end of a claimed run for the store.
func (f *fleet) ended(e *execution) {
	t, now := e.task, f.storeNow()
	end := store.End{Key: f.key(e.details.Name), Token: e.details.Token, Outcome: string(e.outcome)}
	if e.err != nil {
		end.Error = store.Text(errorText(e.err))
	}
	if e.outcome == ctx.Cancelled || e.cut {
		end.Outcome, end.Again = string(ctx.Cancelled), !e.once || e.claim.unstarted
	}
	if e.finish && e.outcome == ctx.Cancelled && !e.claim.unstarted && errors.Is(context.Cause(e.run.Context()), ctx.ErrLeaseLost) {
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
	f.queueEnd(end, e.claim.lease)
	delete(f.running, end.Name)
	f.nudge()
}

func (f *fleet) queueEnd(end store.End, lease *store.Lease) {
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
	if refused && end.lease != nil && !end.Again && f.sd.Stage() >= shutdown.Notice {
		f.refused++
	}
	return false
}

// adopt queues the end of a run whose holder is gone. t may be nil.
func (f *fleet) adopt(t *task, row store.Task) {
	lost := store.End{
		Key: f.key(row.Name), Token: row.Token, Outcome: store.Lost, Error: store.Died, Again: row.Owed,
		At: max(f.replica.DiedBy(), row.Started),
	}
	if f.views[t] != nil {
		_, next := f.following(t, fromStore(row.Mark), fromStore(row.Slot))
		lost.Next = next.store()
	}
	log := f.sd.Log().With(zap.String("task", row.Name), zap.Time("slot", row.Slot.Time()), zap.String("holder", row.Holder))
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

// errorText survives an Error method that panics, as on a nil pointer.
func errorText(err error) (text string) {
	if p := shutdown.Recover(func() error { text = err.Error(); return nil }); p != nil {
		return p.Error()
	}
	return text
}
