package ctx

import (
	"net/http"
	"time"

	"github.com/lastcall/lastcall/internal/respond"
)

// Stream stands in place of a deadline for a route without an end, such as
// server-sent events or a WebSocket. At shutdown its context is cancelled, and
// its clients are expected to reconnect.
const Stream = respond.Endless

// Deadline returns middleware that gives one route of a mounted router a deadline,
// longer or shorter, in place of the mount's. It panics unless d is positive or
// Stream. If the router has set the request's Pattern, as chi and http.ServeMux
// do, it also calls [SetRoute].
//
// At the deadline the request's context is cancelled and reads of its body fail.
// A handler that then returns without having answered yields 504. The handler
// stays on the server's goroutine, so Flush, Hijack and http.ResponseController work.
func Deadline(d time.Duration) func(http.Handler) http.Handler {
	mustBeDeadline("ctx.Deadline", d)
	return func(next http.Handler) http.Handler {
		return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { respond.Within(w, r, d, next) })
	}
}

// WithDeadline is [Deadline] for a router with its own type of middleware, such as
// gin or echo. Use the request that it returns in place of r. The runtime gives
// the 504, so without one it only sets the context's deadline.
func WithDeadline(r *http.Request, d time.Duration) *http.Request {
	mustBeDeadline("ctx.WithDeadline", d)
	return respond.Retime(r, d)
}

// SetRoute names r, in logs, metrics and the report, after the pattern that a
// mounted router has matched. r's method is put before a pattern that has none,
// and "" changes nothing. Never give it the path itself.
func SetRoute(r *http.Request, pattern string) { respond.Rename(r, pattern) }

func mustBeDeadline(function string, d time.Duration) {
	if err := respond.CheckDeadline(d); err != nil {
		panic(function + ": " + err.Error())
	}
}
