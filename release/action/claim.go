package action

import (
	"cmp"
	"fmt"
	"slices"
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

var queueSQL = fmt.Sprint(` FROM lastcall_actions p WHERE service = $1 AND kind = $2 AND state = 'pending' AND crashes < `, store.SuspectAt)

// fill claims for each kind that has work waiting and places free, and learns
// when the next of each is due.
func (rd *round) fill() {
	look := rd.look
	rd.look = false
	rd.claimSuspect()
	// A kind that has just had work is likely to be the one that has more.
	wanted := func(k *kind) bool {
		return k.free() > 0 && (k.waiting(rd.now) || look && rd.now.Sub(k.claimed) < time.Second)
	}
	claiming := 0
	for _, k := range rd.kinds {
		if wanted(k) {
			claiming++
		}
	}
	for _, k := range rd.kinds {
		if wanted(k) {
			n := min(k.free(), rd.batch, max(1, roundClaims/claiming-2))
			rd.claim(k, n, queueSQL+` AND due >= $6`, `due`, int64(k.from))
			rd.survey(k, n)
		} else if look && !k.waiting(rd.now) {
			rd.survey(k, 0)
		}
		if k.due > rd.now {
			rd.wakeAt(k.due)
		}
	}
}

// claimSuspect takes the likeliest culprit: of those with the most crashes, the newest.
func (rd *round) claimSuspect() {
	i := slices.IndexFunc(rd.kinds, func(k *kind) bool { return k.suspects && k.free() > 0 })
	if i < 0 || !rd.replica.MayStart(store.SuspectAt) {
		return
	}
	var except int64 // a count of crashes
	if !rd.replica.MayStart(store.AloneAt) {
		except = store.AloneAt
	}
	rd.kinds[i].suspects = false
	rd.claim(rd.kinds[i], 1, suspectsSQL+` AND crashes <> $6`, `crashes DESC, due DESC`, except)
}

// claim takes up to n operations, from the queue or from the suspects, and starts
// them. The source has arg as $6.
func (rd *round) claim(k *kind, n int, source, order string, arg int64) {
	var ids []string
	var got []*claim
	k.busy += n
	rd.undo = append(rd.undo, func() { k.busy -= n; rd.unanswered, rd.sweep = rd.lease, true })
	rd.reads = append(rd.reads, func() []store.Stmt {
		if len(ids) == 0 {
			return nil
		}
		return []store.Stmt{rd.load(k, ids, &got)}
	})
	rd.add(func() {
		k.busy -= n - len(got)
		slices.SortStableFunc(got, func(a, b *claim) int { return cmp.Compare(a.due, b.due) })
		for _, cl := range got {
			k.claimed, rd.held[cl.claimKey] = rd.now, cl
			rd.begin(cl, &rd.launched)
		}
		k.granted = len(got)
	}, store.SQL(`UPDATE lastcall_actions SET state = 'running', holder = $3, token = token + 1, started = {now}, saves = 0,
			excused = crashes >= $5
		WHERE {address} `+rd.among(`SELECT p.{address}`+source+` AND due <= {now} AND `+rd.replica.MayClaim("$3")+`
			ORDER BY `+order+` LIMIT $4 {skip locked p}`)+` RETURNING id`,
		rd.service, k.name, rd.lease.ID, int64(n), int64(store.AloneAt), arg).Each(store.Append(&ids)))
}

// load reads the operations that were claimed, unless they have been cancelled since.
func (rd *round) load(k *kind, ids []string, into *[]*claim) store.Stmt {
	type wanted struct {
		ID string `json:"wanted"`
	}
	rows := make([]wanted, len(ids))
	for i, id := range ids {
		rows[i].ID = id
	}
	return store.SQL(`SELECT id, token, attempts, crashes, lapsed, due, input, checkpoint
		FROM {rows $1 wanted text} {lookup lastcall_actions a a.id = x.wanted} WHERE COALESCE(holder, '') = $2`,
		store.Rows(rows), rd.lease.ID).Each(func(row store.Row) error {
		cl := &claim{kind: k, lease: rd.lease}
		*into = append(*into, cl)
		var lapsed string
		err := row.Scan(&cl.id, &cl.token, &cl.attempts, &cl.crashes.Count, &lapsed, (*int64)(&cl.due), &cl.input, &cl.checkpoint)
		readLapsed(&cl.crashes, lapsed)
		return err
	})
}

// survey learns when the first of k's queue is due, after a claim that asked for some or none.
func (rd *round) survey(k *kind, asked int) {
	var due store.Time
	rd.scans = rd.scans || k.from == 0
	rd.add(func() {
		if k.from = rd.now.Add(-lateCommit); due != 0 {
			k.from = min(k.from, due)
		}
		// Another replica is taking it, or this one may not. Asking again at once would spin.
		if asked > 0 && k.granted == 0 && due != 0 {
			due = max(due, rd.now.Add(contended))
		}
		k.due = due
	}, store.SQL(`SELECT due`+queueSQL+` AND due >= $3 ORDER BY due LIMIT 1`, rd.service, k.name, k.from).Into(&due))
}
