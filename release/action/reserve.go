package action

import (
	"sync"
	"time"

	"github.com/lastcall/lastcall/internal/store"
)

// reserveFor bounds how long a submission that is held up keeps a place from others.
const reserveFor = 250 * time.Millisecond

// A reservation is a free place, taken for a submission on its way to the store.
// Unless something waits in the queue, that is then stored as already claimed,
// and starts after one commit instead of two.
type reservation struct {
	claim *claim
	from  store.Time  // where the queue begins
	lapse *time.Timer // gives the place up
}

// reserve returns nil if there is no place to be had.
func (k *kind) reserve(s submission) *reservation {
	k.mu.Lock()
	defer k.mu.Unlock()
	lease := k.replica.Lease()
	if !k.mayRun(lease) || k.free() == 0 || k.waiting(k.replica.Now()) || k.suspects {
		return nil
	}
	cl := &claim{kind: k, lease: lease, claimKey: claimKey{s.id, 1}, input: s.input}
	k.busy++
	k.held[cl.claimKey] = cl
	return &reservation{cl, k.from, time.AfterFunc(reserveFor, func() {
		k.mu.Lock()
		defer k.mu.Unlock()
		k.unreserve(cl, true)
	})}
}

// confirm starts a reserved claim if the store has granted it in time.
func (k *kind) confirm(r *reservation, op Operation, err error) {
	inTime := r.lapse.Stop()
	k.mu.Lock()
	defer k.mu.Unlock()
	switch {
	case !inTime:
		k.sweep = k.sweep || op.State == Running
		k.nudge()
	case err == nil && op.State == Running:
		r.claim.due = store.At(op.Created)
		k.begin(r.claim, new(sync.WaitGroup))
	default:
		k.unreserve(r.claim, err != nil)
	}
}

// unreserve frees a place. If the claim may be granted all the same, verify hands it back.
func (k *kind) unreserve(cl *claim, unanswered bool) {
	k.busy--
	if k.held[cl.claimKey] == cl { // if it was stored as pending, the loop may have claimed it
		delete(k.held, cl.claimKey)
	}
	if unanswered {
		k.unanswered = cl.lease
	}
	k.nudge()
}
