package store

import (
	"context"
	"crypto/rand"
	"fmt"
	"os"
	"strings"
	"sync"
	"time"

	"github.com/lastcall/lastcall/ctx"
	"github.com/lastcall/lastcall/internal/valid"
)

// Term is how long a lease lasts in the store from each renewal. The other
// timings follow from it.
type Term time.Duration

// renewEvery is also how long before the expiry the holder stops its work.
func (t Term) renewEvery() time.Duration { return min(time.Duration(t)/6, time.Second) }

// renewTimeout leaves time to try another connection.
func (t Term) renewTimeout() time.Duration { return min(time.Duration(t)/3, 10*time.Second) }

// roundTimeout keeps what a silent connection delays within the term.
func (t Term) roundTimeout() time.Duration { return time.Duration(t) * 2 / 3 }

// Lease is one incarnation of a replica. Once lost it never comes back: the
// replica takes another, under a new ID.
//
//	state   becomes
//	Valid   Valid for another term, at a renewal; lost, if none is answered in time
//	lost    Gone, when its runs have ended and the holder deletes its row, or when it expires
type Lease struct {
	ID string

	keep time.Duration // how long the holder keeps its work after sending a renewal
	c    context.Context
	lose context.CancelCauseFunc

	running int // guarded by the lock of the replica's holds

	mu       sync.Mutex
	deadline time.Time
	timer    *time.Timer // cancels c, whatever the connection is doing
}

func newLeaseID() string {
	host, _ := os.Hostname()
	return fmt.Sprintf("%s/%d/%s", valid.Text(host), os.Getpid(), strings.ToLower(rand.Text()[:8]))
}

func newLease(id string, sent time.Time, term Term) *Lease {
	keep := time.Duration(term) - term.renewEvery()
	l := &Lease{ID: id, keep: keep, deadline: sent.Add(keep)}
	l.c, l.lose = context.WithCancelCause(context.Background())
	l.timer = time.AfterFunc(time.Until(l.deadline), func() { l.lose(ctx.ErrLeaseLost) })
	return l
}

// Context is cancelled with ctx.ErrLeaseLost before the lease can expire in the store.
func (l *Lease) Context() context.Context { return l.c }

// Valid reports whether the lease stands. Unlike Context, it is right even in
// the first instant after the process was stopped and continued. l may be nil.
func (l *Lease) Valid() bool {
	if l == nil {
		return false
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.valid()
}

func (l *Lease) valid() bool { return l.c.Err() == nil && time.Until(l.deadline) > 0 }

// extend counts from before the renewal was sent, so the store's term ends later.
func (l *Lease) extend(sent time.Time) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.valid() && l.timer.Stop() {
		l.deadline = sent.Add(l.keep)
		l.timer.Reset(time.Until(l.deadline))
	}
}

func (l *Lease) end() {
	l.timer.Stop()
	l.lose(ctx.ErrLeaseLost)
}

// Live is the SQL condition that the lease with the given ID, a parameter or a
// column, has not expired. It fences a holder's writes.
func Live(id string) string {
	return `EXISTS (SELECT 1 FROM lastcall_replicas l WHERE l.id = ` + id + ` AND l.expires > {now})`
}

// Gone is the SQL condition that a lease was released, or expired and was
// removed. Unlike NOT Live, it cannot race with a renewal.
func Gone(id string) string {
	return `NOT EXISTS (SELECT 1 FROM lastcall_replicas l WHERE l.id = ` + id + `)`
}

// MayClaim is Live and, if the role comes from the store, the condition that the
// lease's release is the active one.
func (r *Replica) MayClaim(id string) string {
	if !r.follows.Load() {
		return Live(id)
	}
	return `EXISTS (SELECT 1 FROM lastcall_replicas l JOIN lastcall_services s ON s.service = l.service AND s.active = l.release
		WHERE l.id = ` + id + ` AND l.expires > {now})`
}
