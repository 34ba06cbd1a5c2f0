package respond

import (
	"context"
	"fmt"
	"math"
	"net/http"
	"time"
)

// Endless in place of a deadline marks a stream.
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

// limit puts the deadline d in force, and returns its context.
func (x *Exchange) limit(parent context.Context, d time.Duration) context.Context {
	x.current, x.expired = parent, false
	var endStream context.CancelCauseFunc
	switch d {
	case 0:
		return parent
	case Endless:
		c, cancel := context.WithCancelCause(parent)
		x.current, endStream = c, func(cause error) { x.streamEnded.Store(true); cancel(cause) }
		defer x.watchStream(c, cancel) // once the read deadline and the grace are set
	default:
		var cancel context.CancelFunc
		x.current, cancel = context.WithTimeout(parent, d)
		x.onRelease(cancel)
	}
	x.end, _ = x.current.Deadline()
	x.w.outermost().deadline.Store(int64(d))
	if x.r.ContentLength != 0 {
		var readEnd time.Time // none, in place of the server's ReadTimeout
		if !x.end.IsZero() {
			readEnd = x.end.Add(readLag)
		}
		_ = http.NewResponseController(x.w.base()).SetReadDeadline(readEnd)
	}
	if x.Owner != nil {
		x.Owner.Retime(d, endStream)
	}
	return x.current
}

func (x *Exchange) onRelease(f func()) {
	if earlier := x.cancel; earlier != nil {
		x.cancel = func() { f(); earlier() }
	} else {
		x.cancel = f
	}
}

// watchStream makes reads of the body fail once c ends, and writes after the grace,
// so that a client that has gone quiet cannot hold the handler.
func (x *Exchange) watchStream(c context.Context, cancel context.CancelCauseFunc) {
	rc, hasBody, grace := http.NewResponseController(x.w.base()), x.r.ContentLength != 0, x.Grace
	done := make(chan struct{})
	prevent := context.AfterFunc(c, func() {
		defer close(done)
		if grace > 0 {
			_ = rc.SetWriteDeadline(time.Now().Add(grace))
		}
		if hasBody {
			_ = rc.SetReadDeadline(time.Now())
		}
	})
	x.onRelease(func() {
		defer cancel(nil)
		if !prevent() {
			<-done
		} else if hasBody && x.w.hijacked == nil && grace > 0 {
			_ = rc.SetReadDeadline(time.Now().Add(grace)) // for the server, which reads what is left
		}
	})
}
