package ctx

import (
	"context"
	"errors"
)

// Outcome is how a run ended.
type Outcome string

// The outcomes.
const (
	Succeeded Outcome = "succeeded" // it returned nil
	Failed    Outcome = "failed"    // it returned an error or panicked
	TimedOut  Outcome = "timed_out" // it returned an error after its timeout
	Cancelled Outcome = "cancelled" // it returned an error after a shutdown, a demotion or a lost lease
)

// OutcomeOf classifies the error that a run has just returned under the context c.
func OutcomeOf(c Ctx, err error) Outcome {
	switch {
	case err == nil:
		return Succeeded
	case errors.Is(c.Err(), context.DeadlineExceeded):
		return TimedOut
	case c.Err() != nil:
		return Cancelled
	}
	if left, ok := Remaining(c); ok && left == 0 { // a call given the deadline can fail first
		return TimedOut
	}
	return Failed
}

// An Observer is told of runs, for metrics and tracing.
type Observer interface {
	// Observe is called on the run's goroutine as it begins. It returns the
	// context for the run, and a function that is called when the run has ended.
	Observe(c Ctx, run Run) (Ctx, func(Outcome, error))
}
