package periodic

import (
	"context"
	"fmt"
	"time"

	"go.uber.org/zap"

	"github.com/lastcall/lastcall/ctx"
	"github.com/lastcall/lastcall/internal/store"
	"github.com/lastcall/lastcall/internal/work"
)

// launchOneOff begins the run of LASTCALL_RUN under the task's claim.
func (f *fleet) launchOneOff(c context.Context, name string) error {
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
			f.s.sd.Incomplete("the store did not record the end of " + e.work.String())
		}
	})
	return nil
}

// awaitClaim asks until the claim is granted. It waits for as long as another process
// runs the task, and for the term of a lease if the store fails.
func (f *fleet) awaitClaim(c context.Context, name string) (store.Task, *store.Lease, error) {
	answered, awaited := time.Now(), ""
	for again := c.Err() == nil; again; again = work.Sleep(c, lookAgain, nil) {
		f.s.mu.Lock()
		_, err := f.s.oneOffTask(name) // the role may have changed
		f.s.mu.Unlock()
		if err != nil {
			return store.Task{}, nil, err
		}
		lease := f.replica.Lease()
		// A shutdown lets the answer arrive, so that a claim that was granted is ended.
		row, err := f.replica.ClaimNow(context.WithoutCancel(c), lease, name)
		switch term := time.Duration(f.replica.Term); {
		case err != nil && time.Since(answered) >= term:
			return row, nil, fmt.Errorf("claim the task: the store has failed for %v (LASTCALL_LEASE): %w", term, err)
		case err != nil:
			continue
		case row.Holder == lease.ID && lease.Valid():
			return row, lease, nil
		case row.Orphaned:
			f.freeLost(c, row)
		case row.Holder != "" && row.Holder != awaited:
			awaited = row.Holder
			f.s.sd.Log().Info("waiting for a run of the task to end", zap.String("task", name), zap.String("holder", row.Holder))
		}
		answered = time.Now()
	}
	return store.Task{}, nil, ctx.ErrShutdown
}

// freeLost ends a run whose holder is gone, as a replica would: there may be none to do it.
func (f *fleet) freeLost(c context.Context, row store.Task) {
	f.s.mu.Lock()
	f.endLost(nil, row)
	end := f.ends[row.Name].TaskEnd
	f.s.mu.Unlock()
	_, _ = f.replica.EndNow(c, end) // if it fails, the next look finds the same row
}

// endOneOff frees the claim, and reports whether it did so within the lease's term.
// The run is never handed back, but one that was owed before it still is.
func (f *fleet) endOneOff(row store.Task, lease *store.Lease, r work.Result) (recorded bool) {
	end := store.TaskEnd{Key: f.key(row.Name), Token: row.Token, Outcome: string(r.Outcome), Error: work.Text(r.Err), Again: row.Owed}
	if cutShort(r) {
		end.Outcome = string(ctx.Cancelled)
	}
	f.s.mu.Lock()
	if t := f.s.tasks[row.Name]; f.views[t] != nil && f.views[t].schedule == row.Schedule {
		end.Next = f.nextStart(t, f.replica.Now(), 0)
	}
	f.s.mu.Unlock()
	c, cancel := context.WithTimeout(lease.Context(), time.Duration(f.replica.Term))
	defer cancel()
	for outage := new(store.Outage); lease.Valid() && c.Err() == nil; work.Sleep(c, store.RetryEvery, nil) {
		over, err := f.replica.EndNow(c, end)
		if over {
			return true
		}
		outage.Note(c, f.s.sd.Log(), "end the run", err)
	}
	return false
}
