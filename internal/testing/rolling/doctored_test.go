//go:build unix

package rolling

import (
	"maps"
	"slices"
	"testing"
	"time"

	"github.com/lastcall/lastcall/internal/testing/traffic"
)

func second(s float64) time.Time {
	return time.Unix(1e9, 0).Add(time.Duration(s * float64(time.Second)))
}

// The places of entries in soundHistory's journal.
const (
	firstRun = iota
	cancelledRun
	resumedRun
	cancelledAction
	resumedAction
	blueServed
	greenServed
)

// soundHistory has a promotion, at which a run and an action pass to the new release.
func soundHistory() *history {
	return &history{
		tasks: []task{{Name: "sync", Period: 2 * time.Second}},
		from:  second(1), to: second(5),
		load:       traffic.Result{Answered: 30, Statuses: map[int]int{201: 30}},
		exports:    map[string]int{"7": 202},
		stops:      []stop{{replica: "blue-1", loaded: true, slow: 201}, {replica: "green-2"}},
		promotions: []promotion{{"blue", second(0), second(0.1)}, {"green", second(4.1), second(4.2)}},
		journal: []entry{
			firstRun:        {Release: "blue", Task: "sync", Slot: second(2), Began: second(2), Ended: second(2.3)},
			cancelledRun:    {Release: "blue", Task: "sync", Slot: second(4), Began: second(4), Ended: second(4.2), Cancelled: true},
			resumedRun:      {Release: "green", Task: "sync", Slot: second(4), Began: second(4.3), Ended: second(4.6)},
			cancelledAction: {Action: "7", Cancelled: true},
			resumedAction:   {Action: "7"},
			blueServed:      {Replica: "blue-1", Served: 10},
			greenServed:     {Replica: "green-2", Served: 20},
		},
	}
}

func TestEachCheckCanFail(t *testing.T) {
	if faults := soundHistory().judge().faults; len(faults) > 0 {
		t.Fatalf("a sound history has %v", faults)
	}
	drop := func(i int) func(*history) {
		return func(h *history) { h.journal = slices.Delete(h.journal, i, i+1) }
	}
	untried := slices.Clone(checks)
	for name, doctored := range map[string]struct {
		want   string
		change func(*history)
	}{
		"a 502":                      {failedRequest, func(h *history) { h.load.Answered++; h.load.Statuses[502]++ }},
		"a broken connection":        {failedRequest, func(h *history) { h.load.Lost++ }},
		"a refused connection":       {failedRequest, func(h *history) { h.load.Refused++ }},
		"a refused export":           {failedRequest, func(h *history) { h.exports["8"] = 503 }},
		"a request served twice":     {uncounted, func(h *history) { h.journal[blueServed].Served++ }},
		"an answer from nobody":      {uncounted, drop(greenServed)},
		"a replica without requests": {idleReplica, func(h *history) { h.journal[blueServed].Replica = "green-2" }},
		"exit code 1":                {badExit, func(h *history) { h.stops[0].code = 1 }},
		"a last replica is killed":   {badExit, func(h *history) { h.stops[1].code = 137 }},
		"a slow request gets 503":    {cutSlow, func(h *history) { h.stops[0].slow = 503 }},
		"a finished slot runs again": {doubledSlot, func(h *history) { h.journal[cancelledRun].Cancelled = false }},
		"runs of a slot overlap":     {doubledSlot, func(h *history) { h.journal[cancelledRun].Ended = second(4.4) }},
		"a slot never runs":          {lostSlot, drop(firstRun)},
		"a slot is not resumed":      {lostSlot, drop(resumedRun)},
		"a run before the promotion": {standbyRun, func(h *history) { h.journal[firstRun].Release = "green" }},
		"a run after the demotion":   {standbyRun, func(h *history) { h.promotions[1] = promotion{"green", second(3), second(3.1)} }},
		"an action is not resumed":   {lostAction, drop(resumedAction)},
		"an action never runs":       {lostAction, func(h *history) { h.exports["8"] = 202 }},
	} {
		h := soundHistory()
		doctored.change(h)
		if got := slices.Collect(maps.Keys(h.judge().faults)); !slices.Equal(got, []string{doctored.want}) {
			t.Errorf("%s: found %q, want %q", name, got, doctored.want)
		}
		untried = slices.DeleteFunc(untried, func(check string) bool { return check == doctored.want })
	}
	if len(untried) > 0 {
		t.Errorf("no history fails %q", untried)
	}
}
