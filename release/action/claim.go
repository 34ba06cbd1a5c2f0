package action

import (
	"cmp"
	"slices"
	"sync"
	"time"

	"github.com/lastcall/lastcall/internal/store"
)

const (
	// roundClaims is how many ids fit in what a transaction may return.
	roundClaims = 150
	// lateCommit is how far back a queue is read between scans, since a submission
	// takes its place in it before it is committed.
	lateCommit = time.Second
)

// planClaims asks for each kind that has work waiting and places free, and for
// when the next of each is due.
func (r *Runner) planClaims(rd *round) {
	ask := func(k *kind, a store.Ask) {
		a.Kind, a.From = k.name, k.from
		k.busy += a.Limit
		rd.Asks, rd.asked, rd.scans = append(rd.Asks, a), append(rd.asked, k), rd.scans || k.from == 0 && !a.Suspect
	}
	if i := slices.IndexFunc(r.kinds, func(k *kind) bool { return k.suspects && k.free() > 0 }); i >= 0 && r.replica.MayStart(store.SuspectAt) {
		r.kinds[i].suspects = false
		ask(r.kinds[i], store.Ask{Limit: 1, Suspect: true, NotAlone: !r.replica.MayStart(store.AloneAt)})
	}

	// A kind that has just had work is likely to be the one that has more.
	wanted := func(k *kind) bool {
		return k.free() > 0 && (k.waiting(rd.now) || r.look && rd.now.Sub(k.claimed) < time.Second)
	}
	claiming := 0
	for _, k := range r.kinds {
		if wanted(k) {
			claiming++
		}
	}
	for _, k := range r.kinds {
		if wanted(k) {
			ask(k, store.Ask{Limit: min(k.free(), r.batch, max(1, roundClaims/claiming-2))})
		} else if r.look && !k.waiting(rd.now) {
			ask(k, store.Ask{})
		}
		if k.due > rd.now {
			rd.wakeAt(k.due)
		}
	}
	r.look = false
}

// settleClaims starts what was granted.
func (r *Runner) settleClaims(rd *round, a store.ActionAnswer, launched *sync.WaitGroup) {
	for i, grant := range a.Grants {
		k := rd.asked[i]
		slices.SortStableFunc(grant.Claimed, func(a, b store.Claimed) int { return cmp.Compare(a.Due, b.Due) })
		for _, claimed := range grant.Claimed {
			k.claimed = rd.now
			r.begin(r.takePlace(k, rd.lease, claimed), launched)
		}
		if rd.Asks[i].Suspect {
			continue
		}
		k.due, k.from = grant.NextDue, rd.now.Add(-lateCommit)
		if k.due == 0 {
			continue
		}
		// If none was granted, another replica is taking it, or this one may not. Asking again at once would spin.
		if k.from = min(k.from, k.due); rd.Asks[i].Limit > 0 && len(grant.Claimed) == 0 {
			k.due = max(k.due, rd.now.Add(contended))
		}
	}
}

// takePlace gives a claim one of its kind's places.
func (r *Runner) takePlace(k *kind, lease *store.Lease, claimed store.Claimed) *claim {
	cl := &claim{Claimed: claimed, kind: k, lease: lease, end: handBack}
	k.busy++
	r.held[cl.ActionClaim] = cl
	return cl
}
