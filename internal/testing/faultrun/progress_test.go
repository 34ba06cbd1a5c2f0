package faultrun

import (
	"testing"
	"time"

	"github.com/lastcall/lastcall/internal/store"
)

func second(n int) store.Time { return store.Time(0).Add(time.Duration(n) * time.Second) }

func seconds(from, to int) Span { return Span{second(from), second(to)} }

// takeOver is a history in which process 1 begins a slot at second 5 and is frozen
// at second 10. Process 2, which is always healthy, runs the slot at the given second.
func takeOver(at int) History {
	return History{
		Claims: []Claim{
			{"t", 1, second(5), "a", "blue", seconds(5, 5), seconds(at, at), "lost"},
			{"t", 2, second(5), "b", "blue", seconds(at, at), seconds(at+1, at+1), "succeeded"},
		},
		Journal: []Entry{
			{"t", 1, second(5), "blue", second(5), ""},
			{"t", 2, second(5), "blue", second(at), ""}, {"t", 2, second(5), "blue", second(at + 1), "succeeded"},
		},
		Leases:     map[string]Lease{"a": {PID: 1, Expires: second(15)}, "b": {PID: 2, Expires: second(99)}},
		Promotions: []Promotion{{"blue", seconds(1, 1)}},
		Term:       6 * time.Second,
		Processes: []Process{
			{1, "blue", seconds(1, 99), []Fault{{"SIGSTOP", seconds(10, 99), false}}},
			{2, "blue", seconds(1, 99), nil},
		},
	}
}

func asAction(h History) History {
	h.ActionClaims, h.ActionJournal, h.Claims, h.Journal = h.Claims, h.Journal, nil, nil
	return h
}

// lostClaims returns claims that process 1 lost before second 5.
func lostClaims(task string, n int) (claims []Claim) {
	for token := range int64(n) {
		claims = append(claims, Claim{task, -token, second(2), "a", "blue", seconds(2, 2), seconds(3, 3), "lost"})
	}
	return claims
}

func TestWhatCountsAsWaiting(t *testing.T) {
	for name, c := range map[string]struct {
		change  func(*History)
		longest int
	}{
		"from the fault to the next run":         {func(*History) {}, 10},
		"from the last renewal, without a fault": {func(h *History) { h.Processes[0].Faults = nil }, 11},
		"from a second fault": {func(h *History) {
			h.Processes[0].Faults = append(h.Processes[0].Faults, Fault{"SIGKILL", seconds(12, 99), false})
		}, 8},
		"from when the slot was due":     {func(h *History) { h.Claims = h.Claims[1:] }, 15},
		"until the run begins":           {func(h *History) { h.Journal[1].At = second(21) }, 11},
		"through a claim that never ran": {func(h *History) { h.Journal, h.Processes[0].Faults = h.Journal[1:], nil }, 15},
		"until the end is recorded":      {func(h *History) { h.Claims[1].Ended = seconds(41, 41) }, 20},
		"while a run saves": {func(h *History) {
			h.Claims[1].Ended, h.Journal[2].At = seconds(41, 41), second(41)
			*h = asAction(*h)
			h.Saves = []Save{{"t", 2, seconds(21, 40)}, {"t", 1, seconds(9, 99)}}
		}, 19},
		"not while every replica has a fault": {func(h *History) { h.Processes[1].Faults = []Fault{{"hang", seconds(12, 15), false}} }, 7},
		"not before a replica is up":          {func(h *History) { h.Processes[1].Up.From = second(16) }, 4},
		"not while the healthy one is a standby": {func(h *History) {
			h.Promotions = append(h.Promotions, Promotion{"green", seconds(11, 11)}, Promotion{"blue", seconds(13, 13)})
		}, 8},
		"not while it runs a suspect alone": {func(h *History) {
			h.ActionClaims = append(lostClaims("s", aloneAt), Claim{"s", 1, second(2), "b", "blue", seconds(3, 3), seconds(14, 14), "lost"})
		}, 6},
		"for work with two crashes": {func(h *History) { h.Claims = append(lostClaims("t", 1), h.Claims...) }, 10},
		"not for a suspect":         {func(h *History) { h.Claims = append(lostClaims("t", 2), h.Claims...) }, 0},
	} {
		h := takeOver(20)
		c.change(&h)
		var longest time.Duration
		for _, w := range Waits(h) {
			longest = max(longest, w.Counted)
		}
		if want := time.Duration(c.longest) * time.Second; longest != want {
			t.Errorf("%s: the longest wait is %v, want %v", name, longest, want)
		}
	}
}

func TestAHolderThatBeginsAfterItsSuccessorEndsNoWait(t *testing.T) {
	for at, want := range map[int]time.Duration{16: 6 * time.Second, 19: 9 * time.Second} {
		h := takeOver(at)
		h.Journal[0].At = second(30)
		var longest time.Duration
		for _, w := range Waits(h) {
			longest = max(longest, w.Counted)
		}
		if longest != want {
			t.Errorf("taken over at %d s: waited %v, want %v", at, longest, want)
		}
	}
}
