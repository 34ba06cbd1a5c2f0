package store

import (
	"fmt"
	"regexp"
	"strconv"
	"strings"
	"time"
)

// An operation's crashes in a row are its column crashes. The column lapsed has
// "lease(age)" for each crash, and a semicolon for each culprit found since. While
// it is held, the column excused says that the end of the lease would be no crash.

// A holder that was only cut off from the store has this long to say so, after
// the crash that reached the limit.
const failAfter = 10 * time.Second

var isSuspect = fmt.Sprint(` AND lapsed <> '' AND holder IS NULL AND crashes >= `, SuspectAt)

// lapsed scans that column into the rest of a Crashes.
type lapsed Crashes

// crashAge matches the ages, except those whose lease was taken out as no crash.
var crashAge = regexp.MustCompile(`[^);]\((\d+)\)`)

func (c *lapsed) Scan(v any) error {
	text := fmt.Sprintf("%s", v)                                                  // a string or bytes
	c.Unexplained = strings.Count(text[strings.LastIndex(text, ";")+1:], "/") / 2 // a lease's id has two
	ages := crashAge.FindAllStringSubmatch(text, -1)
	for _, age := range ages[max(0, len(ages)-2):] {
		micros, _ := strconv.ParseInt(age[1], 10, 64)
		c.Age = max(c.Age, time.Duration(micros)*time.Microsecond)
	}
	return nil
}

// Trial returns the writes of a trial under the claim.
func (claim ActionClaim) Trial() TrialWrites {
	set := func(values string) Stmt {
		return SQL(`UPDATE lastcall_actions SET `+values+whileHeld, claim.ID, claim.Token)
	}
	return TrialWrites{set(`excused = FALSE, started = {now}`), set(`crashes = 0`), set(`crashes = 0, lapsed = ''`)}
}

// unlocked picks the operations of the service $1 that meet a condition, and are not locked.
func (r *Replica) unlocked(condition string) string {
	return `{address} ` + r.among(`SELECT p.{address} FROM lastcall_actions p WHERE service = $1 AND `+condition+` {skip locked p}`)
}

// adoptActions makes pending, with one more crash, the operations whose holders are Gone.
func (r *Replica) adoptActions(a *ActionAnswer) []Stmt {
	// The dead are listed first: PostgreSQL would not check NOT EXISTS again for a
	// row that another replica has adopted and claimed in the meantime.
	dead := r.among(`SELECT h.holder FROM (SELECT DISTINCT holder FROM lastcall_actions WHERE service = $1 AND holder IS NOT NULL) AS h
		WHERE ` + Gone("h.holder"))
	a.Suspects = map[string]bool{}
	return []Stmt{
		SQL(`UPDATE lastcall_actions SET state = 'pending', holder = NULL,
			lapsed = CASE WHEN excused THEN lapsed
				ELSE lapsed || holder || '(' || CASE WHEN started < $2 THEN $2 - started ELSE 0 END || ')' END,
			crashes = CASE WHEN excused THEN crashes ELSE crashes + 1 END,
			due = CASE WHEN NOT excused AND crashes + 1 >= $3 THEN {now} + $4 ELSE due END
			WHERE `+r.unlocked(`holder IS NOT NULL AND holder `+dead), r.Service, r.DiedBy(), int64(CrashLimit), failAfter.Microseconds()).Count(&a.Adopted),
		SQL(`SELECT kind, MIN(due) <= {now}, COUNT(*) FILTER (WHERE crashes >= $2 AND lapsed NOT LIKE '%;') > 0
			FROM lastcall_actions WHERE service = $1`+isSuspect+` GROUP BY kind`, r.Service, int64(CrashLimit)).Each(func(row Row) error {
			var kind string
			var due, atLimit bool
			err := row.Scan(&kind, &due, &atLimit)
			a.Suspects[kind], a.Culprit = due, a.Culprit || atLimit
			return err
		}),
	}
}

// uncountActions says of a lease that its end was no crash, whether that has been counted yet or not.
func (r *Replica) uncountActions(lease string, stillCounted *bool) []Stmt {
	const (
		toCount = `holder = $2 AND NOT excused`
		counted = `lapsed <> '' AND lapsed <> REPLACE(lapsed, $2, '')`
		exists  = `EXISTS (SELECT 1 FROM lastcall_actions WHERE service = $1 AND `
	)
	return []Stmt{
		SQL(`UPDATE lastcall_actions SET excused = TRUE WHERE `+r.unlocked(toCount), r.Service, lease),
		SQL(`UPDATE lastcall_actions SET crashes = CASE WHEN crashes > 0 THEN crashes - 1 ELSE 0 END,
			lapsed = REPLACE(lapsed, $2, '') WHERE `+r.unlocked(counted), r.Service, lease),
		SQL(`SELECT `+exists+toCount+`) OR `+exists+counted+`)`, r.Service, lease).Into(stillCounted),
	}
}
