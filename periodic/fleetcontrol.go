package periodic

import (
	"context"
	"errors"
	"time"

	"go.uber.org/zap"

	"github.com/lastcall/lastcall/ctx"
	"github.com/lastcall/lastcall/internal/store"
	"github.com/lastcall/lastcall/internal/work"
)

// readPauses comes before the start, since an EveryReplica task does not ask the
// store before it runs. If the store is out of reach, the first poll makes up for it.
func (f *fleet) readPauses(c context.Context) {
	if f.replica.Lease() == nil {
		return
	}
	answer, err := f.replica.ExchangeTasks(c, store.TaskRound{Poll: true})
	if err != nil {
		f.s.sd.Log().Warn("cannot tell yet which tasks are paused", zap.Error(err))
		return
	}
	f.s.mu.Lock()
	defer f.s.mu.Unlock()
	for _, row := range answer.Tasks {
		f.applyPause(row.Name, f.replica.StillPaused(row))
	}
}

// followPauses takes in the rows of a poll, which has every task that is paused.
func (f *fleet) followPauses(rows map[string]*store.Task) {
	paused := func(row *store.Task) bool { return row != nil && f.replica.StillPaused(*row) && !f.removing[row.Name] }
	for name := range f.paused {
		switch row, t := rows[name], f.s.tasks[name]; {
		case paused(row):
		case row != nil && row.Paused && t != nil && !t.removed && t.everyReplica: // it was removed elsewhere, and not here
			f.keptPauses = append(f.keptPauses, store.KeepPause(*row, f.key(name)))
		default:
			f.applyPause(name, false)
		}
	}
	for name, row := range rows {
		if paused(row) {
			f.applyPause(name, true)
		}
	}
}

// applyPause makes a task paused here, or not, as the store has it.
func (f *fleet) applyPause(name string, paused bool) {
	if paused {
		f.paused[name] = true
	} else {
		delete(f.paused, name)
	}
	switch t := f.s.tasks[name]; {
	case t == nil:
	case t.everyReplica:
		f.local.applyPause(t, paused)
	default:
		if t.paused = paused; f.views[t] != nil && f.views[t].Paused != paused {
			f.views[t].Paused = paused
			f.requeue(t, f.replica.Now())
		}
	}
}

// setPaused shows the change here at once, ahead of the poll that confirms it.
func (f *fleet) setPaused(c context.Context, t *task, paused bool) error {
	f.s.mu.Lock()
	name, claimed, next := t.work.Name, !t.everyReplica, f.nextStart(t, f.replica.Now(), 0)
	_, delayed := t.delay()
	f.s.mu.Unlock()
	err := f.awaitRemoval(c, name)
	if err == nil && paused {
		err = f.replica.Pause(c, name, claimed)
	} else if err == nil {
		err = f.replica.Resume(c, name, next, !delayed)
	}
	if err != nil {
		return err
	}
	f.s.mu.Lock()
	defer f.s.mu.Unlock()
	f.applyPause(name, paused)
	f.pauseChanges, f.poll = f.pauseChanges+1, true
	work.Signal(f.wake)
	return nil
}

func (f *fleet) trigger(c context.Context, t *task) error {
	f.s.mu.Lock()
	name, local := t.work.Name, t.everyReplica
	f.s.mu.Unlock()
	if local {
		return f.local.trigger(c, t)
	}
	if f.s.engine.Stopping() {
		return ctx.ErrShutdown
	}
	if err := f.awaitRemoval(c, name); err != nil {
		return err
	}
	known, running, err := f.replica.Trigger(c, name)
	if err == nil && !known && f.registerNow(c, t) {
		known, running, err = f.replica.Trigger(c, name)
	}
	switch {
	case err != nil:
		return err
	case running:
		return ErrRunning
	case !known:
		return ErrInactive
	}
	return nil
}

// registerNow is for a task that was only just added, or that another replica has removed.
func (f *fleet) registerNow(c context.Context, t *task) bool {
	var round store.TaskRound
	f.s.mu.Lock()
	if v := f.views[t]; v != nil && f.s.mayRun(t) && f.replica.Now() > 0 {
		v.resumes = v.resumes || v.registered
		round.Register = append(round.Register, f.registration(t, f.replica.Now()))
	}
	f.s.mu.Unlock()
	if round.Register == nil {
		return false
	}
	_, err := f.replica.ExchangeTasks(c, round)
	return err == nil
}

// awaitRemoval keeps a control of a task from being undone by the removal of the
// one that had its name before.
func (f *fleet) awaitRemoval(c context.Context, name string) error {
	c, cancel := context.WithTimeout(c, 5*time.Second)
	defer cancel()
	for {
		f.s.mu.Lock()
		removing := f.removing[name]
		f.s.mu.Unlock()
		if !removing {
			return nil
		}
		if !work.Sleep(c, firstRetry, nil) {
			return errors.Join(errors.New("the store has yet to take the removal of the task that had this name"), c.Err())
		}
	}
}
