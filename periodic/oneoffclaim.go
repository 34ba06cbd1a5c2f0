package periodic

import (
	"cmp"
	"context"
	"fmt"
	"time"

	"go.uber.org/zap"

	"github.com/lastcall/lastcall/ctx"
	"github.com/lastcall/lastcall/internal/store"
	"github.com/lastcall/lastcall/internal/wiring"
	"github.com/lastcall/lastcall/internal/work"
)

// claimAndLaunch begins the run of LASTCALL_RUN under the task's claim.
func (f *fleet) claimAndLaunch(c context.Context, name string) error {
	row, lease, err := f.awaitClaim(c, name)
	if err != nil {
		return err
	}
	hold := f.replica.Hold(lease, store.Crashes{}, false) // only a trial refuses, and there is none here
	e, err := f.s.beginOneOff(hold.Context(), name)
	if err != nil {
		hold.Done()
		f.endOneOff(row, lease, work.Result{Outcome: ctx.Cancelled, Err: err})
		return err
	}
	e.plan.Details.Token = row.Token
	go f.s.executeOneOff(e, func(r work.Result) {
		hold.Done()
		if !f.endOneOff(row, lease, r) {
			wiring.Of(f.s.sd).ReportUnfinished(e.work, "the store did not record the end of its run")
		}
	})
	return nil
}

// awaitClaim asks until the claim is granted. It waits for as long as other processes
// run the task, and for the term of a lease if the store fails.
//
// A shutdown does not wait for an answer. A claim that was granted unseen ends with the lease.
func (f *fleet) awaitClaim(c context.Context, name string) (store.Task, *store.Lease, error) {
	term, waiting := time.Duration(f.replica.Term), waitLog{log: f.s.sd.Log().With(zap.String("task", name))}
	var failure error // the first since the store last answered
	var giveUp time.Time
	for c.Err() == nil {
		if failure == nil {
			giveUp = time.Now().Add(term)
		} else if time.Until(giveUp) <= 0 {
			return store.Task{}, nil, fmt.Errorf("claim the task: the store has failed for %v (LASTCALL_LEASE): %w", term, failure)
		}
		f.s.mu.Lock()
		_, err := f.s.oneOffTask(name) // the role may have changed
		f.s.mu.Unlock()
		if err != nil {
			return store.Task{}, nil, err
		}
		lease := f.replica.Lease()
		asking, cancel := context.WithDeadline(c, giveUp)
		row, err := f.replica.ClaimOneOff(asking, lease, name)
		cancel()
		switch {
		case err != nil:
			failure = cmp.Or(failure, err)
		case row.Holder == lease.ID && lease.Valid():
			return row, lease, nil
		case row.Orphaned:
			f.freeLost(c, row)
		case row.Holder != "":
			waiting.note(row)
		}
		if err == nil {
			failure = nil
		}
		work.Sleep(c, lookAgain, nil)
	}
	return store.Task{}, nil, ctx.ErrShutdown
}

// waitLog says once that a one-off run waits, and once that it has been overtaken.
type waitLog struct {
	log       *zap.Logger
	token     int64 // of the run that it first waited for
	overtaken bool
}

func (w *waitLog) note(held store.Task) {
	switch {
	case w.token == 0:
		w.token = held.Token
		w.log.Info("waiting for a run of the task to end", zap.String("holder", held.Holder))
	case w.token != held.Token && !w.overtaken:
		w.overtaken = true
		w.log.Warn("another run of the task began first: if it is always running, pause it to give this run a turn", zap.String("holder", held.Holder))
	}
}

// freeLost ends a run whose holder is gone, as a replica would: there may be none to do it.
func (f *fleet) freeLost(c context.Context, row store.Task) {
	f.s.mu.Lock()
	f.endLost(nil, row)
	end := f.ends[row.Name].TaskEnd
	f.s.mu.Unlock()
	_, _ = f.replica.ExchangeTasks(c, store.TaskRound{Ends: []store.TaskEnd{end}}) // if it fails, the next look finds the same row
}

// endOneOff frees the claim, and reports whether it did so within the lease's term.
func (f *fleet) endOneOff(row store.Task, lease *store.Lease, r work.Result) (recorded bool) {
	end := store.TaskEnd{Key: f.key(row.Name), Token: row.Token, Outcome: string(r.Outcome), Error: work.Text(r.Err)}
	if cutShort(r) {
		end.Outcome = string(ctx.Cancelled)
	}
	c, cancel := context.WithTimeout(lease.Context(), time.Duration(f.replica.Term))
	defer cancel()
	for outage := new(store.Outage); lease.Valid() && c.Err() == nil; work.Sleep(c, store.RetryEvery, nil) {
		over, err := f.replica.EndOneOff(c, end)
		if over {
			return true
		}
		outage.Note(c, f.s.sd.Log(), "end the run", err)
	}
	return false
}
