package shutdown

import "strings"

// Kind says how a shutdown treats a piece of work.
type Kind uint8

// The kinds of work.
const (
	// Request is admitted until the listeners are done. Its server, not the
	// tracker, cancels it when the budget ends.
	Request Kind = iota
	// Stream is a request that is cancelled when the listeners close.
	Stream
	// Task is refused from the notice, and cancelled in the workers stage.
	Task
	// Finish is a Task that only the end of the budget cancels.
	Finish
	// Worker is treated as a Task.
	Worker
	// Action is treated as a Task.
	Action
	// Fetch is refused and cancelled at the notice.
	Fetch
	// Check is treated as a Fetch.
	Check
	// Message is admitted until the budget ends, and only that cancels it.
	// Admit it before its Fetch is done.
	Message
	// Job is admitted until the listeners are done, and only the end of the
	// budget cancels it. Admit it when it is queued.
	Job

	starting
	listening
	stopping
	closing
)

// moment is a set of the points of a shutdown at which the rules change.
type moment uint8

const (
	noticed moment = 1 << iota
	listenersClosed
	listenersDone
	workersCancelled
	budgetSpent

	never moment = 0
)

func (m moment) has(other moment) bool { return m&other != 0 }

// tally is the figure in the report that a finished run adds to.
type tally uint8

const (
	uncounted tally = iota
	requests
	runs
)

type rule struct {
	noun               string
	refused, cancelled moment
	counted            tally
	listener           bool // awaited in the listeners stage
}

var rules = [...]rule{
	Request:   {"request", listenersDone | budgetSpent, budgetSpent, requests, true},
	Stream:    {"stream", listenersDone | budgetSpent, listenersClosed, requests, true},
	Task:      {"task", noticed, workersCancelled, runs, false},
	Finish:    {"task", noticed, budgetSpent, runs, false},
	Worker:    {"worker", noticed, workersCancelled, runs, false},
	Action:    {"action", noticed, workersCancelled, runs, false},
	Fetch:     {"fetch", noticed, noticed, uncounted, false},
	Check:     {"check", noticed, noticed, uncounted, false},
	Message:   {"message", budgetSpent, budgetSpent, runs, false},
	Job:       {"job", listenersDone | budgetSpent, budgetSpent, runs, false},
	starting:  {"start", noticed, noticed, uncounted, false},
	listening: {"listener", never, budgetSpent, uncounted, true},
	stopping:  {"hook", never, never, uncounted, false},
	closing:   {"closer", never, never, uncounted, false},
}

func everything(Kind) bool { return true }

// Work names something that runs: a route, a task, a pool. Make it once and
// admit it for each run.
type Work struct {
	name string
	kind Kind
}

// NewWork returns work that the report calls, for example, "task items-sync".
func NewWork(kind Kind, name string) *Work { return &Work{name, kind} }

// Name returns the name alone.
func (w *Work) Name() string { return w.name }

func (w *Work) String() string { return strings.TrimSpace(w.rule().noun + " " + w.name) }

func (w *Work) rule() *rule { return &rules[w.kind] }
