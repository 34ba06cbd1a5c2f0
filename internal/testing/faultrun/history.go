// Package faultrun puts a fleet of real processes through seeded faults, and
// checks what happened. Its tests are the fault run and the fleet's benchmarks.
//
// The history has two witnesses that the code under test does not control:
// triggers in the database, and a journal that the tasks and actions write.
package faultrun

import (
	"time"

	"github.com/lastcall/lastcall/internal/store"
)

// History is all that the checker reads. Its times are the machine's true ones.
type History struct {
	Claims     []Claim // in the order in which they were granted
	Leases     map[string]Lease
	Promotions []Promotion // in order
	Journal    []Entry
	Calm       store.Time // when the last fault was over

	// For an action, Task is the operation's id and Slot is when it was due.
	ActionClaims  []Claim
	ActionJournal []Entry
	Saves         []Save

	Term      time.Duration // of every lease
	Processes []Process
}

// Process is one life of a replica.
type Process struct {
	PID     int
	Release string
	Up      Span
	Faults  []Fault // in the order in which they began
}

// Fault is a time in which a process was not healthy.
type Fault struct {
	Name string
	Span
	KeepsLease bool // alone, it must not cost the process its lease
}

// Span is a stretch of time. It may hold a moment that cannot be known exactly,
// such as a statement's snapshot.
type Span struct{ From, To store.Time }

func (s Span) overlaps(o Span) bool { return s.From <= o.To && o.From <= s.To }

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
	PID      int
	Joined   store.Time
	Expires  store.Time // after its last renewal
	Released store.Time // when it was deleted before it had expired, or 0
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

// Save is a call of action.Save, during which its run waited for the store.
type Save struct {
	ID    string
	Token int64
	Span
}

// What the replica program and the fault run agree on.
const (
	OncePrefix = "once-"   // begins the name of a task that is marked at-most-once
	PoisonTask = "poison"  // the task that can crash its process
	Crashed    = "crashed" // the outcome that a poison notes just before it does so
	CrashCode  = 70        // the exit code then

	SubmitTimeout = time.Second // of each replica's submissions
)

// Files beside the journal, by the ending of their names.
const (
	ActionsFile = ".actions" // the journal of the actions
	SavesFile   = ".saves"
	AcksFile    = ".acks"   // acknowledged operations; replicas submit while it exists
	PoisonFile  = ".poison" // while it exists, PoisonTask crashes and long actions go on
)
