package action

import (
	"slices"

	"go.uber.org/zap"

	"github.com/lastcall/lastcall/ctx"
	"github.com/lastcall/lastcall/internal/store"
)

// A crash is counted against all that the process was running. So that only the
// culprit reaches the limit, an operation that has seen a few is a suspect, and
// a replica runs one suspect at a time.
const (
	suspectAtSQL  = "3"
	crashLimit    = 5
	crashLimitSQL = "5"

	// A holder that was only cut off from the store has this long, in
	// microseconds, to excuse the crash that reached the limit.
	appealSQL = "10000000"

	isSuspect   = ` AND lapsed <> '' AND crashes >= ` + suspectAtSQL + ` AND holder IS NULL`
	suspectsSQL = ` FROM lastcall_actions p WHERE service = $1 AND kind = $2` + isSuspect
)

// adopt frees the operations whose holders are gone, and looks for suspects.
func (rd *round) adopt() {
	rd.sweep = false
	rd.undo = append(rd.undo, func() { rd.sweep = true })
	freed, suspects := 0, map[string]bool{}
	// The dead are listed first: PostgreSQL would not check NOT EXISTS again for a
	// row that another replica has adopted and claimed in the meantime.
	dead := rd.among(`SELECT h.holder FROM (SELECT DISTINCT holder FROM lastcall_actions WHERE service = $1 AND holder IS NOT NULL) AS h
		WHERE ` + store.Gone("h.holder"))
	rd.add(func() {
		for _, k := range rd.kinds {
			k.suspects = suspects[k.name]
		}
		if freed > 0 {
			rd.look, rd.tell = true, true
			rd.sd.Log().Warn("operations are pending again, since their holder is gone", zap.Int("count", freed))
		}
	}, store.SQL(`UPDATE lastcall_actions SET state = 'pending', holder = NULL,
			lapsed = CASE WHEN excused THEN lapsed ELSE lapsed || holder END,
			crashes = CASE WHEN excused THEN crashes ELSE crashes + 1 END,
			due = CASE WHEN NOT excused AND crashes + 1 >= `+crashLimitSQL+` THEN {now} + `+appealSQL+` ELSE due END
		WHERE id `+rd.among(`SELECT id FROM lastcall_actions p WHERE service = $1 AND holder IS NOT NULL AND holder `+dead+` {skip locked p}`)+`
		RETURNING 1`, rd.service).Each(func(store.Row) error { freed++; return nil }),
		store.SQL(`SELECT DISTINCT kind FROM lastcall_actions WHERE service = $1`+isSuspect+` AND due <= {now}`, rd.service).
			Each(func(row store.Row) error {
				var kind string
				err := row.Scan(&kind)
				suspects[kind] = true
				return err
			}))
}

// excuse says of each lease that this process has outlived that its end was no
// crash, whether that has been counted yet or not.
func (rd *round) excuse() {
	for _, lease := range rd.lost {
		rd.add(func() { rd.lost, rd.look = slices.Delete(rd.lost, 0, 1), true },
			store.SQL(`UPDATE lastcall_actions SET excused = TRUE WHERE service = $1 AND holder = $2`, rd.service, lease.ID),
			store.SQL(`UPDATE lastcall_actions SET crashes = crashes - 1, lapsed = REPLACE(lapsed, $2, '')
				WHERE service = $1 AND lapsed <> '' AND lapsed <> REPLACE(lapsed, $2, '')`, rd.service, lease.ID))
	}
}

// verify compares what runs here with what the store says the lease holds. A run
// without a claim is cancelled, and a claim without a run, whose answer was
// lost, is handed back. Such a claim can land at any time while the lease lasts.
func (rd *round) verify() {
	missing := map[claimKey]*claim{}
	for key, cl := range rd.held {
		if cl.running != nil && cl.lease == rd.lease {
			missing[key] = cl
		}
	}
	if len(missing) == 0 && rd.doubted != rd.lease {
		return
	}
	var stored []claimKey
	var live bool
	rd.add(func() {
		for _, key := range stored {
			if delete(missing, key); rd.held[key] == nil {
				cl := &claim{claimKey: key, lease: rd.lease, ending: ending{State: Pending}}
				rd.held[key], rd.ended = cl, append(rd.ended, cl)
			}
		}
		for _, cl := range missing {
			_ = cl.revoke(live)
		}
	}, store.SQL(`SELECT id, token FROM lastcall_actions WHERE service = $1 AND holder = $2`, rd.service, rd.lease.ID).
		Each(func(row store.Row) error {
			var key claimKey
			err := row.Scan(&key.id, &key.token)
			stored = append(stored, key)
			return err
		}),
		store.SQL(`SELECT `+store.Live("$1"), rd.lease.ID).Into(&live))
}

// revoke cancels a run that has lost its claim, and returns the cause. Under a
// live lease, only a cancellation takes a claim away.
func (cl *claim) revoke(live bool) error {
	cause := ctx.ErrLeaseLost
	if live {
		cause = ErrCancelled
	}
	cl.running.Cancel(cause)
	return cause
}
