package store

import (
	"cmp"
	"context"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"go.uber.org/zap"
)

// Stopping is the role that a replica shows once its shutdown has begun.
const Stopping = "stopping"

// joinTimeout bounds the first contact, which may have to create the schema.
const joinTimeout = 5 * time.Second

// Replica is this process in the store: it keeps a lease, follows the store's
// clock and passes on wake-ups. Set its fields, then call Start and Close once.
type Replica struct {
	DB               DB
	Service, Release string
	Role             func() string // shown by `lastcall status`
	Log              *zap.Logger

	lease   atomic.Pointer[Lease]
	holds   atomic.Int64
	follows atomic.Bool
	active  atomic.Pointer[answer]
	clock   clock
	topics  topics

	stop  context.CancelFunc
	loops sync.WaitGroup

	// Owned by the renewal loop.
	started Time
	outage  Outage
}

// answer is what the last renewal learnt of the active release.
type answer struct {
	release string
	err     error
}

// Start takes a lease and keeps one until Close. It fails only for a permanent
// error: a store that cannot be reached is tried again in the background.
func (r *Replica) Start(c context.Context) error {
	wake := r.topics.subscribe(releaseTopic, false)
	wait, err := r.beat(c)
	if IsPermanent(err) || c.Err() != nil {
		return fmt.Errorf("open the store: %w", cmp.Or(c.Err(), err))
	}
	r.outage.Note(r.Log, "renew the lease", err)
	c, r.stop = context.WithCancel(context.Background())
	r.loops.Go(func() { r.listen(c) })
	r.loops.Go(func() {
		for pause(c, wait, wake) {
			if wait, err = r.beat(c); c.Err() == nil {
				r.outage.Note(r.Log, "renew the lease", err)
			}
		}
	})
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
	if r.holds.Load() > 0 {
		r.Log.Warn("the lease is left to expire, since work still runs under it")
		return
	}
	c, cancel := Parting(c)
	defer cancel()
	err := r.DB.RunUrgent(c, SQL(`DELETE FROM lastcall_replicas WHERE id = $1`, l.ID), Notify(r.Service, everyTopic))
	if err != nil {
		r.Log.Warn("the lease is left to expire, since the store did not answer", zap.Error(err))
	}
}

// Parting bounds a last write at shutdown, which leaves time for the closers after it.
func Parting(c context.Context) (context.Context, context.CancelFunc) {
	limit := renewTimeout
	if end, ok := c.Deadline(); ok {
		limit = min(limit, time.Until(end)/2)
	}
	return context.WithTimeout(c, limit)
}

// Lease returns the lease that stands, or nil.
func (r *Replica) Lease() *Lease {
	if l := r.lease.Load(); l.Valid() {
		return l
	}
	return nil
}

// Hold adds to the number of runs in flight: 1 before one starts, -1 when it returns.
func (r *Replica) Hold(n int) { r.holds.Add(int64(n)) }

// Now returns the store's time, or a moment before. It is 0 until the first lease.
func (r *Replica) Now() Time { return r.clock.now() }

// Refresh renews the lease now, which publishes the role.
func (r *Replica) Refresh() { r.topics.wake(releaseTopic) }

// WatchActive reports the active release, "" if there is none, after each
// renewal until c ends. From its call on, MayClaim asks for that release.
func (r *Replica) WatchActive(c context.Context, report func(release string, err error)) {
	wake := r.Subscribe(answerTopic)
	r.follows.Store(true)
	r.Refresh()
	for {
		select {
		case <-c.Done():
			return
		case <-wake:
			if a := r.active.Load(); a != nil {
				report(a.release, a.err)
			}
		}
	}
}

// Either statement returns all that an idle replica needs to know.
const (
	beatResult = ` RETURNING {now}, started,
		COALESCE((SELECT active FROM lastcall_services WHERE service = $2), ''),
		COALESCE((SELECT MIN(o.expires) FROM lastcall_replicas o WHERE o.service = $2 AND o.id <> $1), 0),
		COALESCE((SELECT MAX(oldest) FROM lastcall_schema), 0)`
	renewSQL = `UPDATE lastcall_replicas SET role = $3, follows = $4, expires = {now} + $5
		WHERE id = $1 AND expires > {now}` + beatResult
	joinSQL = `INSERT INTO lastcall_replicas (id, service, role, follows, expires, release, started)
		VALUES ($1, $2, $3, $4, {now} + $5, $6, COALESCE(NULLIF(CAST($7 AS BIGINT), 0), {now}))` + beatResult
	expireSQL = `DELETE FROM lastcall_replicas WHERE id IN
		(SELECT id FROM lastcall_replicas o WHERE service = $1 AND expires <= {now} {skip locked o})`
)

// beat renews the lease or takes a new one, and says how long to wait for the next.
func (r *Replica) beat(c context.Context) (time.Duration, error) {
	follows := r.follows.Load()
	active, firstExpiry, err := r.renew(c, follows)
	if follows {
		r.active.Store(&answer{active, err})
	}
	if err != nil {
		r.topics.wake(answerTopic)
		return retryEvery, err
	}
	defer r.topics.wake(everyTopic)
	switch left := firstExpiry.Sub(r.Now()); {
	case firstExpiry == 0:
		return renewEvery, nil
	case left > 0:
		return min(left+time.Millisecond, renewEvery), nil
	}
	c, cancel := context.WithTimeout(c, renewTimeout)
	defer cancel()
	return retryEvery, r.DB.RunUrgent(c, SQL(expireSQL, r.Service), Notify(r.Service, everyTopic))
}

func (r *Replica) renew(c context.Context, follows bool) (active string, firstExpiry Time, err error) {
	l := r.lease.Load()
	if l != nil && !l.Valid() {
		l.end()
		r.lease.Store(nil)
		r.Log.Warn("the lease was lost, and the runs under it are cancelled", zap.String("lease", l.ID))
		l = nil
	}
	var id string
	limit := renewTimeout
	if l != nil {
		id = l.ID
	} else {
		id, limit = newLeaseID(), joinTimeout
	}
	c, cancel := context.WithTimeout(c, limit)
	defer cancel()
	stmt := SQL(renewSQL, id, r.Service, r.Role(), follows, leaseTerm.Microseconds())
	if l == nil {
		if err := Prepare(c, r.DB); err != nil {
			return "", 0, err
		}
		stmt = SQL(joinSQL, append(stmt.Args, r.Release, r.started)...)
	}

	var now, started Time
	var oldest int64
	sent := time.Now()
	if err := r.DB.RunUrgent(c, stmt.Into(&now, &started, &active, &firstExpiry, &oldest)); err != nil {
		return "", 0, err
	}
	if now == 0 { // the store has it as expired
		l.end()
		return r.renew(c, follows)
	}
	r.clock.observe(now, sent)
	r.started = started
	switch err = compatible(oldest); {
	case err != nil && l != nil:
		l.end()
	case l != nil:
		l.extend(sent)
	case err == nil:
		r.lease.Store(newLease(id, sent))
		r.Log.Info("joined the store", zap.String("lease", id))
	}
	return active, firstExpiry, err
}

// pause waits for d or a wake-up, and is false once c has ended.
func pause(c context.Context, d time.Duration, wake <-chan struct{}) bool {
	select {
	case <-c.Done():
	case <-wake:
	case <-time.After(d):
	}
	return c.Err() == nil
}

// Outage logs a series of failures: its start, a reminder every 30 s, and its end.
// It belongs to one goroutine.
type Outage struct{ logged time.Time }

// Note takes the result of each attempt at doing something.
func (o *Outage) Note(log *zap.Logger, doing string, err error) {
	switch {
	case err == nil && !o.logged.IsZero():
		o.logged = time.Time{}
		log.Info("the store answers again", zap.String("doing", doing))
	case err != nil && time.Since(o.logged) > 30*time.Second:
		o.logged = time.Now()
		log.Error("the store is failing", zap.String("doing", doing), zap.Error(err))
	}
}
