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
	smallBatch = 16 // at first and after a failure, in case size was its cause
	largeBatch = 1024
	manyEnds   = 32 // are worth a transaction of their own, beside the claims
	batchBytes = 4 * MaxSize
	contended  = 25 * time.Millisecond // before asking again for what was due but not granted
)

// A round is one transaction that does all there is to do: it ends runs, frees
// what the dead held, and fills the free places. Each step adds its statements
// and what follows from their results. Both halves run under the Runner's lock.
type round struct {
	*Runner
	lease *store.Lease // nil if there is none
	now   store.Time
	next  store.Time // when there will be something to claim, or 0
	stmts []store.Stmt
	then  []func() // after the commit
	undo  []func() // after an error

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
	rd.excuse()
	if len(r.ended) < manyEnds || len(r.lost) > 0 { // side by side, an excuse and the ends would deadlock
		rd.end()
	} else {
		rd.beside = &round{Runner: r}
		rd.beside.end()
		rd.beside.notify()
	}
	if r.sweep {
		rd.adopt()
		rd.verify()
		rd.remind()
	}
	if r.mayRun(rd.lease) {
		rd.fill()
	}
	if rd.notify(); len(rd.stmts) == 0 && rd.beside != nil {
		return rd.beside
	}
	return rd
}

func (r *Runner) planParting() *round {
	r.mu.Lock()
	defer r.mu.Unlock()
	rd := &round{Runner: r}
	if r.joined != nil && (len(r.held) > 0 || r.doubted == r.joined) {
		r.lost, r.joined = append(r.lost, r.joined), nil
	}
	rd.end()
	rd.excuse()
	rd.notify()
	return rd
}

func (rd *round) run(c context.Context) (err error) {
	if rd.beside != nil {
		ended := make(chan error)
		go func() { ended <- rd.beside.run(c) }()
		defer func() { err = cmp.Or(err, <-ended) }()
	}
	err = rd.briefly(c, rd.stmts...)
	defer rd.launched.Wait() // so that short runs end in time for the next round
	rd.mu.Lock()
	defer rd.mu.Unlock()
	steps := rd.then
	if rd.batch = min(2*rd.batch, largeBatch); err != nil {
		steps, rd.batch, rd.look = rd.undo, smallBatch, true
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

// alarm fires when a backoff ends.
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
			SELECT $1, x.kind, x.state, x.retention FROM {rows $2 kind text, state text, retention bigint} WHERE TRUE ORDER BY 2, 3
			ON CONFLICT (service, kind, state) DO UPDATE SET retention = excluded.retention`, rd.service, store.Rows(rows)),
		store.SQL(`INSERT INTO lastcall_action_kinds SELECT $1, x.kind FROM {rows $2 kind text} WHERE TRUE
			ON CONFLICT DO NOTHING`, rd.lease.ID, store.Rows(rows)))
}

// notify tells the other replicas of work that they could take.
func (rd *round) notify() {
	if rd.tell {
		rd.tell = false
		rd.add(nil, store.Notify(rd.service, workTopic))
		rd.undo = append(rd.undo, func() { rd.tell = true })
	}
}

// ending is how a claim ends: in a final state, or pending again.
type ending struct {
	ID      string `json:"id"`
	Token   int64  `json:"token"`
	State   State  `json:"state"`
	Counted int    `json:"counted"`        // 1 if it used up an attempt
	Wait    int64  `json:"wait,omitempty"` // the backoff, in microseconds; without one it keeps its place
	Error   string `json:"error,omitempty"`
	Result  string `json:"result,omitempty"`
}

// end writes the ends of runs. The token fences them: they land only while
// nobody has cancelled or adopted the operation.
func (rd *round) end() {
	var ends []ending
	size := 0
	for _, cl := range rd.ended {
		if len(ends) == rd.batch || size > batchBytes {
			break
		}
		e := cl.ending
		if e.State != Succeeded && !cl.lease.Valid() {
			e = ending{State: Pending} // the outage may be why it failed
		}
		if e.ID, e.Token = cl.id, cl.token; e.State == Pending {
			rd.tell = true
			rd.add(func() { rd.look = true })
		}
		ends, size = append(ends, e), size+len(e.Result)
	}
	if len(ends) == 0 {
		return
	}
	rd.add(func() {
		for _, cl := range rd.ended[:len(ends)] {
			if rd.held[cl.claimKey] == cl {
				delete(rd.held, cl.claimKey)
			}
			if cl == rd.trying {
				rd.trying, rd.sweep = nil, true
			}
		}
		rd.ended = slices.Delete(rd.ended, 0, len(ends))
	}, store.SQL(`WITH ends AS MATERIALIZED
			(SELECT * FROM {rows $1 id text, token bigint, state text, counted bigint, wait bigint, error text, result text})
		UPDATE lastcall_actions AS a SET state = x.state, holder = NULL, attempts = a.attempts + x.counted,
			due = COALESCE({now} + x.wait, a.due), result = COALESCE(x.result, ''),
			error = CASE WHEN x.state = 'succeeded' THEN '' ELSE COALESCE(x.error, a.error) END,
			ended = CASE WHEN x.state <> 'pending' THEN {now} END,
			lapsed = CASE WHEN x.state = 'pending' THEN a.lapsed ELSE '' END
		FROM ends AS x WHERE a.id `+rd.among(`SELECT id FROM ends`)+` AND a.id = x.id AND a.token = x.token AND a.state = 'running'`,
		store.Rows(ends)))
}

// fill claims for each kind that has work waiting and places free, and learns
// when the next of each is due.
func (rd *round) fill() {
	look := rd.look
	rd.look = false
	trying := rd.trying != nil
	for _, k := range rd.kinds {
		if k.suspects && !trying && k.free() > 0 {
			trying, k.suspects = true, false
			rd.claim(k, 1, suspectsSQL)
		}
		// A kind that has just had work is likely to be the one that has more.
		wanted := k.waiting(rd.now) || look && rd.now.Sub(k.claimed) < time.Second
		if n := min(k.free(), rd.batch); wanted && n > 0 {
			rd.claim(k, n, queueSQL)
			rd.survey(k, n)
		} else if look && !k.waiting(rd.now) {
			rd.survey(k, 0)
		}
		if k.due > rd.now && (rd.next == 0 || k.due < rd.next) {
			rd.next = k.due
		}
	}
}

const queueSQL = ` FROM lastcall_actions p WHERE service = $1 AND kind = $2 AND state = 'pending' AND crashes < ` + suspectAtSQL

// claim takes up to n operations, from the queue or from the suspects, and starts them.
func (rd *round) claim(k *kind, n int, from string) {
	var got []*claim
	k.busy += n
	rd.undo = append(rd.undo, func() { k.busy -= n; rd.doubted = rd.lease })
	rd.add(func() {
		k.busy -= n - len(got)
		slices.SortFunc(got, func(a, b *claim) int { return cmp.Compare(a.due, b.due) })
		for _, cl := range got {
			if k.claimed = rd.now; from == suspectsSQL {
				rd.trying = cl
			}
			rd.held[cl.claimKey] = cl
			rd.begin(cl, &rd.launched)
		}
		k.granted = len(got)
	}, store.SQL(`UPDATE lastcall_actions SET state = 'running', holder = $3, token = token + 1, started = {now}, saves = 0, excused = FALSE
		WHERE id `+rd.among(`SELECT id`+from+` AND due <= {now} AND `+rd.replica.MayClaim("$3")+` ORDER BY due LIMIT $4 {skip locked p}`)+`
		RETURNING id, token, attempts, crashes, due, input, checkpoint`, rd.service, k.name, rd.lease.ID, int64(n)).
		Each(func(row store.Row) error {
			cl := &claim{kind: k, lease: rd.lease}
			got = append(got, cl)
			return row.Scan(&cl.id, &cl.token, &cl.attempts, &cl.crashes, &cl.due, &cl.input, &cl.checkpoint)
		}))
}

// survey learns when the first of k's queue is due, after a claim that asked for some or none.
func (rd *round) survey(k *kind, asked int) {
	var due store.Time
	rd.add(func() {
		// Another replica is taking it, or this one may not. Asking again at once would spin.
		if asked > 0 && k.granted == 0 && due != 0 {
			due = max(due, rd.now.Add(contended))
		}
		k.due = due
	}, store.SQL(`SELECT due`+queueSQL+` ORDER BY due LIMIT 1`, rd.service, k.name).Into(&due))
}
