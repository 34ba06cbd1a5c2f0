package action

import (
	"sync"
	"time"

	"github.com/lastcall/lastcall/internal/store"
	"github.com/lastcall/lastcall/internal/work"
)

// reserveFor bounds how long a submission that is held up keeps a place from others.
const reserveFor = 250 * time.Millisecond

// A reservation is a free place, taken for a submission on its way to the store.
// Unless something waits in the queue, that is then stored as already claimed,
// and starts after one commit instead of two.
type reservation struct {
	claim  *claim
	from   store.Time  // where the queue begins
	expiry *time.Timer // gives the place up
}

// reserve returns nil if there is no place to be had.
func (r *Runner) reserve(k *kind, s store.Submission) *reservation {
	r.mu.Lock()
	defer r.mu.Unlock()
	lease := r.replica.Lease()
	if !r.mayRun(lease) || k.free() == 0 || k.waiting(r.replica.Now()) || k.suspects {
		return nil
	}
	cl := r.hold(k, lease, store.Claimed{ActionClaim: store.ActionClaim{ID: s.ID, Token: 1}, Input: s.Input})
	return &reservation{cl, k.from, time.AfterFunc(reserveFor, func() {
		r.mu.Lock()
		defer r.mu.Unlock()
		r.unreserve(cl, true)
	})}
}

// confirm starts a reserved claim if the store has granted it in time.
func (r *Runner) confirm(place *reservation, op store.Operation, err error) {
	inTime, granted := place.expiry.Stop(), op.ID == place.claim.ID && State(op.State) == Running
	r.mu.Lock()
	defer r.mu.Unlock()
	switch {
	case !inTime:
		r.check = r.check || granted
		work.Signal(r.wake)
	case err == nil && granted:
		place.claim.Due = op.Created
		r.begin(place.claim, new(sync.WaitGroup))
	default:
		r.unreserve(place.claim, err != nil)
	}
}

// unreserve frees a place. If the claim may be granted all the same, a check hands it back.
func (r *Runner) unreserve(cl *claim, unanswered bool) {
	cl.kind.busy--
	r.forget(cl)
	if unanswered {
		r.unanswered = cl.lease
	}
	work.Signal(r.wake)
}
