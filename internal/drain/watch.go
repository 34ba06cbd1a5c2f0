package drain

import (
	"slices"
	"time"

	"github.com/lastcall/lastcall/internal/respond"
)

// leastProgress is the bytes that a client must send or take within the server's
// patience, so that a trickle counts as a stall.
const leastProgress = 4096

// watch is what is known of a connection since the listener closed. From then on it
// is looked at several times a second.
//
//	it is      when                                      and is closed
//	working    a handler is in its own code              only when the budget ends
//	idle       it has no request                         once it has been quiet for a while
//	waiting    all its handlers, if any, are in a read   when it has stalled: it has made no progress
//	           or a write, or half a request has come    within the server's patience, or has
//	                                                     outlasted deadlines that fit the budget
type watch struct {
	timer  *time.Timer
	looked time.Duration // the last look
	worked bool          // since then, a handler has begun or ended
	since  time.Duration // when it last worked or made progress
	moved  int64         // conn.moved at that time
	waited time.Duration // in all
}

// startWatch does nothing if it has been called before.
func (c *conn) startWatch() {
	c.mu.Lock()
	first := c.watch.timer == nil
	if first {
		c.watch = watch{timer: time.AfterFunc(c.server.tick, c.look), looked: c.server.now(), worked: true}
	}
	c.mu.Unlock()
	if first {
		c.look()
	}
}

func (c *conn) look() {
	if h2 := c.h2.Load(); h2 != nil {
		h2.warn()
	}
	c.mu.Lock()
	if c.closed {
		c.mu.Unlock()
		return
	}
	now := c.server.now()
	c.hurryReads(now)
	quietIn, idle := c.untilQuiet(now)
	stalled := c.stalled(now)
	done := idle && quietIn <= 0 || stalled
	switch {
	case done:
		c.deaf = true
	case idle:
		c.watch.timer.Reset(min(quietIn, c.server.tick))
	default:
		c.watch.timer.Reset(c.server.tick)
	}
	c.mu.Unlock()

	if stalled && !idle {
		c.server.stalled.Add(1)
	}
	if done {
		_ = c.Close()
	}
}

// hurryReads ends the reads that nobody needs any more.
func (c *conn) hurryReads(now time.Duration) {
	switch {
	case c.trailing:
		c.trailing = false
		_ = c.SetReadDeadline(time.Now().Add(c.server.quiet))
	case c.stream && now-c.server.closedAt >= c.server.quiet: // which leaves time for a closing handshake
		c.deaf = true
		_ = c.SetReadDeadline(longAgo) // at each look, since a read loop sets its own
	}
}

// untilQuiet returns, for an idle connection, how much longer it is to be kept.
func (c *conn) untilQuiet(now time.Duration) (left time.Duration, idle bool) {
	quietFor := now - c.heard
	h2 := c.h2.Load()
	if h2 != nil {
		quietFor = min(quietFor, h2.sinceWarning())
	}
	return c.server.quiet - quietFor, !c.busy && len(c.handlers) == 0 && c.writing.Load() == 0 && (!c.partial || h2 != nil)
}

// stalled brings the watch up to date, and reports whether the client has had its time.
func (c *conn) stalled(now time.Duration) bool {
	w, s := &c.watch, c.server
	waiting := c.waiting()
	if waiting {
		w.waited += now - w.looked
	}
	if c.writing.Load() > 0 {
		c.interruptWrite()
	}
	if moved := c.moved.Load(); !waiting || w.worked || moved-w.moved >= leastProgress {
		w.since, w.moved = now, moved
	}
	w.looked, w.worked = now, false
	if now-w.since >= s.patience {
		return true
	}

	// A transfer that is still moving may go on to the end of the budget. By then a
	// deadline that fits the budget has passed, so only a slow client can explain it.
	needsMore := func(w *respond.Writer) bool { return w.Deadline() == 0 || w.Deadline() > s.budget }
	return waiting && w.waited >= s.patience && now-s.closedAt >= s.lastCall &&
		!slices.ContainsFunc(c.handlers, needsMore) && (c.stream || !c.hijacked)
}

// waiting reports whether nothing can go on until the client does something.
func (c *conn) waiting() bool {
	if c.writing.Load() > 0 && c.h2.Load() == nil {
		return true
	}
	working := func(w *respond.Writer) bool { return !w.Waiting() }
	return !c.hijacked && !slices.ContainsFunc(c.handlers, working)
}
