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

// Deadline returns middleware that gives requests a deadline, for routers other
// than the runtime's Mux. It can shorten the deadline of the route it is mounted
// under, but not extend it. It panics unless d is positive or Stream.
//
// At the deadline the request's context is cancelled and reads of its body fail.
// A handler that then returns without having answered yields 504. The handler
// stays on the server's goroutine, so Flush, Hijack and http.ResponseController work.
func Deadline(d time.Duration) func(http.Handler) http.Handler {
	if err := respond.CheckDeadline(d); err != nil {
		panic("ctx.Deadline: " + err.Error())
	}
	return func(next http.Handler) http.Handler {
		return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			respond.Wrap(w, r).Serve(r.Context(), d, next, r)
		})
	}
}
