package action

import (
	"context"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"go.uber.org/zap"

	"github.com/lastcall/lastcall/ctx"
	"github.com/lastcall/lastcall/internal/store"
)

// A holder that was only cut off from the store has this long to say so, after
// the crash that reached the limit.
const failAfter = 10 * time.Second

var (
	isSuspect   = fmt.Sprint(` AND lapsed <> '' AND holder IS NULL AND crashes >= `, store.SuspectAt)
	suspectsSQL = ` FROM lastcall_actions p WHERE service = $1 AND kind = $2` + isSuspect
)

// crashAge finds the ages in lapsed. One whose lease was taken out follows no name.
var crashAge = regexp.MustCompile(`[^);]\((\d+)\)`)

// readLapsed adds to c what an operation's lapsed says.
func readLapsed(c *store.Crashes, lapsed string) {
	if lapsed == "" {
		return
	}
	c.Unexplained = strings.Count(lapsed[strings.LastIndex(lapsed, ";")+1:], "/") / 2 // a lease's id has two
	ages := crashAge.FindAllStringSubmatch(lapsed, -1)
	for _, age := range ages[max(0, len(ages)-2):] {
		micros, _ := strconv.ParseInt(age[1], 10, 64)
		c.Age = max(c.Age, time.Duration(micros)*time.Microsecond)
	}
}

// beginTrial is called on the run's goroutine, before the action's function.
func (cl *claim) beginTrial(c context.Context) error {
	if !cl.hold.Crashed() {
		return nil
	}
	set := func(values string) store.Stmt {
		return store.SQL(`UPDATE lastcall_actions SET `+values+whileHeld, cl.id, cl.token)
	}
	return cl.hold.Begin(c, store.Verdicts{
		Begun: set(`excused = FALSE, started = {now}`), Cleared: set(`crashes = 0`), Forgotten: set(`crashes = 0, lapsed = ''`),
	}, cl.kind.sd.Log().With(cl.fields()...))
}

// adopt frees the operations whose holders are gone, and looks for suspects.
func (rd *round) adopt() {
	rd.sweep, rd.scans = false, true
	rd.undo = append(rd.undo, func() { rd.sweep = true })
	freed, culprit, suspects := 0, false, map[string]bool{}
	if rd.culprit {
		rd.add(func() { rd.look, rd.mustNotify = true, true }, rd.replica.CulpritFound()...)
	}
	// The dead are listed first: PostgreSQL would not check NOT EXISTS again for a
	// row that another replica has adopted and claimed in the meantime.
	dead := rd.among(`SELECT h.holder FROM (SELECT DISTINCT holder FROM lastcall_actions WHERE service = $1 AND holder IS NOT NULL) AS h
		WHERE ` + store.Gone("h.holder"))
	rd.add(func() {
		for _, k := range rd.kinds {
			k.suspects = suspects[k.name]
		}
		rd.sweep, rd.culprit = rd.sweep || culprit && !rd.culprit, culprit
		if freed > 0 {
			rd.look, rd.mustNotify = true, true
			rd.sd.Log().Warn("operations are pending again, since their holder is gone", zap.Int("count", freed))
		}
	}, store.SQL(`UPDATE lastcall_actions SET state = 'pending', holder = NULL,
			lapsed = CASE WHEN excused THEN lapsed
				ELSE lapsed || holder || '(' || CASE WHEN started < $2 THEN $2 - started ELSE 0 END || ')' END,
			crashes = CASE WHEN excused THEN crashes ELSE crashes + 1 END,
			due = CASE WHEN NOT excused AND crashes + 1 >= $3 THEN {now} + $4 ELSE due END
		WHERE `+rd.unlocked(`holder IS NOT NULL AND holder `+dead), rd.service, rd.replica.DiedBy(), int64(store.CrashLimit), failAfter.Microseconds()).Count(&freed),
		store.SQL(`SELECT kind, MIN(due) <= {now}, COUNT(*) FILTER (WHERE crashes >= $2 AND lapsed NOT LIKE '%;') > 0
			FROM lastcall_actions WHERE service = $1`+isSuspect+` GROUP BY kind`, rd.service, int64(store.CrashLimit)).Each(func(row store.Row) error {
			var kind string
			var due, atLimit bool
			err := row.Scan(&kind, &due, &atLimit)
			suspects[kind], culprit = due, culprit || atLimit
			return err
		}))
}

// unlocked is the SQL that picks the operations of the service $1 that meet a
// condition, and passes over those that are locked.
func (rd *round) unlocked(condition string) string {
	return `{address} ` + rd.among(`SELECT p.{address} FROM lastcall_actions p WHERE service = $1 AND `+condition+` {skip locked p}`)
}

// uncount says of a lease that this process has outlived that its end was no
// crash, whether that has been counted yet or not.
func (rd *round) uncount() {
	if len(rd.lost) == 0 || rd.waits(rd.uncountAt, contended) {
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
			if rd.look, rd.uncountAt = true, rd.replica.Now().Add(contended); !left {
				rd.lost = slices.DeleteFunc(rd.lost, func(l *store.Lease) bool { return l == lease })
			}
		}, store.SQL(`UPDATE lastcall_actions SET excused = TRUE WHERE `+rd.unlocked(toCount), rd.service, lease.ID),
			store.SQL(`UPDATE lastcall_actions SET crashes = CASE WHEN crashes > 0 THEN crashes - 1 ELSE 0 END,
				lapsed = REPLACE(lapsed, $2, '') WHERE `+rd.unlocked(counted), rd.service, lease.ID),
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
	if len(missing) == 0 && rd.unanswered != rd.lease {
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
