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

// readPauses comes before the start, since an EveryReplica task does not ask the
// store before it runs. If the store is out of reach, the first poll makes up for it.
func (f *fleet) readPauses(c context.Context) {
	if f.replica.Lease() == nil {
		return
	}
	names, err := f.replica.Paused(c)
	if err != nil {
		f.sd.Log().Warn("cannot tell yet which tasks are paused", zap.Error(err))
		return
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	for _, name := range names {
		f.show(name, true)
	}
}

// followPauses takes in the rows of a poll, which has every task that is paused.
func (f *fleet) followPauses(rows map[string]*store.Task) {
	paused := func(row *store.Task) bool { return row != nil && f.replica.StillPaused(*row) && !f.removing[row.Name] }
	for name := range f.paused {
		switch row, t := rows[name], f.tasks[name]; {
		case paused(row):
		case row != nil && row.Paused && t != nil && !t.removed && !f.claimed(t): // it was removed elsewhere, and not here
			f.keptPauses = append(f.keptPauses, store.KeepPause(*row, f.key(name)))
		default:
			f.show(name, false)
		}
	}
	for name, row := range rows {
		if paused(row) {
			f.show(name, true)
		}
	}
}

// show makes a task paused here, or not, as the store has it.
func (f *fleet) show(name string, paused bool) {
	if paused {
		f.paused[name] = true
	} else {
		delete(f.paused, name)
	}
	switch t := f.tasks[name]; {
	case t == nil:
	case !f.claimed(t):
		f.setPaused(t, paused)
	default:
		if t.paused = paused; f.views[t] != nil && f.views[t].Paused != paused {
			f.views[t].Paused = paused
			f.requeue(t, f.storeNow())
		}
	}
}

func (f *fleet) pause(c context.Context, t *task, name string) error {
	f.mu.Lock()
	claimed := f.claimed(t)
	f.mu.Unlock()
	return f.changePause(c, name, true, func() error { return f.replica.Pause(c, name, claimed) })
}

func (f *fleet) resume(c context.Context, t *task, name string) error {
	f.mu.Lock()
	_, next := f.following(t, f.storeNow(), 0)
	_, delayed := t.delay()
	f.mu.Unlock()
	return f.changePause(c, name, false, func() error { return f.replica.Resume(c, name, next.store(), !delayed) })
}

// changePause shows the change here at once, ahead of the poll that confirms it.
func (f *fleet) changePause(c context.Context, name string, paused bool, write func() error) error {
	if err := f.awaitRemoval(c, name); err != nil {
		return err
	}
	if err := write(); err != nil {
		return err
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	f.show(name, paused)
	f.controls, f.poll = f.controls+1, true
	f.nudge()
	return nil
}

func (f *fleet) trigger(c context.Context, t *task, name string) error {
	f.mu.Lock()
	if !f.claimed(t) {
		defer f.mu.Unlock()
		return f.startNow(t)
	}
	f.mu.Unlock()
	if f.sd.Stage() >= shutdown.Notice {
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
	var round store.Round
	f.mu.Lock()
	if v := f.views[t]; v != nil && f.mayRun(t) && f.storeNow() > 0 {
		v.carryOn = v.carryOn || v.registered
		round.Register = append(round.Register, f.registration(t, f.storeNow()))
	}
	f.mu.Unlock()
	if round.Register == nil {
		return false
	}
	_, err := f.replica.Exchange(c, round)
	return err == nil
}

// remove forgets a task. The store is told only of one that could have run here.
func (f *fleet) remove(t *task) {
	name := t.work.Name()
	if f.claimed(t) {
		f.waiting.set(t, never)
		delete(f.views, t)
	}
	if f.mayRun(t) && (f.claimed(t) || t.paused) {
		f.removing[name] = true
		delete(f.paused, name)
		f.nudge()
	}
}

// awaitRemoval keeps a control of a task from being undone by the removal of the
// one that had its name before.
func (f *fleet) awaitRemoval(c context.Context, name string) error {
	c, cancel := context.WithTimeout(c, 5*time.Second)
	defer cancel()
	for {
		f.mu.Lock()
		removing := f.removing[name]
		f.mu.Unlock()
		if !removing {
			return nil
		}
		if !store.Sleep(c, firstRetry, nil) {
			return errors.Join(errors.New("the store has yet to take the removal of the task that had this name"), c.Err())
		}
	}
}
