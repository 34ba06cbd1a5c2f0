package store

import (
	"cmp"
	"context"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"go.uber.org/zap"

	"github.com/lastcall/lastcall/internal/work"
)

// Stopping is the role that a replica shows once its shutdown has begun.
const Stopping = "stopping"

// Replica is this process in the store: it keeps a lease, follows the store's
// clock and passes on wake-ups. Set its fields, then call Start and Close once.
type Replica struct {
	DB               DB
	Service, Release string
	Role             func() string // shown by `lastcall status`
	OneOff           bool          // it is there for one run, and is no replica of its release
	Term             Term
	Log              *zap.Logger

	lease   atomic.Pointer[Lease]
	holds   holds
	expiry  atomic.Pointer[expiry]
	follows atomic.Bool
	active  atomic.Pointer[answer]
	clock   clock
	topics  topics

	stop  context.CancelFunc
	loops sync.WaitGroup

	// Owned by the renewal loop.
	started Time
	outage  Outage
	lost    *Lease        // the last, until it is released
	failure error         // why the last renewal failed, if it did
	late    time.Duration // how late the loop last woke
}

// answer is what the last renewal learnt of the active release.
type answer struct {
	release string
	err     error
}

// Start takes a lease and keeps one until Close. It fails only for a
// BadSetup: a store that cannot be reached is tried again in the background.
func (r *Replica) Start(c context.Context) error {
	wake := make(chan struct{}, 1)
	r.topics.subscribe(releaseTopic, false, func() { work.Signal(wake) })
	wait, err := r.renewOnce(c)
	if IsBadSetup(err) || c.Err() != nil {
		return fmt.Errorf("open the store: %w", cmp.Or(c.Err(), err))
	}
	r.outage.Note(c, r.Log, "renew the lease", err)
	c, r.stop = context.WithCancel(context.Background())
	r.loops.Go(func() { r.listen(c) })
	r.loops.Go(func() { r.keepLease(c, wait, wake) })
	return nil
}

// Close stops renewing and releases the lease, unless something is still held
// under it: then it is left to expire. It does not close DB.
func (r *Replica) Close(c context.Context) {
	if r.stop != nil {
		r.stop()
		r.loops.Wait()
	}
	l := r.lease.Swap(nil)
	if l == nil {
		return
	}
	l.end()
	if r.holds.under(l) {
		r.Log.Warn("the lease is left to expire, since work still runs under it")
		return
	}
	if err := r.release(c, l, min(r.Term.renewTimeout(), half(c))); err != nil {
		r.Log.Warn("the lease is left to expire, since the store did not answer", zap.Error(err))
	}
}

func (r *Replica) release(c context.Context, l *Lease, limit time.Duration) error {
	return r.run(c, Leases, limit, SQL(`DELETE FROM lastcall_replicas WHERE id = $1`, l.ID), Notify(r.Service, everyTopic))
}

// half is how much of a closer's time it may use, so that some is left for those after it.
func half(c context.Context) time.Duration {
	if end, ok := c.Deadline(); ok {
		return time.Until(end) / 2
	}
	return time.Minute
}

// Round runs a transaction that claims or ends runs.
func (r *Replica) Round(c context.Context, stmts ...Stmt) error {
	return r.run(c, Claims, r.Term.roundTimeout(), stmts...)
}

// Call runs a transaction that no caller bounds, beside the authors' calls.
func (r *Replica) Call(c context.Context, stmts ...Stmt) error {
	return r.run(c, Calls, r.Term.roundTimeout(), stmts...)
}

func (r *Replica) run(c context.Context, lane Lane, limit time.Duration, stmts ...Stmt) error {
	return within(c, limit, func(c context.Context) error { return r.DB.RunIn(c, lane, stmts...) })
}

// among is the SQL that follows a column which must be among a SELECT's values.
func (r *Replica) among(sel string) string { return r.DB.Dialect().Among(sel) }

// Lease returns the lease that stands, or nil.
func (r *Replica) Lease() *Lease {
	if l := r.lease.Load(); l.Valid() {
		return l
	}
	return nil
}

// Now returns the store's time, or a moment before. It is 0 until the first lease.
func (r *Replica) Now() Time { return r.clock.now() }

// Refresh renews the lease now, which publishes the role.
func (r *Replica) Refresh() { r.topics.wake(releaseTopic) }

// WatchActive reports the active release, "" if there is none, after each
// renewal until c ends. From its call on, claims are granted only to that release.
func (r *Replica) WatchActive(c context.Context, report func(release string, err error)) {
	wake := r.Subscribe(answerTopic)
	r.follows.Store(true)
	r.Refresh()
	for work.Sleep(c, time.Hour, wake) {
		if a := r.active.Load(); a != nil {
			report(a.release, a.err)
		}
	}
}
