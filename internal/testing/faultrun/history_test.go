//go:build unix

package faultrun

import (
	"fmt"
	"slices"
	"strings"

	"github.com/lastcall/lastcall/internal/store"
)

// history gathers what the witnesses saw. Every process must have ended.
func (r *faultRun) history(calm store.Time) History {
	h := History{
		Claims: r.readClaims("audit_claims"), Journal: r.entries(),
		ActionClaims: r.readClaims("audit_action_claims"), ActionJournal: readLines[Entry](r.fleet, r.journal+ActionsFile),
		Saves:  readLines[Save](r.fleet, r.journal+SavesFile),
		Leases: map[string]Lease{}, Term: r.lease, Promotions: r.promotions, Calm: calm,
	}
	for _, p := range r.processes {
		h.Processes = append(h.Processes, *p)
	}
	r.run(store.SQL(`SELECT id, split_part(id, '/', 2)::INT, joined, expires, released, revived FROM audit_leases`).Each(func(row store.Row) error {
		var id string
		var l Lease
		err := row.Scan(&id, &l.PID, &l.Joined, &l.Expires, &l.Released, &l.Revived)
		h.Leases[id] = l
		return err
	}))
	return h
}

func (r *faultRun) readClaims(table string) (claims []Claim) {
	r.run(store.SQL(`SELECT task, token, slot, holder, release, granted_from, granted_to, ended_from, ended_to, outcome
		FROM ` + table + ` ORDER BY id`).Each(func(row store.Row) error {
		var c Claim
		err := row.Scan(&c.Task, &c.Token, &c.Slot, &c.Holder, &c.Release, &c.Granted.From, &c.Granted.To, &c.Ended.From, &c.Ended.To, &c.Outcome)
		claims = append(claims, c)
		return err
	}))
	return claims
}

// logFaults lists the faults and promotions in order, to read beside a violation.
func (r *faultRun) logFaults() {
	var lines []string
	for _, p := range r.promotions {
		lines = append(lines, fmt.Sprintf("%d %s is promoted", p.From, p.Release))
	}
	for _, p := range r.processes {
		for _, f := range p.Faults {
			lasted := "for good"
			if f.To != forever {
				lasted = fmt.Sprintf("for %.1f s", f.To.Sub(f.From).Seconds())
			}
			lines = append(lines, fmt.Sprintf("%d %s %d: %s, %s", f.From, p.Release, p.PID, f.Name, lasted))
		}
	}
	slices.Sort(lines)
	r.Log("the faults:\n" + strings.Join(lines, "\n"))
}
