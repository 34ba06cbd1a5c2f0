package ctx

import (
	"cmp"
	"fmt"
	"time"

	"go.uber.org/zap"

	"github.com/lastcall/lastcall/internal/scope"
)

// ID tells one run from another in the log.
type ID uint64

func (id ID) String() string { return fmt.Sprintf("%016x", uint64(id)) }

// Run is the details of one run of a task or other background work.
type Run struct {
	Kind    string    // such as "task" or "action", and the log key for Name; "task" when empty
	Name    string    // as registered
	ID      ID        // the same for every attempt
	Slot    time.Time // when the run was due
	Attempt int       // from 1
	Token   int64     // the fencing token: higher with each claim, and 0 without one
}

// Fields are what identifies the run in the log.
func (r Run) Fields() []zap.Field {
	return []zap.Field{zap.String(cmp.Or(r.Kind, "task"), r.Name), zap.Stringer("run", r.ID)}
}

// RunOf returns the run that c belongs to, if any.
func RunOf(c Ctx) (Run, bool) {
	if run, ok := c.Value(scope.RunKey).(*Run); ok {
		return *run, true
	}
	return Run{}, false
}

// WithRun returns the context of a run, as the scheduler makes it.
func WithRun(parent Ctx, log *zap.Logger, run Run) Ctx {
	return &runScope{Ctx: parent, log: scope.Logger{Base: log}, run: run}
}

type runScope struct {
	Ctx
	run Run
	log scope.Logger
}

func (s *runScope) Value(k any) any {
	switch key, _ := k.(scope.Key); key {
	case scope.RunKey:
		return &s.run
	case scope.LoggerKey:
		return s.log.With(s.run.Fields)
	case scope.KindKey:
		return s.run.Kind
	}
	return s.Ctx.Value(k)
}

// Outcome is how a run ended.
type Outcome string

// The outcomes.
const (
	Succeeded Outcome = "succeeded" // it returned nil
	Failed    Outcome = "failed"    // it returned an error or panicked
	TimedOut  Outcome = "timed_out" // it returned an error after its timeout
	Cancelled Outcome = "cancelled" // it returned an error after a shutdown, a demotion or a lost lease
)

// An Observer is told of runs, for metrics and tracing.
type Observer interface {
	// Observe is called on the run's goroutine as it begins. It returns the
	// context for the run, and a function that is called when the run has ended.
	Observe(c Ctx, run Run) (Ctx, func(Outcome, error))
}
