package action

import (
	"slices"

	"github.com/lastcall/lastcall/internal/store"
	"github.com/lastcall/lastcall/shutdown"
)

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

// bytesPerEnd times the size of a batch bounds its results.
const bytesPerEnd = 64 << 10

// An attempt that has ended by itself shows that the operation does not always crash.
const endSQL = `WITH ends AS MATERIALIZED (SELECT x.*,
		(SELECT a.{address} FROM lastcall_actions a WHERE a.id = x.id AND a.token = x.token AND a.state = 'running' {skip locked a}) AS address
		FROM {rows $1 id text, token bigint, state text, counted bigint, wait bigint, error text, result text})
	UPDATE lastcall_actions AS a SET state = x.state, holder = NULL, attempts = a.attempts + x.counted,
		due = COALESCE({now} + x.wait, a.due), result = COALESCE(x.result, ''),
		error = CASE WHEN x.state = 'succeeded' THEN '' ELSE COALESCE(x.error, a.error) END,
		ended = CASE WHEN x.state <> 'pending' THEN {now} END,
		crashes = CASE WHEN x.wait IS NULL THEN a.crashes ELSE 0 END,
		lapsed = CASE WHEN x.state = 'pending' AND x.wait IS NULL THEN a.lapsed ELSE '' END
	FROM ends AS x WHERE a.{address} = x.address`

// end writes the ends of runs, and reports whether it has any. The token fences
// them: they land only while nobody has cancelled or adopted the operation. One
// whose row is locked is passed over, and sent again.
func (rd *round) end() bool {
	var ends []ending
	sent := map[claimKey]*claim{}
	size := 0
	for _, cl := range rd.ended {
		if len(ends) == rd.batch || size >= min(rd.batch*bytesPerEnd, 4*MaxSize) {
			break
		}
		if rd.waits(cl.resendAt, contended) {
			continue
		}
		e := cl.ending
		if e.State != Succeeded && !cl.lease.Valid() {
			e = ending{State: Pending} // the outage may be why it failed
		}
		if e.ID, e.Token = cl.id, cl.token; e.State == Pending {
			rd.mustNotify = true
			rd.add(func() { rd.look = true })
		}
		ends, size, sent[cl.claimKey] = append(ends, e), size+len(e.Result), cl
	}
	if len(ends) == 0 {
		return false
	}

	var landed int
	var locked, overtaken []claimKey
	rd.reads = append(rd.reads, func() []store.Stmt {
		if landed == len(ends) {
			return nil
		}
		for i := range ends {
			ends[i].Result, ends[i].Error = "", ""
		}
		return []store.Stmt{store.SQL(`SELECT x.id, x.token, a.token = x.token AND a.state = 'running'
			FROM {rows $1 id text, token bigint, state text} {lookup lastcall_actions a a.id = x.id}
			WHERE a.state <> 'cancelled' AND (a.token <> x.token OR a.state <> x.state)`, store.Rows(ends)).Each(func(row store.Row) error {
			var key claimKey
			var waits bool
			err := row.Scan(&key.id, &key.token, &waits)
			if waits {
				locked = append(locked, key)
			} else {
				overtaken = append(overtaken, key)
			}
			return err
		})}
	})
	rd.add(func() { rd.settleEnds(sent, locked, overtaken) }, store.SQL(endSQL, store.Rows(ends)).Count(&landed))
	return true
}

// settleEnds forgets the claims whose ends were sent, but for those that were locked.
func (rd *round) settleEnds(sent map[claimKey]*claim, locked, overtaken []claimKey) {
	for _, key := range overtaken {
		if cl := sent[key]; cl.ending.State == Succeeded && rd.sd.Stage() >= shutdown.Notice {
			rd.refused++
		}
	}
	for _, key := range locked {
		sent[key].resendAt = rd.replica.Now().Add(contended)
		delete(sent, key)
	}
	rd.ended = slices.DeleteFunc(rd.ended, func(cl *claim) bool { return sent[cl.claimKey] == cl })
	for key, cl := range sent {
		if rd.held[key] == cl {
			delete(rd.held, key)
		}
		rd.sweep = rd.sweep || cl.crashes.Count >= store.SuspectAt // the next suspect may be waiting
	}
}
