package store

import (
	"context"
	"time"

	"github.com/lastcall/lastcall/internal/work"
)

const (
	tidyBatch = 1000
	settled   = 30 * time.Second // by then, whatever ended has been committed

	// lockTally begins a transaction that changes a tally, so that its later
	// statements see what the last such transaction did.
	lockTally = `UPDATE lastcall_action_tallies SET tally = tally`
)

// TidyActions keeps the tallies near the present, and removes finished operations
// after their retention: those of kinds that this release has dropped too. It
// goes on until c ends.
func (r *Replica) TidyActions(c context.Context, every time.Duration) {
	var outage Outage
	for wait := time.Second; work.Sleep(c, wait, nil); wait = every {
		if r.Lease() != nil {
			outage.Note(c, r.Log, "remove finished operations", r.tidyOnce(c))
		}
	}
}

type tally struct {
	kind, state string
	expired     Time // what ended up to here is removed
}

func (r *Replica) tidyOnce(c context.Context) error {
	const ofTally = ofKind + ` AND a.state = t.state`
	var behind []tally
	err := r.Call(c,
		SQL(`DELETE FROM lastcall_action_kinds WHERE lease IN
			(SELECT lease FROM lastcall_action_kinds k WHERE `+Gone("k.lease")+` {skip locked k})`),
		SQL(`SELECT kind, state, {now} - retention FROM lastcall_action_tallies t WHERE service = $1
			AND (EXISTS (SELECT 1`+ofTally+` AND a.ended > t.upto) OR EXISTS (SELECT 1`+ofTally+` AND a.ended <= {now} - t.retention))`,
			r.Service).Each(Collect(&behind, func(t *tally) []any { return []any{&t.kind, &t.state, &t.expired} })))
	for _, t := range behind {
		for more := true; more && err == nil; {
			began := time.Now()
			if more, err = r.tidyStep(c, t); more {
				work.Sleep(c, time.Since(began), nil) // leaves the store to others half of the time
			}
		}
	}
	return err
}

// tidyStep removes one batch and counts one, and reports whether there is more to do.
func (r *Replica) tidyStep(c context.Context, t tally) (more bool, err error) {
	const (
		this    = ` WHERE service = $1 AND kind = $2 AND state = $3`
		expired = ` FROM lastcall_actions` + this + ` AND ended <= $4 ORDER BY ended LIMIT $5`
		counted = ` FROM lastcall_actions` + this + ` AND ended > t.upto AND ended <= `
	)
	with := func(sql string, args ...any) Stmt {
		return SQL(sql, append([]any{r.Service, t.kind, t.state}, args...)...)
	}
	goal := r.Now().Add(-settled)
	next := `COALESCE((SELECT ended` + counted + `$4 ORDER BY ended LIMIT 1 OFFSET $5), $4)`
	var upto Time
	var removed int
	err = r.Call(c,
		with(lockTally+this),
		with(`UPDATE lastcall_action_tallies AS t SET tally = tally -
			(SELECT COUNT(*) FROM (SELECT ended`+expired+`) AS e WHERE e.ended <= t.upto)`+this, t.expired, int64(tidyBatch)),
		with(`DELETE FROM lastcall_actions WHERE id `+r.among(`SELECT id`+expired), t.expired, int64(tidyBatch)).Count(&removed),
		with(`UPDATE lastcall_action_tallies AS t SET upto = `+next+`, tally = tally + (SELECT COUNT(*)`+counted+next+`)`+
			this+` AND upto < $4 RETURNING upto`, goal, int64(20*tidyBatch)).Into(&upto))
	return removed == tidyBatch || upto != 0 && upto < goal, err
}
