package action

import (
	"slices"

	"github.com/lastcall/lastcall/internal/store"
)

// handBack ends a claim without using up an attempt.
var handBack = store.ActionEnd{State: string(Pending)}

// A batch's results are limited to this times its size.
const bytesPerEnd = 64 << 10

// planEnds has the round record the ends of runs.
func (r *Runner) planEnds(rd *round) {
	size := 0
	for _, cl := range r.ended {
		if len(rd.Ends) == r.batch || size >= min(r.batch*bytesPerEnd, 4*MaxSize) {
			break
		}
		if rd.waits(cl.resendAt, contended) {
			continue
		}
		end := cl.end
		if State(end.State) != Succeeded && !cl.lease.Valid() {
			end = handBack // the outage may be why it failed
		}
		end.ActionClaim, rd.ended = cl.ActionClaim, append(rd.ended, cl)
		rd.Ends, size, r.notify = append(rd.Ends, end), size+len(end.Result), r.notify || State(end.State) == Pending
	}
}

// settleEnds forgets the claims whose ends were sent, but for those whose rows were locked.
func (r *Runner) settleEnds(rd *round, a store.ActionAnswer) {
	settled := make(map[*claim]bool, len(rd.Ends))
	for i, end := range rd.Ends {
		cl := rd.ended[i]
		locked, unrecorded := a.Unrecorded[end.ActionClaim]
		if r.look = r.look || State(end.State) == Pending; locked {
			cl.resendAt = r.replica.Now().Add(contended)
			continue
		}
		if unrecorded && State(end.State) == Succeeded && r.engine.Stopping() {
			r.tooLate++
		}
		r.forget(cl)
		settled[cl] = true
		r.check = r.check || cl.Crashes.Count >= store.SuspectAt // the next suspect may be waiting
	}
	r.ended = slices.DeleteFunc(r.ended, func(cl *claim) bool { return settled[cl] })
}

// forget leaves alone another claim with the same id and token. A round makes
// one when it claims what a reserved submission has stored as pending.
func (r *Runner) forget(cl *claim) {
	if r.held[cl.ActionClaim] == cl {
		delete(r.held, cl.ActionClaim)
	}
}
