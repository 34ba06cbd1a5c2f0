package store

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	"go.uber.org/zap"

	"github.com/lastcall/lastcall/internal/work"
)

const (
	joinTimeout = 5 * time.Second // the first contact may have to create the schema

	// RetryEvery is the wait after the store has failed.
	RetryEvery = 250 * time.Millisecond
)

// Either statement returns all that an idle replica needs to know.
const (
	renewalResult = ` RETURNING {now}, started,
		COALESCE((SELECT active FROM lastcall_services WHERE service = $2), ''),
		COALESCE((SELECT MIN(o.expires) FROM lastcall_replicas o WHERE o.service = $2 AND o.id <> $1), 0),
		COALESCE((SELECT MAX(oldest) FROM lastcall_schema), 0)`
	renewSQL = `UPDATE lastcall_replicas SET role = $3, follows = $4, expires = {now} + $5
		WHERE id = $1 AND expires > {now}` + renewalResult
	joinSQL = `INSERT INTO lastcall_replicas (id, service, role, follows, expires, release, started)
		VALUES ($1, $2, $3, $4, {now} + $5, $6, COALESCE(NULLIF(CAST($7 AS BIGINT), 0), {now}))` + renewalResult
	expireSQL = `DELETE FROM lastcall_replicas WHERE id IN
		(SELECT id FROM lastcall_replicas o WHERE service = $1 AND expires <= {now} LIMIT 100 {skip locked o}) RETURNING expires`
)

var errExpired = errors.New("the store has it as expired: its clock has jumped, or the lease's row was changed")

func (r *Replica) keepLease(c context.Context, wait time.Duration, wake <-chan struct{}) {
	for due := time.Now().Add(wait); work.Sleep(c, time.Until(due), wake); {
		began := time.Now()
		r.late = began.Sub(due)
		wait, err := r.renewOnce(c)
		r.outage.Note(c, r.Log, "renew the lease", err)
		if due = time.Now().Add(wait); err == nil { // a slow answer does not put off the next renewal
			due = began.Add(min(due.Sub(began), r.Term.renewEvery()))
		}
	}
}

// renewOnce renews the lease or takes a new one, removes those of others that have
// expired, and says how long to wait for the next.
func (r *Replica) renewOnce(c context.Context) (time.Duration, error) {
	follows := r.follows.Load()
	active, firstExpiry, err := r.renew(c, follows)
	if follows {
		r.active.Store(&answer{active, err})
	}
	if err != nil || r.Lease() != nil { // an answer that comes too late leaves the cause as it was
		r.failure = err
	}
	if err != nil {
		r.topics.wake(answerTopic)
		return RetryEvery, err
	}
	defer r.topics.wake(everyTopic)
	// A renewal that arrived late may have given the lost lease another term.
	if r.lost != nil && !r.holds.under(r.lost) && r.release(c, r.lost, r.Term.renewTimeout()) == nil {
		r.lost = nil
	}
	switch left := firstExpiry.Sub(r.Now()); {
	case firstExpiry == 0:
		return r.Term.renewEvery(), nil
	case left > 0:
		return min(left+time.Millisecond, r.Term.renewEvery()), nil
	}
	var expired []Time
	err = r.run(c, Leases, r.Term.renewTimeout(), SQL(expireSQL, r.Service).Each(Append(&expired)), Notify(r.Service, everyTopic))
	if err == nil && len(expired) > 0 && r.Now().Sub(slices.Max(expired)) > r.Term.renewEvery() {
		r.expiry.Store(&expiry{at: r.Now(), expired: slices.Max(expired)})
	}
	return RetryEvery, err
}

func (r *Replica) prepare(c context.Context) error {
	return within(c, joinTimeout, func(c context.Context) error { return Prepare(c, r.DB) })
}

// expiry records this replica's last removal of leases that had long expired.
type expiry struct{ at, expired Time }

// DiedBy returns the latest time at which a holder that has just been found Gone
// can have been alive. After a time with no replica up, that is long ago.
func (r *Replica) DiedBy() Time {
	expired := r.Now()
	if last := r.expiry.Load(); last != nil && expired.Sub(last.at) < time.Duration(r.Term) {
		expired = last.expired
	}
	return expired.Add(r.Term.renewEvery() - time.Duration(r.Term))
}

func (r *Replica) renew(c context.Context, follows bool) (active string, firstExpiry Time, err error) {
	l := r.lease.Load()
	if l != nil && !l.Valid() {
		l.end()
		r.lease.Store(nil)
		r.lost = l
		r.Log.Warn("the lease was lost, and the runs under it are cancelled", zap.String("lease", l.ID),
			zap.NamedError("cause", cmp.Or(r.failure, starved(r.late), errTooSlow)))
		l = nil
	}
	var id string
	if l != nil {
		id = l.ID
	} else {
		if id = newLeaseID(); r.OneOff {
			id += oneOffLease
		}
		if err := r.prepare(c); err != nil {
			return "", 0, err
		}
	}
	release, role := r.shown()
	stmt := SQL(renewSQL, id, r.Service, role, follows && !r.OneOff, time.Duration(r.Term).Microseconds())
	if l == nil {
		stmt = SQL(joinSQL, append(stmt.Args, release, r.started)...)
	}

	var now, started Time
	var oldest int64
	sent := time.Now()
	if err := r.run(c, Leases, r.Term.renewTimeout(), stmt.Into(&now, &started, &active, &firstExpiry, &oldest)); err != nil {
		return "", 0, err
	}
	if now == 0 {
		if l.Valid() {
			r.failure = errExpired
		}
		l.end()
		r.late = max(r.late, time.Since(sent))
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
		r.lease.Store(newLease(id, sent, r.Term))
		r.Log.Info("joined the store", zap.String("lease", id))
	}
	return active, firstExpiry, err
}
