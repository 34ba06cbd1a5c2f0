package faultrun

import (
	"fmt"
	"slices"
	"strings"

	"github.com/lastcall/lastcall/ctx"
	"github.com/lastcall/lastcall/internal/store"
)

// The rules of Check.
const (
	RanAgain     = "a finished slot ran again"
	Forgotten    = "an interrupted slot was forgotten"
	TokenFell    = "a fencing token did not rise"
	StaleWrite   = "a holder without a lease recorded something"
	Standby      = "a standby took a claim"
	TwoHolders   = "a live holder's task was taken from it"
	Early        = "a slot ran before its time"
	Unclaimed    = "the store and the journal disagree"
	Stalled      = "a task did not recover"
	Waited       = "work waited longer than the lease plus 2 s"
	LeaseLost    = "a lease did not hold through a fault that it must survive"
	KeptCrashing = "a poison crashed too many processes"
)

// How many processes a poison may crash: five, and one more if another poison is
// found while it waits for its trial. A task has one more try, with its next slot.
const (
	ActionCrashLimit = 6
	TaskCrashLimit   = ActionCrashLimit + 1
)

// Violation is one breach of a rule.
type Violation struct{ Rule, Detail string }

// Finished reports whether the claim used up its slot.
func (c Claim) Finished() bool {
	return c.Outcome != "" && c.Outcome != store.Lost && c.Outcome != string(ctx.Cancelled)
}

type runKey struct {
	task  string
	token int64
}

// runs is a journal by claim.
type runs struct {
	began, ended map[runKey]Entry
	repeated     []Entry
}

func indexRuns(journal []Entry) runs {
	r := runs{began: map[runKey]Entry{}, ended: map[runKey]Entry{}}
	for _, e := range journal {
		into := r.began
		if e.Outcome != "" {
			into = r.ended
		}
		if _, twice := into[runKey{e.Task, e.Token}]; twice {
			r.repeated = append(r.repeated, e)
		}
		into[runKey{e.Task, e.Token}] = e
	}
	return r
}

func byTask(claims []Claim) map[string][]Claim {
	tasks := map[string][]Claim{}
	for _, c := range claims {
		tasks[c.Task] = append(tasks[c.Task], c)
	}
	return tasks
}

type checker struct {
	History
	runs
	found []Violation
}

// Check returns every violation in a history.
func Check(h History) []Violation {
	k := checker{History: h, runs: indexRuns(h.Journal)}
	for _, e := range slices.Concat(k.repeated, indexRuns(h.ActionJournal).repeated) {
		k.report(TokenFell, e)
	}
	claimed := map[runKey]bool{}
	for _, c := range h.Claims {
		claimed[runKey{c.Task, c.Token}] = true
		k.claim(c)
	}
	for _, claims := range byTask(h.Claims) {
		k.task(claims)
	}
	for key, e := range k.began {
		k.forbid(!claimed[key], Unclaimed, e)
	}
	for id, l := range h.Leases {
		k.forbid(l.Revived, StaleWrite, id)
	}
	for _, w := range Waits(h) {
		k.forbid(w.Counted > h.Term+Slack, Waited, w)
	}
	for _, p := range h.Processes {
		k.leaseHeld(p)
	}
	k.crashes(h.Journal, TaskCrashLimit)
	k.crashes(h.ActionJournal, ActionCrashLimit)
	return k.found
}

func (k *checker) report(rule string, evidence ...any) {
	k.found = append(k.found, Violation{rule, fmt.Sprintf("%+v", evidence)})
}

func (k *checker) forbid(broken bool, rule string, evidence ...any) {
	if broken {
		k.report(rule, evidence...)
	}
}

// claim checks one claim against its lease, the promotions and the journal.
func (k *checker) claim(c Claim) {
	lease := k.Leases[c.Holder]
	k.forbid(c.Granted.From >= lease.Expires, StaleWrite, c, lease)
	if c.Outcome == store.Lost {
		k.forbid(c.Ended.To < lease.Expires && (lease.Released == 0 || c.Ended.To < lease.Released), TwoHolders, c, lease)
	} else {
		k.forbid(c.Ended.From >= lease.Expires, StaleWrite, c, lease)
	}
	k.forbid(!k.active(c.Release, c.Granted), Standby, c)

	began, ran := k.began[runKey{c.Task, c.Token}]
	ended := k.ended[runKey{c.Task, c.Token}]
	k.forbid(c.Granted.To < c.Slot || ran && began.At < c.Slot, Early, c, began)
	k.forbid(ran && (began.Slot != c.Slot || began.Release != c.Release), Unclaimed, c, began)
	k.forbid(c.Finished() && ended.Outcome == "", Unclaimed, c)
	// The database cannot tell who released a lease, but its holder waits for its runs first.
	k.forbid(ran && lease.Released != 0 && (ended.Outcome == "" || ended.At > lease.Released), TwoHolders, c, lease)
	// A run that succeeded is repeated only if its lease was lost before it could say so.
	k.forbid(ended.Outcome == string(ctx.Succeeded) && c.Outcome == string(ctx.Cancelled), RanAgain, c, ended)
	k.forbid(ended.Outcome == string(ctx.Cancelled) && c.Finished(), Forgotten, c, ended)
}

// active reports whether a release can have been the active one during a span.
func (k *checker) active(release string, during Span) bool {
	for i, p := range k.Promotions {
		if p.Release == release && p.From <= during.To && (i+1 == len(k.Promotions) || during.From <= k.Promotions[i+1].To) {
			return true
		}
	}
	return false
}

// task checks each claim of one task against the one before.
func (k *checker) task(claims []Claim) {
	once := strings.HasPrefix(claims[0].Task, OncePrefix)
	poison := claims[0].Task == PoisonTask // its slot is given up, and then it is paused
	for i, c := range claims[1:] {
		last := claims[i]
		_, lastRan := k.began[runKey{last.Task, last.Token}]
		k.forbid(c.Token <= last.Token, TokenFell, last, c)
		k.forbid(c.Slot < last.Slot || c.Slot == last.Slot && (last.Finished() || once && lastRan), RanAgain, last, c)
		k.forbid(c.Slot > last.Slot && !last.Finished() && !once && !poison, Forgotten, last, c)
		outlasted := k.ended[runKey{last.Task, last.Token}].At > c.Granted.To
		k.forbid(last.Outcome == "" || outlasted && last.Outcome != store.Lost, TwoHolders, last, c)
	}
	recovered := slices.ContainsFunc(claims, func(c Claim) bool { return c.Finished() && c.Granted.From > k.Calm })
	k.forbid(!recovered && !poison, Stalled, claims[len(claims)-1])
}

// leaseHeld checks that one lease lasted through each fault that it must survive,
// unless the process had only just started or had another fault at about that time.
func (k *checker) leaseHeld(p Process) {
	for _, f := range p.Faults {
		about := Span{f.From.Add(-Slack), f.To}
		other := func(o Fault) bool { return o != f && o.overlaps(about) }
		if !f.KeepsLease || p.Up.From > about.From || slices.ContainsFunc(p.Faults, other) {
			continue
		}
		var last Lease
		for _, l := range k.Leases {
			if l.PID == p.PID && last.Joined <= l.Joined && l.Joined <= f.To {
				last = l
			}
		}
		k.forbid(last.Joined > f.From || last.Expires <= f.To, LeaseLost, f, last)
	}
}

func (k *checker) crashes(journal []Entry, limit int) {
	for name, n := range Crashes(journal) {
		k.forbid(n > limit, KeptCrashing, name, n)
	}
}

// Crashes counts the processes that each poison in a journal has crashed.
func Crashes(journal []Entry) map[string]int {
	crashes := map[string]int{}
	for _, e := range journal {
		if e.Outcome == Crashed {
			crashes[e.Task]++
		}
	}
	return crashes
}
