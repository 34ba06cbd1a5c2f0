package action

import (
	"slices"

	"go.uber.org/zap"

	"github.com/lastcall/lastcall/ctx"
	"github.com/lastcall/lastcall/internal/store"
)

// planCheck has the round adopt the operations whose holders are gone, and read
// what the store says this replica holds. It also warns of runs that keep their
// places long after their timeout.
func (r *Runner) planCheck(rd *round) {
	r.check, rd.scans, rd.Adopt, rd.Culprit = false, true, true, r.culprit
	for _, cl := range r.held {
		if cl.running == nil {
			continue
		}
		if cl.lease == rd.lease {
			rd.running = append(rd.running, cl)
		}
		if cl.warnAt < rd.now && !slices.Contains(r.ended, cl) {
			cl.warnAt = rd.now.Add(warnEvery)
			r.sd.Log().Warn("action is still running after its timeout", cl.fields()...)
		}
	}
	rd.Verify = len(rd.running) > 0 || r.unanswered == rd.lease
}

// settleCheck cancels runs that have no claim, and hands back claims that have no
// run. A round whose answer was lost can leave one at any time while the lease lasts.
func (r *Runner) settleCheck(rd *round, a store.ActionAnswer) {
	for _, k := range r.kinds {
		k.suspects = a.Suspects[k.name]
	}
	r.check, r.culprit = r.check || a.Culprit && !r.culprit, a.Culprit
	if rd.Culprit || a.Adopted > 0 {
		r.look, r.notify = true, true
	}
	if a.Adopted > 0 {
		r.sd.Log().Warn("operations are pending again, since their holder is gone", zap.Int("count", a.Adopted))
	}

	stored := map[store.ActionClaim]bool{}
	for _, held := range a.Held {
		if stored[held] = true; r.held[held] == nil || r.held[held].overdue {
			cl := &claim{Claimed: store.Claimed{ActionClaim: held}, lease: rd.lease, end: handBack}
			r.held[held], r.ended = cl, append(r.ended, cl)
		}
	}
	for _, cl := range rd.running {
		if !stored[cl.ActionClaim] {
			_ = cl.revoke(a.Live)
		}
	}
}

// revoke cancels a run that has lost its claim, and returns the cause. Under a
// live lease, only a cancellation takes a claim away.
func (cl *claim) revoke(live bool) error {
	cause := ctx.ErrLeaseLost
	if live {
		cause = ErrCancelled
	}
	cl.running.Cancel(cause)
	return cause
}
