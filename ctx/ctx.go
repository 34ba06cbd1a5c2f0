// Package ctx is what a handler or task is handed: its deadline, its logger and
// the details of its run.
//
// Contexts are the standard library's, and every accessor here is safe on any
// context. Since this package takes the usual name, call the variable c.
package ctx

import (
	"context"
	"time"

	"go.uber.org/zap"

	"github.com/lastcall/lastcall/internal/scope"
)

// Ctx is a plain context.Context.
type Ctx = context.Context

// The causes of cancellation, from context.Cause. Each also matches
// context.Canceled. A deadline's cause is context.DeadlineExceeded.
var (
	ErrShutdown  error = cause("the service is shutting down")
	ErrDemoted   error = cause("this release is not the active one")
	ErrLeaseLost error = cause("the lease was lost")
)

type cause string

func (c cause) Error() string      { return string(c) }
func (cause) Is(target error) bool { return target == context.Canceled }

// Logger returns a logger that carries c's route and request id, or its task
// and run. On any other context it is zap.L().
func Logger(c Ctx) *zap.Logger {
	if log, ok := scope.Value(c, scope.LoggerKey).(*zap.Logger); ok {
		return log
	}
	return zap.L()
}

// WithLogger returns a context whose Logger is log.
func WithLogger(parent Ctx, log *zap.Logger) Ctx {
	return context.WithValue(parent, scope.LoggerKey, log)
}

// Remaining returns the time left until c's deadline, never below zero, and
// whether c has a deadline.
func Remaining(c Ctx) (time.Duration, bool) {
	end, ok := c.Deadline()
	if !ok {
		return 0, false
	}
	return max(0, time.Until(end)), true
}

// Route returns the pattern that c's route was registered with or that [SetRoute] gave, or "".
func Route(c Ctx) string {
	if r, ok := scope.Value(c, scope.RequestKey).(*scope.Request); ok {
		return r.Route()
	}
	return ""
}

// RequestID returns the id of c's request, or "". It is the X-Request-Id header
// where that is up to 128 visible ASCII characters, and otherwise random.
func RequestID(c Ctx) string {
	if r, ok := scope.Value(c, scope.RequestKey).(*scope.Request); ok {
		return r.ID()
	}
	return ""
}
