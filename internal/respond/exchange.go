package respond

import (
	"context"
	"io"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"
	"time"
)

// An Owner keeps track of a request, and is told what a router makes of it. Its
// methods are called one at a time, and never once Serve has returned.
type Owner interface {
	// Rename gives the pattern that the router has matched.
	Rename(pattern string)
	// Retime gives another deadline. For Endless, endStream cancels the stream.
	Retime(d time.Duration, endStream context.CancelCauseFunc)
}

// Exchange is one request under a deadline, which a router can replace. It is
// also the root of the request's contexts, which is how the router finds it.
type Exchange struct {
	context.Context // without the deadline

	Owner    Owner         // may be nil
	Grace    time.Duration // for a cancelled stream to write its last events
	NoRouter bool          // a late, empty 200 is the handler's own answer

	w           *Writer
	r           *http.Request // as it came
	body        body
	writeLimit  atomic.Bool // the write deadline has been set
	streamEnded atomic.Bool // by the owner

	mu      sync.Mutex
	current context.Context    // the last that was handed out
	end     time.Time          // its deadline, if it has one
	cancel  context.CancelFunc // releases every context that was handed out
	copies  []*http.Request    // made for a router
	expired bool
	renamed bool
	over    bool
}

type exchangeKey struct{}

// Value implements context.Context.
func (x *Exchange) Value(k any) any {
	if k == (exchangeKey{}) {
		return x
	}
	return x.Context.Value(k)
}

func exchangeOf(r *http.Request) *Exchange {
	x, _ := r.Context().Value(exchangeKey{}).(*Exchange)
	return x
}

// Serve calls h under the deadline d, or under none if d is 0, and reports whether
// the deadline passed. If h returns unanswered once its context has ended, the
// answer is 504 for the deadline and otherwise 503.
func (x *Exchange) Serve(w *Writer, r *http.Request, d time.Duration, h http.Handler) (expired bool) {
	first := w.outer == nil && w.exchange == nil
	x.w, x.r, w.exchange = w, r, x
	inner := r.WithContext(x.limit(x, d))
	if first && r.ContentLength != 0 {
		x.body = newBody(w, r)
		inner.Body = &x.body
	}
	defer x.release(inner)
	h.ServeHTTP(w, inner)
	return x.conclude(w, false)
}

// ended reports whether the request has been told to stop, and whether by its
// deadline. That goes by the clock, since a call that was given the deadline can fail
// before the context does. Any cancellation counts only if the caller is direct, with no
// middleware between it and the context in force, since that cancels when it returns.
func (x *Exchange) ended(answered, direct bool) (ended, expired bool) {
	x.mu.Lock()
	defer x.mu.Unlock()
	cancelled := x.current.Err() != nil
	ended = cancelled && (direct || x.Err() != nil || x.streamEnded.Load())
	x.expired = x.expired || !x.end.IsZero() && (cancelled || !answered) && time.Until(x.end) <= 0
	return ended || x.expired, x.expired
}

// conclude answers for a handler that has given up.
func (x *Exchange) conclude(w *Writer, direct bool) (expired bool) {
	ended, expired := x.ended(w.answered, direct)
	switch {
	case w.answered:
	case expired:
		w.Refuse(http.StatusGatewayTimeout)
	case ended:
		w.Refuse(http.StatusServiceUnavailable)
	}
	return expired
}

func (x *Exchange) release(inner *http.Request) {
	x.mu.Lock()
	x.over = true
	x.mu.Unlock()
	if x.cancel != nil {
		x.cancel()
	}
	x.removeUploads(inner)
	for _, r := range x.copies {
		x.removeUploads(r)
	}

	// Once a read has timed out on an HTTP/1 connection, the server would cancel every
	// later request on it. Overrunning a MaxBytesReader is the one way to prevent its
	// reuse after the answer has begun.
	if x.r.ContentLength != 0 && x.r.ProtoMajor == 1 && x.w.hijacked == nil && x.r.Context().Err() != nil {
		_, _ = io.ReadAll(http.MaxBytesReader(x.w.base(), io.NopCloser(strings.NewReader("x")), 0))
	}
}

// The server removes uploaded files only for the request that it made.
func (x *Exchange) removeUploads(r *http.Request) {
	if r.MultipartForm != nil && r.MultipartForm != x.r.MultipartForm {
		_ = r.MultipartForm.RemoveAll()
	}
}
