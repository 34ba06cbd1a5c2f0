package action

import (
	"context"
	"regexp"
	"slices"
	"strconv"
	"time"

	"go.uber.org/zap"

	"github.com/lastcall/lastcall/ctx"
	"github.com/lastcall/lastcall/internal/store"
)

// The store package says what a count of crashes leads to. These are its numbers as SQL.
const (
	suspectAtSQL  = "3"
	aloneAtSQL    = "4"
	crashLimitSQL = "5"

	// A holder that was only cut off from the store has this long, in
	// microseconds, to excuse the crash that reached the limit.
	appealSQL = "10000000"

	isSuspect   = ` AND lapsed <> '' AND crashes >= ` + suspectAtSQL + ` AND holder IS NULL`
	suspectsSQL = ` FROM lastcall_actions p WHERE service = $1 AND kind = $2` + isSuspect
)

// crashAge finds the ages in lapsed. One whose lease was excused follows no name.
var crashAge = regexp.MustCompile(`[^)]\((\d+)\)`)

// lastAge returns how long the last run that crashed had lasted.
func lastAge(lapsed string) time.Duration {
	ages := crashAge.FindAllStringSubmatch(lapsed, -1)
	if len(ages) == 0 {
		return 0
	}
	micros, _ := strconv.ParseInt(ages[len(ages)-1][1], 10, 64)
	return time.Duration(micros) * time.Microsecond
}

// beginTrial is called on the run's goroutine, before the action's function.
func (cl *claim) beginTrial(c context.Context) error {
	if !cl.hold.Crashed() {
		return nil
	}
	return cl.hold.Begin(c,
		store.SQL(`UPDATE lastcall_actions SET excused = FALSE, started = {now}`+whileHeld, cl.id, cl.token),
		store.SQL(`UPDATE lastcall_actions SET crashes = 0, lapsed = ''`+whileHeld, cl.id, cl.token))
}

// adopt frees the operations whose holders are gone, and looks for suspects.
func (rd *round) adopt() {
	rd.sweep, rd.scans = false, true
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
			lapsed = CASE WHEN excused THEN lapsed 
				ELSE lapsed || holder || '(' || CASE WHEN started < $2 THEN $2 - started ELSE 0 END || ')' END,
			crashes = CASE WHEN excused THEN crashes ELSE crashes + 1 END,
			due = CASE WHEN NOT excused AND crashes + 1 >= `+crashLimitSQL+` THEN {now} + `+appealSQL+` ELSE due END
		WHERE `+rd.unlocked(`holder IS NOT NULL AND holder `+dead), rd.service, rd.replica.DiedBy()).Count(&freed),
		store.SQL(`SELECT DISTINCT kind FROM lastcall_actions WHERE service = $1`+isSuspect+` AND due <= {now}`, rd.service).
			Each(func(row store.Row) error {
				var kind string
				err := row.Scan(&kind)
				suspects[kind] = true
				return err
			}))
}

// unlocked is the SQL that picks the operations of the service $1 that meet a
// condition, and passes over those that are locked.
func (rd *round) unlocked(condition string) string {
	return `{address} ` + rd.among(`SELECT p.{address} FROM lastcall_actions p WHERE service = $1 AND `+condition+` {skip locked p}`)
}

// excuse says of a lease that this process has outlived that its end was no
// crash, whether that has been counted yet or not.
func (rd *round) excuse() {
	if len(rd.lost) == 0 || rd.waits(rd.excuseAt, contended) {
		return
	}
	const (
		toCount = `holder = $2 AND NOT excused`
		counted = `lapsed <> '' AND lapsed <> REPLACE(lapsed, $2, '')`
		exists  = `EXISTS (SELECT 1 FROM lastcall_actions WHERE service = $1 AND `
	)
	for _, lease := range rd.lost {
		var left bool
		rd.add(func() {
			if rd.look, rd.excuseAt = true, rd.replica.Now().Add(contended); !left {
				rd.lost = slices.DeleteFunc(rd.lost, func(l *store.Lease) bool { return l == lease })
			}
		}, store.SQL(`UPDATE lastcall_actions SET excused = TRUE WHERE `+rd.unlocked(toCount), rd.service, lease.ID),
			store.SQL(`UPDATE lastcall_actions SET crashes = crashes - 1, lapsed = REPLACE(lapsed, $2, '') WHERE `+rd.unlocked(counted), rd.service, lease.ID),
			store.SQL(`SELECT `+exists+toCount+`) OR `+exists+counted+`)`, rd.service, lease.ID).Into(&left))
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
