package worker

import (
	"fmt"
	"time"

	"github.com/lastcall/lastcall/internal/work"
)

// An Option changes how a worker or consumer runs. A bad one fails the registration.
type Option func(*options) error

type options struct {
	restart     *work.Backoff // nil if a failure is the service's
	whileActive bool
}

// Restart runs a worker again when it fails, in place of shutting down: after
// first, then twice as long each time, up to longest. A run that has lasted
// longest starts the waits over. None restarts once a shutdown has begun.
// It is not for consumers.
func Restart(first, longest time.Duration) Option {
	return func(o *options) error {
		if first <= 0 || longest < first {
			return fmt.Errorf("option Restart: want a first wait above zero and a longest one no shorter, not %v and %v", first, longest)
		}
		o.restart = &work.Backoff{First: first, Longest: longest}
		return nil
	}
}

// WhileActive runs a worker, or a consumer's fetch, only on the replicas of the
// active release. It starts at each promotion, once its last run has returned, and
// a demotion cancels it with ctx.ErrDemoted. Messages that were fetched still finish.
func WhileActive() Option {
	return func(o *options) error {
		o.whileActive = true
		return nil
	}
}
