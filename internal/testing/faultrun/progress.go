package faultrun

import (
	"cmp"
	"slices"
	"time"

	"github.com/lastcall/lastcall/internal/store"
)

// Slack is how much longer than a lease's term work may wait.
const Slack = 2 * time.Second

// After so many crashes in a row, work waits for its turn as a suspect, and then
// has a replica to itself.
const (
	suspectAt = 3
	aloneAt   = 4
)

// Wait is a time in which a slot or an operation was due and not running, or in
// which the store had yet to take its checkpoint or its end. It begins anew when a
// fault hits the holder.
type Wait struct {
	Counted time.Duration // the part of it in which an active replica was healthy
	Span
	Claim Claim  // at or during which it ended
	After string // what it began with, other than being due
}

// Waits returns the waits of all work but suspects.
func Waits(h History) []Wait {
	w := waitFinder{History: h, processes: map[int]Process{}, healthy: healthySpans(h)}
	for _, p := range h.Processes {
		w.processes[p.PID] = p
	}
	w.follow(h.Claims, indexRuns(h.Journal))
	w.follow(h.ActionClaims, indexRuns(h.ActionJournal))
	w.saves()
	return w.found
}

type waitFinder struct {
	History
	processes map[int]Process
	healthy   []Span
	found     []Wait
}

func (w *waitFinder) follow(all []Claim, journal runs) {
	for _, claims := range byTask(all) {
		var current Wait
		for i, crashes := range crashesBefore(claims) {
			if crashes >= suspectAt {
				current = Wait{Span: Span{From: claims[i].Granted.From}}
			}
			if crashes >= aloneAt { // its replica is idle first
				current.From = journal.begun(claims[i])
			}
			current = w.through(claims[i], current, journal)
		}
	}
}

// through follows a wait through a claim, and returns the one that is open after it.
func (w *waitFinder) through(c Claim, current Wait, journal runs) Wait {
	begin := func(at store.Time, after string) { current = Wait{Span: Span{From: at}, After: after} }
	measure := func(to store.Time) {
		current.To, current.Claim = to, c
		current.Counted = overlap(current.Span, w.healthy)
		w.found = append(w.found, current)
	}
	if c.Slot > current.From {
		begin(c.Slot, "")
	}
	began, ran := journal.began[runKey{c.Task, c.Token}]
	if c.Outcome == store.Lost && began.At > c.Ended.To { // a frozen holder began it too late to end the wait
		ran = false
	}
	hits := w.hits(c)
	for _, hit := range hits {
		if !ran || hit.From < began.At {
			measure(hit.From)
			begin(hit.From, hit.Name)
		}
	}
	if !ran {
		return current
	}
	measure(began.At)

	ended, returned := journal.ended[runKey{c.Task, c.Token}]
	begin(ended.At, "")
	lost := c.Outcome == store.Lost || !returned
	if n := len(hits); n > 0 && (lost || hits[n-1].From > ended.At) {
		begin(hits[n-1].From, hits[n-1].Name)
	} else if lost {
		begin(w.Leases[c.Holder].Expires.Add(-w.Term), "the last renewal")
	}
	if !lost {
		measure(c.Ended.From)
	}
	return current
}

// saves finds the waits of runs that kept their claim while they saved.
func (w *waitFinder) saves() {
	claims := map[runKey]Claim{}
	for _, c := range w.ActionClaims {
		claims[runKey{c.Task, c.Token}] = c
	}
	for _, s := range w.Saves {
		wait := Wait{Span: s.Span, Claim: claims[runKey{s.ID, s.Token}], After: "a call of Save"}
		if wait.Claim.Outcome == store.Lost {
			continue
		}
		wait.To = min(wait.To, wait.Claim.Ended.To)
		for _, hit := range w.hits(wait.Claim) {
			if hit.From < wait.To {
				wait.From, wait.After = max(wait.From, hit.From), "a call of Save, and "+hit.Name
			}
		}
		wait.Counted = overlap(wait.Span, w.healthy)
		w.found = append(w.found, wait)
	}
}

// hits returns the faults that a claim's holder had during it, each from the grant at the earliest.
func (w *waitFinder) hits(c Claim) (hits []Fault) {
	for _, f := range w.processes[w.Leases[c.Holder].PID].Faults {
		if f.overlaps(Span{c.Granted.From, c.Ended.To}) {
			f.From = max(f.From, c.Granted.From)
			hits = append(hits, f)
		}
	}
	return hits
}

// crashesBefore says of each claim of one task or operation how many were lost
// since the last that finished. The store's own count is never higher.
func crashesBefore(claims []Claim) []int {
	counts := make([]int, len(claims))
	for i, last := range claims[:len(claims)-1] {
		switch {
		case last.Outcome == store.Lost:
			counts[i+1] = counts[i] + 1
		case !last.Finished():
			counts[i+1] = counts[i]
		}
	}
	return counts
}

// healthySpans returns, in order and apart, when some replica was up, active, free
// of faults and not given over to one suspect.
func healthySpans(h History) []Span {
	alone := aloneSpans(h)
	var all []Span
	for _, p := range h.Processes {
		spans := []Span{{started(h, p), p.Up.To}}
		for _, f := range p.Faults {
			spans = without(spans, f.Span)
		}
		for _, s := range alone[p.PID] {
			spans = without(spans, s)
		}
		for i, promotion := range h.Promotions {
			active := Span{promotion.To, p.Up.To}
			if i+1 < len(h.Promotions) {
				active.To = h.Promotions[i+1].From
			}
			for _, s := range spans {
				if promotion.Release == p.Release && s.overlaps(active) {
					all = append(all, Span{max(s.From, active.From), min(s.To, active.To)})
				}
			}
		}
	}
	return union(all)
}

// started returns when a process had its first lease, or should have had it.
func started(h History, p Process) store.Time {
	at := p.Up.From.Add(Slack)
	for _, l := range h.Leases {
		if l.PID == p.PID {
			at = min(at, max(l.Joined, p.Up.From))
		}
	}
	return at
}

// begun returns when a claim's run began, or when the claim ended without one.
func (r runs) begun(c Claim) store.Time {
	if began, ran := r.began[runKey{c.Task, c.Token}]; ran {
		return began.At
	}
	return c.Ended.To
}

// aloneSpans returns, by process, when it may have been given over to one suspect:
// from the claim until the run has lasted twice as long as the longer of its last
// two claims that were lost, and 3 s more.
func aloneSpans(h History) map[int][]Span {
	spans, journal := map[int][]Span{}, indexRuns(slices.Concat(h.Journal, h.ActionJournal))
	for _, claims := range byTask(slices.Concat(h.Claims, h.ActionClaims)) {
		var last, before time.Duration
		for i, crashes := range crashesBefore(claims) {
			c, pid := claims[i], h.Leases[claims[i].Holder].PID
			if crashes >= aloneAt {
				end := min(journal.begun(c).Add(2*max(last, before)+3*time.Second), c.Ended.To)
				spans[pid] = append(spans[pid], Span{c.Granted.From, end})
			}
			if c.Outcome == store.Lost {
				last, before = c.Ended.To.Sub(c.Granted.From), last
			}
		}
	}
	return spans
}

func without(spans []Span, gap Span) (rest []Span) {
	for _, s := range spans {
		if s.From < gap.From {
			rest = append(rest, Span{s.From, min(s.To, gap.From)})
		}
		if gap.To < s.To {
			rest = append(rest, Span{max(s.From, gap.To), s.To})
		}
	}
	return rest
}

func union(spans []Span) (merged []Span) {
	slices.SortFunc(spans, func(a, b Span) int { return cmp.Compare(a.From, b.From) })
	for _, s := range spans {
		if n := len(merged); n > 0 && s.From <= merged[n-1].To {
			merged[n-1].To = max(merged[n-1].To, s.To)
		} else {
			merged = append(merged, s)
		}
	}
	return merged
}

func overlap(s Span, spans []Span) (total time.Duration) {
	for _, o := range spans {
		total += time.Duration(max(min(s.To, o.To)-max(s.From, o.From), 0)) * time.Microsecond
	}
	return total
}
