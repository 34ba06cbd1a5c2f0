//go:build unix

package rolling

import (
	"fmt"
	"maps"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/lastcall/lastcall/internal/testing/traffic"
)

// entry is a line of the journal: a run of a task, a run of an action, or a
// replica's last line, which counts the requests that it served.
type entry struct {
	Replica, Release string
	Task, Action     string    `json:",omitempty"`
	Slot, Began      time.Time `json:",omitzero"`
	Ended            time.Time
	Cancelled        bool `json:",omitempty"`
	Served           int  `json:",omitempty"`
}

// stop is the shutdown of one replica.
type stop struct {
	replica string
	loaded  bool // it came under load, with a slow request open
	slow    int  // that request's status, or 0 without a whole answer
	code    int
	took    time.Duration // from the signal to the exit
}

// promotion took effect at some moment between from and to.
type promotion struct {
	release  string
	from, to time.Time
}

// history is all that the checks read.
type history struct {
	tasks      []task
	from, to   time.Time // every slot in between is due
	load       traffic.Result
	exports    map[string]int // the status of each request for one, by id
	stops      []stop
	promotions []promotion
	journal    []entry
}

// The checks, in the order in which they are printed.
const (
	failedRequest = "requests that failed"
	uncounted     = "answers that differ from the replicas' own count"
	idleReplica   = "replicas stopped without having served"
	badExit       = "exit codes other than 0"
	cutSlow       = "slow requests without 201"
	doubledSlot   = "slots doubled"
	lostSlot      = "slots lost"
	standbyRun    = "runs on a standby release"
	lostAction    = "acknowledged actions not finished"
)

var checks = []string{failedRequest, uncounted, idleReplica, badExit, cutSlow, doubledSlot, lostSlot, standbyRun, lostAction}

// fault is how often a check failed, and the first evidence.
type fault struct {
	count int
	first string
}

// verdict is what a history adds up to.
type verdict struct {
	faults                                    map[string]fault
	requests, slots, actions                  int
	cancelledRuns, cancelledActions, repeated int
	took                                      []time.Duration // of each shutdown under load
}

func (v *verdict) count(check string, n int, evidence ...any) {
	if f := v.faults[check]; n > 0 {
		if f.count == 0 {
			f.first = fmt.Sprintf("%+v", evidence)
		}
		v.faults[check] = fault{f.count + n, f.first}
	}
}

func (v *verdict) forbid(broken bool, check string, evidence ...any) {
	if broken {
		v.count(check, 1, evidence...)
	}
}

func (h *history) judge() verdict {
	v := verdict{faults: map[string]fault{}}
	h.judgeRequests(&v)
	h.judgeSlots(&v)
	h.judgeActions(&v)
	return v
}

func (h *history) judgeRequests(v *verdict) {
	created := h.load.Statuses[http.StatusCreated]
	v.requests = h.load.Answered + h.load.Lost + h.load.Refused + h.load.Unreachable
	v.count(failedRequest, v.requests-created, h.load)

	served, total := map[string]int{}, 0
	for _, e := range h.journal {
		served[e.Replica] += e.Served
		total += e.Served
	}
	v.count(uncounted, max(total-created, created-total), "served", total, "answered", created)
	for _, s := range h.stops {
		v.forbid(s.code != 0, badExit, s)
		if s.loaded {
			v.took = append(v.took, s.took)
			v.forbid(s.slow != http.StatusCreated, cutSlow, s)
			v.forbid(served[s.replica] == 0, idleReplica, s)
		}
	}
}

// judgeSlots wants each slot finished once. Only a cancelled run may be followed by another.
func (h *history) judgeSlots(v *verdict) {
	for _, t := range h.tasks {
		runs := map[int64][]entry{} // by slot, in the order in which they ended
		for _, e := range h.journal {
			if e.Task != t.Name {
				continue
			}
			slot := e.Slot.UnixMicro()
			v.forbid(slices.ContainsFunc(runs[slot], func(o entry) bool { return !o.Cancelled || o.Ended.After(e.Began) }), doubledSlot, runs[slot], e)
			v.forbid(!h.active(e), standbyRun, e)
			runs[slot] = append(runs[slot], e)
			if e.Cancelled {
				v.cancelledRuns++
			}
		}
		for slot := h.from.Truncate(t.Period).Add(t.Period); slot.Before(h.to); slot = slot.Add(t.Period) {
			v.slots++
			v.forbid(!slices.ContainsFunc(runs[slot.UnixMicro()], func(e entry) bool { return !e.Cancelled }), lostSlot, t.Name, slot)
		}
	}
}

// active reports whether a run's release was the active one at some moment
// between its slot and its beginning, which is when it was claimed.
func (h *history) active(e entry) bool {
	for i, p := range h.promotions {
		if p.release == e.Release && p.from.Before(e.Began) && (i+1 == len(h.promotions) || e.Slot.Before(h.promotions[i+1].to)) {
			return true
		}
	}
	return false
}

func (h *history) judgeActions(v *verdict) {
	finished := map[string]int{}
	for _, e := range h.journal {
		switch {
		case e.Action == "":
		case e.Cancelled:
			v.cancelledActions++
		default:
			finished[e.Action]++
		}
	}
	for _, id := range slices.Sorted(maps.Keys(h.exports)) {
		v.requests++
		if status := h.exports[id]; status != http.StatusAccepted {
			v.count(failedRequest, 1, "export", id, status)
			continue
		}
		v.actions++
		v.forbid(finished[id] == 0, lostAction, id)
		if finished[id] > 1 {
			v.repeated++
		}
	}
}

func (v verdict) String() string {
	var b strings.Builder
	row := func(name string, value any) { fmt.Fprintf(&b, "%-50s %v\n", name, value) }
	took := slices.Sorted(slices.Values(v.took))
	row("requests", v.requests)
	row("shutdowns under load", len(took))
	row("signal to exit, median", took[len(took)/2].Round(time.Millisecond))
	row("signal to exit, longest", took[len(took)-1].Round(time.Millisecond))
	row("slots due", v.slots)
	row("runs of tasks cancelled", v.cancelledRuns)
	row("actions acknowledged", v.actions)
	row("runs of actions cancelled", v.cancelledActions)
	row("actions finished more than once", v.repeated)
	for _, check := range checks {
		row(check, strings.TrimSpace(fmt.Sprint(v.faults[check].count, " ", v.faults[check].first)))
	}
	return b.String()
}
