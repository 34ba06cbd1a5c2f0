// Package faultrun puts a fleet of real processes through seeded faults, and
// checks what happened. Its tests are the fault run and the fleet's benchmarks.
//
// The history has two witnesses that the code under test does not control:
// triggers in the database, and a journal that the tasks themselves write.
package faultrun

import "github.com/lastcall/lastcall/internal/store"

// History is all that the checker reads. Its times are the machine's true ones.
type History struct {
	Claims     []Claim // in the order in which they were granted
	Leases     map[string]Lease
	Promotions []Promotion // in order
	Journal    []Entry
	Calm       store.Time // when the last fault was over
}

// Span holds a moment that cannot be known exactly, such as a statement's snapshot.
type Span struct{ From, To store.Time }

// Claim is a claim as the database saw it.
type Claim struct {
	Task            string
	Token           int64
	Slot            store.Time
	Holder, Release string
	Granted, Ended  Span
	Outcome         string // "" if it never ended
}

// Lease is a lease as the database saw it.
type Lease struct {
	Expires  store.Time // after its last renewal
	Released store.Time // when its own replica deleted it, or 0
	Revived  bool       // it was renewed after it had expired
}

// Promotion is a call of store.Promote.
type Promotion struct {
	Release string
	Span
}

// Entry is a line of the journal: the beginning of a run or, with an outcome, its end.
type Entry struct {
	Task    string
	Token   int64
	Slot    store.Time
	Release string
	At      store.Time
	Outcome string `json:",omitempty"`
}

// OncePrefix begins the name of a task that is marked at-most-once.
const OncePrefix = "once-"
