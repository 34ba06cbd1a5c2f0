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
	RanAgain   = "a finished slot ran again"
	Forgotten  = "an interrupted slot was forgotten"
	TokenFell  = "a fencing token did not rise"
	StaleWrite = "a holder without a lease recorded something"
	Standby    = "a standby took a claim"
	TwoHolders = "a live holder's task was taken from it"
	Early      = "a slot ran before its time"
	Unclaimed  = "the store and the journal disagree"
	Stalled    = "a task did not recover"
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

type checker struct {
	History
	began, ended map[runKey]Entry
	found        []Violation
}

// Check returns every violation in a history.
func Check(h History) []Violation {
	k := checker{History: h, began: map[runKey]Entry{}, ended: map[runKey]Entry{}}
	for _, e := range h.Journal {
		into := k.began
		if e.Outcome != "" {
			into = k.ended
		}
		_, twice := into[runKey{e.Task, e.Token}]
		k.forbid(twice, TokenFell, e)
		into[runKey{e.Task, e.Token}] = e
	}
	tasks, claimed := map[string][]Claim{}, map[runKey]bool{}
	for _, c := range h.Claims {
		tasks[c.Task], claimed[runKey{c.Task, c.Token}] = append(tasks[c.Task], c), true
		k.claim(c)
	}
	for _, claims := range tasks {
		k.task(claims)
	}
	for key, e := range k.began {
		k.forbid(!claimed[key], Unclaimed, e)
	}
	for id, l := range h.Leases {
		k.forbid(l.Revived, StaleWrite, id)
	}
	return k.found
}

func (k *checker) forbid(broken bool, rule string, evidence ...any) {
	if broken {
		k.found = append(k.found, Violation{rule, fmt.Sprintf("%+v", evidence)})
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
	for i, c := range claims[1:] {
		last := claims[i]
		_, lastRan := k.began[runKey{last.Task, last.Token}]
		k.forbid(c.Token <= last.Token, TokenFell, last, c)
		k.forbid(c.Slot < last.Slot || c.Slot == last.Slot && (last.Finished() || once && lastRan), RanAgain, last, c)
		k.forbid(c.Slot > last.Slot && !last.Finished() && !once, Forgotten, last, c)
		outlasted := k.ended[runKey{last.Task, last.Token}].At > c.Granted.To
		k.forbid(last.Outcome == "" || outlasted && last.Outcome != store.Lost, TwoHolders, last, c)
	}
	k.forbid(!slices.ContainsFunc(claims, func(c Claim) bool { return c.Finished() && c.Granted.From > k.Calm }), Stalled, claims[len(claims)-1])
}
