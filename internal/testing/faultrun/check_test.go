package faultrun

import (
	"slices"
	"testing"
)

// sound is a history in which blue finishes slot 10, is lost in slot 20, and green takes over.
func sound() History {
	return History{
		Claims: []Claim{
			{"t", 1, 10, "b", "blue", Span{10, 11}, Span{13, 14}, "succeeded"},
			{"t", 2, 20, "b", "blue", Span{20, 21}, Span{31, 32}, "lost"},
			{"t", 3, 20, "g", "green", Span{40, 41}, Span{43, 44}, "succeeded"},
		},
		Leases:     map[string]Lease{"b": {Expires: 30}, "g": {Expires: 90}},
		Promotions: []Promotion{{"blue", Span{1, 2}}, {"green", Span{25, 26}}},
		Journal: []Entry{
			{"t", 1, 10, "blue", 11, ""}, {"t", 1, 10, "blue", 12, "succeeded"},
			{"t", 2, 20, "blue", 21, ""},
			{"t", 3, 20, "green", 41, ""}, {"t", 3, 20, "green", 42, "succeeded"},
		},
		Calm: 35,
	}
}

func crashes(n int) (journal []Entry) {
	for token := range int64(n) {
		journal = append(journal, Entry{Task: PoisonTask, Token: token, Outcome: Crashed})
	}
	return journal
}

// survivable is a history in which a lease holds through a fault.
func survivable() History {
	return History{
		Leases:    map[string]Lease{"b": {PID: 1, Expires: second(30)}},
		Processes: []Process{{1, "blue", seconds(1, 30), []Fault{{"connection limit", seconds(10, 20), true}}}},
	}
}

func TestTheCheckerCanFail(t *testing.T) {
	withPoisons := sound()
	withPoisons.Journal, withPoisons.ActionJournal = append(withPoisons.Journal, crashes(TaskCrashLimit)...), crashes(ActionCrashLimit)
	for _, h := range []History{sound(), withPoisons, survivable(), takeOver(18), asAction(takeOver(18))} {
		if found := Check(h); len(found) > 0 {
			t.Fatal(found)
		}
	}
	for i, c := range []struct {
		rule  string
		spoil func(*History)
	}{
		{RanAgain, func(h *History) { h.Claims[1].Slot, h.Journal[2].Slot = 10, 10 }},
		{RanAgain, func(h *History) { h.Claims[0].Outcome = "cancelled" }},
		{RanAgain, func(h *History) {
			for i := range h.Claims {
				h.Claims[i].Task = OncePrefix
			}
			for i := range h.Journal {
				h.Journal[i].Task = OncePrefix
			}
		}},
		{Forgotten, func(h *History) { h.Claims[2].Slot, h.Journal[3].Slot = 30, 30 }},
		{Forgotten, func(h *History) { h.Journal[1].Outcome = "cancelled" }},
		{TokenFell, func(h *History) { h.Claims[2].Token = 2 }},
		{TokenFell, func(h *History) { h.Journal = append(h.Journal, h.Journal[0]) }},
		{StaleWrite, func(h *History) { h.Claims[1].Outcome = "cancelled" }},
		{StaleWrite, func(h *History) { h.Leases["b"] = Lease{Expires: 15} }},
		{StaleWrite, func(h *History) { h.Leases["b"] = Lease{Expires: 30, Revived: true} }},
		{Standby, func(h *History) { h.Promotions[1].Span = Span{15, 16} }},
		{Standby, func(h *History) { h.Promotions[1].Span = Span{50, 51} }},
		{TwoHolders, func(h *History) { h.Leases["b"] = Lease{Expires: 50} }},
		{TwoHolders, func(h *History) { h.Claims[1].Outcome = "" }},
		{TwoHolders, func(h *History) { h.Journal[1].At = 22 }},
		{TwoHolders, func(h *History) { h.Leases["b"] = Lease{Expires: 50, Released: 25} }},
		{TokenFell, func(h *History) { h.ActionJournal = []Entry{h.Journal[0], h.Journal[0]} }},
		{KeptCrashing, func(h *History) { h.Journal = append(h.Journal, crashes(TaskCrashLimit+1)...) }},
		{KeptCrashing, func(h *History) { h.ActionJournal = crashes(ActionCrashLimit + 1) }},
		{LeaseLost, func(h *History) { *h = survivable(); h.Leases["b"] = Lease{PID: 1, Expires: second(15)} }},
		{LeaseLost, func(h *History) {
			*h = survivable()
			h.Leases["b2"] = Lease{PID: 1, Joined: second(15), Expires: second(30)}
		}},
		{Waited, func(h *History) { *h = takeOver(19) }},
		{Waited, func(h *History) { *h = asAction(takeOver(19)) }},
		{Early, func(h *History) { h.Journal[0].At = 9 }},
		{Unclaimed, func(h *History) { h.Claims = h.Claims[1:] }},
		{Unclaimed, func(h *History) { h.Journal = h.Journal[2:] }},
		{Stalled, func(h *History) { h.Calm = 50 }},
	} {
		h := sound()
		c.spoil(&h)
		if found := Check(h); !slices.ContainsFunc(found, func(v Violation) bool { return v.Rule == c.rule }) {
			t.Errorf("case %d: want %q, found %v", i, c.rule, found)
		}
	}
}
