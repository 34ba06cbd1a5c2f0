package respond

import (
	"context"
	"fmt"
	"io"
	"math"
	"net/http"
	"strings"
	"time"
)

// Endless in place of a deadline means none.
const Endless time.Duration = math.MinInt64

// A read that times out cancels the request's context, with no cause. The read
// deadline trails the context's by this much, so that the cause is the deadline.
const readLag = 20 * time.Millisecond

// CheckDeadline refuses what is neither positive nor Endless.
func CheckDeadline(d time.Duration) error {
	if d <= 0 && d != Endless {
		return fmt.Errorf("the deadline is %v: give a positive one, or ctx.Stream for a route without an end", d)
	}
	return nil
}

// Serve calls h with the context c, ended after d, and reports whether the
// deadline passed. If h returns unanswered once the context has ended, the answer
// is 504 for the deadline and otherwise 503.
func (w *Writer) Serve(c context.Context, d time.Duration, h http.Handler, r *http.Request) (expired bool) {
	if d != Endless {
		var cancel context.CancelFunc
		c, cancel = context.WithTimeout(c, d)
		defer cancel()
	}
	end, bounded := c.Deadline()
	w.deadline = end
	if r.ContentLength != 0 {
		var readEnd time.Time // none, in place of the server's ReadTimeout
		if bounded {
			readEnd = end.Add(readLag)
		}
		_ = http.NewResponseController(w.base()).SetReadDeadline(readEnd)
		defer w.retireIfSpoiled(r)
	}

	w.call(c, h, r)

	// By the clock, since a call that was given the deadline can fail before the context does.
	expired = bounded && (!w.answered || c.Err() != nil) && time.Until(end) <= 0
	switch {
	case w.answered:
	case expired:
		w.Refuse(http.StatusGatewayTimeout)
	case c.Err() != nil:
		w.Refuse(http.StatusServiceUnavailable)
	}
	return expired
}

func (w *Writer) call(c context.Context, h http.Handler, r *http.Request) {
	inner := r.WithContext(c)
	defer func() {
		// The server removes uploaded files only for the request that it made.
		if inner.MultipartForm != nil && inner.MultipartForm != r.MultipartForm {
			_ = inner.MultipartForm.RemoveAll()
		}
	}()
	h.ServeHTTP(w, inner)
}

// Stream readies w for an answer without an end. Once c ends, reads of the body
// fail, and writes do after grace, so that a client that has gone quiet cannot
// hold the handler. Call stop when the handler has returned.
func (w *Writer) Stream(c context.Context, r *http.Request, grace time.Duration) (stop func()) {
	w.last = r.ProtoMajor == 1 // its client is to reconnect elsewhere
	rc := http.NewResponseController(w.base())
	done := make(chan struct{})
	prevent := context.AfterFunc(c, func() {
		defer close(done)
		_ = rc.SetWriteDeadline(time.Now().Add(grace))
		if r.ContentLength != 0 {
			_ = rc.SetReadDeadline(time.Now())
		}
	})
	return func() {
		if !prevent() {
			<-done
		} else if r.ContentLength != 0 && w.hijacked == nil {
			_ = rc.SetReadDeadline(time.Now().Add(grace)) // for the server, which reads what is left
		}
	}
}

// retireIfSpoiled stops the reuse of an HTTP/1 connection on which a read timed
// out, since the server would cancel every later request on it. Overrunning a
// MaxBytesReader is the one way to ask for that once the answer has begun.
func (w *Writer) retireIfSpoiled(r *http.Request) {
	if r.ProtoMajor == 1 && w.hijacked == nil && r.Context().Err() != nil {
		_, _ = io.ReadAll(http.MaxBytesReader(w.base(), io.NopCloser(strings.NewReader("x")), 0))
	}
}
