package action

import (
	"cmp"
	"context"
	"sync"
	"time"

	"github.com/lastcall/lastcall/internal/store"
)

const (
	firstBatch = 16
	largeBatch = 1024
	manyEnds   = 32                    // are worth a transaction of their own, beside the claims
	contended  = 25 * time.Millisecond // before asking again for a row that another had locked
)

// A round is one transaction that does all there is to do: it ends runs, frees
// what the dead held, and fills the free places. A second trip then reads what
// was too large to send under the transaction's locks.
//
// Each step adds its statements and what follows from their results. Both halves
// run under the Runner's lock.
type round struct {
	*Runner
	lease *store.Lease // nil if there is none
	now   store.Time
	next  store.Time // when there will be something more to do, or 0
	scans bool       // it reads an index from the start
	stmts []store.Stmt
	reads []func() []store.Stmt // of the second trip, given the results of the first
	then  []func()              // after both
	undo  []func()              // after an error

	beside   *round         // of ends alone, run at the same time
	launched sync.WaitGroup // until each run that it starts has had the processor
}

func (r *Runner) plan(look, sweep bool) *round {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.look, r.sweep = r.look || look, r.sweep || sweep
	rd := &round{Runner: r, lease: r.replica.Lease(), now: r.replica.Now()}
	if rd.lease == nil {
		return rd
	}
	if rd.lease != r.joined {
		rd.join()
		return rd
	}
	rd.uncount()
	if len(r.ended) < manyEnds {
		rd.end()
	} else if rd.beside = (&round{Runner: r, now: rd.now}); !rd.beside.end() {
		rd.next, rd.beside = rd.beside.next, nil
	} else {
		rd.beside.notify()
	}
	sweeps := rd.mayScan() && r.sweep
	if sweeps {
		rd.adopt()
	}
	if r.mayRun(rd.lease) {
		rd.fill()
	}
	if sweeps {
		rd.verify() // after fill, whose claims it reads too
		rd.remind()
	}
	if rd.notify(); len(rd.stmts) == 0 && rd.beside != nil {
		return rd.beside
	}
	return rd
}

// mayScan reports whether the time has come for what reads an index from its
// start. If so, it has the queues read from there, should something have been added.
//
// While any session holds an old snapshot, PostgreSQL keeps an entry for every
// operation since, and such a scan passes them all. So scans get a fifth of the
// time, and between them each queue is read from where it was left.
func (rd *round) mayScan() bool {
	rd.rewind = rd.rewind || rd.look
	if !rd.rewind && !rd.sweep || rd.waits(rd.scanAt, longestScanPause) {
		return false
	}
	if rd.rewind {
		rd.rewind, rd.look = false, true
		for _, k := range rd.kinds {
			k.from = 0
		}
	}
	return true
}

const longestScanPause = time.Second

func (r *Runner) planParting() *round {
	r.mu.Lock()
	defer r.mu.Unlock()
	rd := &round{Runner: r, now: r.replica.Now()}
	if r.joined != nil && (len(r.held) > len(r.ended) || r.unanswered == r.joined) {
		r.lost, r.joined = append(r.lost, r.joined), nil
	}
	rd.end()
	rd.uncount()
	rd.notify()
	return rd
}

func (rd *round) run(c context.Context) (err error) {
	if rd.beside != nil {
		ended := make(chan error)
		go func() { ended <- rd.beside.run(c) }()
		defer func() { err = cmp.Or(err, <-ended) }()
	}
	err = rd.replica.Round(c, rd.stmts...)
	took := rd.replica.Now().Sub(rd.now)
	var reads []store.Stmt
	for _, more := range rd.reads {
		reads = append(reads, more()...)
	}
	if err == nil && len(reads) > 0 {
		err = rd.replica.Round(c, reads...)
	}

	defer rd.launched.Wait() // so that short runs end in time for the next round
	rd.mu.Lock()
	defer rd.mu.Unlock()
	steps := rd.then
	if err != nil { // size may have been the cause
		steps, rd.batch, rd.look = rd.undo, max(1, min(rd.batch/4, firstBatch)), true
	} else if rd.batch = min(2*rd.batch, largeBatch); rd.scans {
		rd.scanAt = rd.now.Add(took + min(4*took, longestScanPause))
	}
	for _, step := range steps {
		step()
	}
	return err
}

func (rd *round) add(then func(), stmts ...store.Stmt) {
	rd.stmts = append(rd.stmts, stmts...)
	if then != nil {
		rd.then = append(rd.then, then)
	}
}

// wakeAt asks for another round by a time.
func (rd *round) wakeAt(t store.Time) {
	if rd.next == 0 || t < rd.next {
		rd.next = t
	}
}

// waits reports whether t is still to come, and if so asks for a round then. One
// that is more than longest away is from before the store's clock was set back.
func (rd *round) waits(t store.Time, longest time.Duration) bool {
	waits := rd.now < t && t <= rd.now.Add(longest)
	if waits {
		rd.wakeAt(t)
	}
	return waits
}

func (rd *round) alarm() <-chan time.Time {
	if rd.next == 0 {
		return nil
	}
	return time.After(rd.next.Sub(rd.now))
}

// join publishes the kinds under a new lease.
func (rd *round) join() {
	if rd.joined != nil {
		rd.lost, rd.joined = append(rd.lost, rd.joined), nil
	}
	type row struct {
		Kind      string `json:"kind"`
		State     State  `json:"state"`
		Retention int64  `json:"retention"`
	}
	var rows []row
	for _, k := range rd.kinds {
		for _, state := range states[2:] {
			rows = append(rows, row{k.name, state, k.retention.Microseconds()})
		}
	}
	rd.add(func() { rd.joined, rd.look, rd.sweep = rd.lease, true, true },
		store.SQL(`INSERT INTO lastcall_action_tallies (service, kind, state, retention)
			SELECT $1, x.kind, x.state, x.retention FROM {rows $2 kind text, state text, retention bigint}
			WHERE NOT EXISTS (SELECT 1 FROM lastcall_action_tallies t
				WHERE t.service = $1 AND t.kind = x.kind AND t.state = x.state AND t.retention = x.retention) ORDER BY 2, 3
			ON CONFLICT (service, kind, state) DO UPDATE SET retention = excluded.retention`, rd.service, store.Rows(rows)),
		store.SQL(`INSERT INTO lastcall_action_kinds SELECT $1, x.kind FROM {rows $2 kind text} WHERE TRUE
			ON CONFLICT DO NOTHING`, rd.lease.ID, store.Rows(rows)))
}

// notify tells the other replicas of work that they could take.
func (rd *round) notify() {
	if rd.mustNotify {
		rd.mustNotify = false
		rd.add(nil, store.Notify(rd.service, workTopic))
		rd.undo = append(rd.undo, func() { rd.mustNotify = true })
	}
}
