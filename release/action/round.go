package action

import (
	"cmp"
	"context"
	"slices"
	"sync"
	"time"

	"github.com/lastcall/lastcall/internal/store"
)

const (
	firstBatch       = 16
	largeBatch       = 1024
	manyEnds         = 32                    // are worth a transaction of their own, beside the claims
	contended        = 25 * time.Millisecond // before asking again for a row that another had locked
	longestScanPause = time.Second
)

// round is a store.ActionRound, with what is needed to act on its answer. It is
// planned, and later settled, under the Runner's lock.
type round struct {
	store.ActionRound
	lease   *store.Lease // nil if there is none
	now     store.Time
	next    store.Time // when there will be something more to do, or 0
	scans   bool       // it reads an index from the start
	asked   []*kind    // by Asks
	ended   []*claim   // by Ends
	running []*claim   // for Verify: those that the store must have
}

func (rd *round) empty() bool {
	return len(rd.Kinds)+len(rd.Survived)+len(rd.Ends)+len(rd.Asks) == 0 && !rd.Adopt && !rd.Notify
}

// wakeAt asks for another round by a time.
func (rd *round) wakeAt(t store.Time) { rd.next = min(cmp.Or(rd.next, t), t) }

// waits reports whether t is still to come, and if so asks for a round then. One
// that is more than longest away is from before the store's clock was set back.
func (rd *round) waits(t store.Time, longest time.Duration) bool {
	waits := rd.now < t && t <= rd.now.Add(longest)
	if waits {
		rd.wakeAt(t)
	}
	return waits
}

// round does all there is to do: it ends runs, frees what the dead held, and fills the free places.
func (r *Runner) round(c context.Context, last bool) (store.Next, error) {
	rd := r.plan(last)
	switch {
	case rd.empty() && rd.next != 0:
		return store.Next{Idle: true, Wait: rd.next.Sub(rd.now)}, nil
	case rd.empty() && last:
		return store.Next{Idle: true}, nil
	case rd.empty():
		return store.Next{Idle: true, Wait: time.Hour}, nil
	case len(rd.Ends) < manyEnds || len(rd.Asks) == 0:
		return store.Next{}, r.exchange(c, rd)
	}
	ends, done := &round{ActionRound: store.ActionRound{Ends: rd.Ends, Notify: rd.Notify}, now: rd.now, ended: rd.ended}, make(chan error)
	rd.Ends, rd.Notify = nil, false
	go func() { done <- r.exchange(c, ends) }()
	return store.Next{}, cmp.Or(r.exchange(c, rd), <-done)
}

func (r *Runner) plan(last bool) *round {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.look, r.check = r.lookWanted.Swap(false) || r.look, r.checkWanted.Swap(false) || r.check
	rd := &round{lease: r.replica.Lease(), now: r.replica.Now()}
	switch {
	case last:
		if len(r.held) > len(r.ended) || r.unanswered == r.joined { // so that the store counts no crash for what is still held
			r.leave()
		}
	case rd.lease == nil:
		return rd
	case rd.lease != r.joined:
		r.leave()
		rd.Lease, rd.Kinds = rd.lease.ID, map[string]time.Duration{}
		for _, k := range r.kinds {
			rd.Kinds[k.name] = k.retention
		}
		return rd
	default:
		rd.Lease = rd.lease.ID
		if r.mayScan(rd) && r.check {
			r.planCheck(rd)
		}
		if r.mayRun(rd.lease) {
			r.planClaims(rd)
		}
	}
	if len(r.survived) > 0 && !rd.waits(r.survivedAt, contended) {
		rd.Survived = slices.Clone(r.survived)
	}
	r.planEnds(rd)
	rd.Notify, r.notify = r.notify, false
	return rd
}

// leave gives up the lease that was joined, if any.
func (r *Runner) leave() {
	if r.joined != nil {
		r.survived, r.joined = append(r.survived, r.joined.ID), nil
	}
}

// mayScan reports whether a scan, which reads an index from its start, is due. If
// so, and work may have been added, it has the queues read from their start too.
//
// While any session holds an old snapshot, PostgreSQL keeps an entry for every
// operation since, and such a scan passes them all. So scans get a fifth of the
// time, and between them each queue is read from where it was left.
func (r *Runner) mayScan(rd *round) bool {
	r.rewind = r.rewind || r.look
	if !r.rewind && !r.check || rd.waits(r.scanAt, longestScanPause) {
		return false
	}
	if r.rewind {
		r.rewind, r.look = false, true
		for _, k := range r.kinds {
			k.from = 0
		}
	}
	return true
}

func (r *Runner) exchange(c context.Context, rd *round) error {
	answer, err := r.replica.ExchangeActions(c, rd.ActionRound)
	var launched sync.WaitGroup
	defer launched.Wait() // until each new run has had the processor, so that short ones end in time for the next round
	r.mu.Lock()
	defer r.mu.Unlock()
	for i, ask := range rd.Asks {
		if rd.asked[i].busy -= ask.Limit; err != nil && ask.Limit > 0 {
			r.unanswered, r.check = rd.lease, true
		}
	}
	if err != nil {
		r.batch = max(1, min(r.batch/4, firstBatch)) // size may have been the cause
		r.look, r.check, r.notify = true, r.check || rd.Adopt, r.notify || rd.Notify
		return err
	}
	r.batch = min(2*r.batch, largeBatch)
	if took := answer.Committed.Sub(rd.now); rd.scans {
		r.scanAt = rd.now.Add(took + min(4*took, longestScanPause))
	}
	if rd.Kinds != nil {
		r.joined, r.look, r.check = rd.lease, true, true
	}
	for i, lease := range rd.Survived {
		if r.look, r.survivedAt = true, r.replica.Now().Add(contended); !answer.StillCounted[i] {
			r.survived = slices.DeleteFunc(r.survived, func(id string) bool { return id == lease })
		}
	}
	r.settleEnds(rd, answer)
	r.settleClaims(rd, answer, &launched)
	if rd.Adopt {
		r.settleCheck(rd, answer)
	}
	return nil
}
