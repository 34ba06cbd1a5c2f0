// Package work is how any piece of work runs. An [Engine] admits it or refuses
// it, by the rule of its [Kind], and tracks it until it is done. [Run.Execute]
// calls the author's function, and turns whatever that does into a [Result].
//
// A new kind of work is a Kind with a row in the table of rules, and a package
// that decides when it runs and what its Result leads to. That package calls
// Admit, Execute and Done. runtime/worker/consumer.go is a short example. The
// shutdown then awaits and names the work and, if the row says observed,
// telemetry has its metrics and spans. Add it to internal/testing/kinds too.
package work

import (
	"context"
	"slices"
	"strings"

	"go.uber.org/zap"

	"github.com/lastcall/lastcall/ctx"
	"github.com/lastcall/lastcall/internal/scope"
)

// Kind says how a shutdown treats a piece of work.
type Kind uint8

// The kinds of work.
const (
	Request Kind = iota // its server, not the engine, cancels it
	Stream              // a request without an end
	Task
	Finish // a task that is not cancelled while there is budget
	Worker
	Action
	Fetch   // a consumer's loop
	Check   // a ready check's loop
	Message // admit it before its Fetch is done
	Job     // admit it when it is queued
	Start   // the constructors and OnStart hooks
	Listener
	Hook // an OnStop hook
	Closer
	Goroutine // a Stray, which is found and never admitted
)

// Point is a set of the points of a shutdown at which the rules change.
type Point uint8

// The points, in their usual order.
const (
	Noticed          Point = 1 << iota // the shutdown has begun
	ListenersClosed                    // no connection is accepted
	listenersDone                      // the last request has ended
	WorkersCancelled                   // the workers stage has begun
	BudgetSpent                        // the budget has ended, or no work is left

	Never Point = 0
)

func (p Point) has(other Point) bool { return p&other != 0 }

// tally is the figure in the report that a finished run adds to.
type tally uint8

const (
	uncounted tally = iota
	requests
	runs
)

var rules = [...]struct {
	noun               string
	refused, cancelled Point
	counted            tally
	serving            bool // the listeners stage waits for it
	observed           bool // observers are told of it
	judged             bool // the goroutines that it leaves behind are strays
}{
	// kind: noun, refused from, cancelled at, counted as, serving, observed, judged
	Request:   {"request", listenersDone | BudgetSpent, BudgetSpent, requests, true, false, true},
	Stream:    {"stream", listenersDone | BudgetSpent, ListenersClosed, requests, true, false, true},
	Task:      {"task", Noticed, WorkersCancelled, runs, false, true, true},
	Finish:    {"task", Noticed, BudgetSpent, runs, false, true, true},
	Worker:    {"worker", Noticed, WorkersCancelled, runs, false, true, false},
	Action:    {"action", Noticed, WorkersCancelled, runs, false, true, true},
	Fetch:     {"fetch", Noticed, Noticed, uncounted, false, false, false},
	Check:     {"check", Noticed, Noticed, uncounted, false, false, false},
	Message:   {"message", BudgetSpent, BudgetSpent, runs, false, true, true},
	Job:       {"job", listenersDone | BudgetSpent, BudgetSpent, runs, false, true, true},
	Start:     {"start", Noticed, Noticed, uncounted, false, false, false},
	Listener:  {"listener", Never, BudgetSpent, uncounted, true, false, false},
	Hook:      {"hook", Never, Never, uncounted, false, true, false},
	Closer:    {"closer", Never, Never, uncounted, false, true, false},
	Goroutine: {"goroutine", Never, Never, uncounted, false, false, false},
}

func (k Kind) String() string { return rules[k].noun }

// Observed returns the nouns of the kinds that observers are told of.
func Observed() (nouns []string) {
	for _, rule := range rules {
		if rule.observed && !slices.Contains(nouns, rule.noun) {
			nouns = append(nouns, rule.noun)
		}
	}
	return nouns
}

// Serving reports whether the listeners stage waits for the kind.
func (k Kind) Serving() bool { return rules[k].serving }

// Finishes reports whether only the end of the budget cancels the kind.
func (k Kind) Finishes() bool { return rules[k].cancelled == BudgetSpent }

// Work names something that runs: a route, a task, a pool.
type Work struct {
	Kind Kind
	Name string
}

// String is what the report calls it, such as "task items-sync".
func (w Work) String() string { return strings.TrimSpace(w.Kind.String() + " " + w.Name) }

// Field names the work in the log.
func (w Work) Field() zap.Field { return zap.String(w.Kind.String(), w.Name) }

// Context returns a parent with a logger, for runs whose Plan has none.
func (w Work) Context(parent context.Context, log *zap.Logger) context.Context {
	return context.WithValue(ctx.WithLogger(parent, log), scope.KindKey, w.Kind.String())
}
