package drain

import (
	"slices"
	"time"

	"github.com/lastcall/lastcall/internal/respond"
)

// leastProgress is the bytes that a client must send or take within stallAfter, so
// that a trickle counts as a stall.
const leastProgress = 4096

// watch is what is known of a connection since the listener closed. From then on it
// is looked at several times a second.
//
//	it is       when                                      and is closed
//	working     a handler is in its own code              only when the budget ends
//	idle        it has no request                         after idleAfter
//	waiting     all its handlers, if any, are in a read   after stallAfter without progress, or at the
//	            or a write, or half a request has come    cutoff if their deadlines fit the budget
//	listening   the same, but a body has no known end     as if waiting, but not before the cutoff
type watch struct {
	timer   *time.Timer
	looked  time.Duration // the last look
	worked  bool          // since then, a handler has begun or ended
	since   time.Duration // when it last worked or made progress
	moved   int64         // conn.moved at that time
	waited  time.Duration // in all
	stalled bool
	wasLate bool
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
		h2.goAway()
	}
	c.mu.Lock()
	if c.closed {
		c.mu.Unlock()
		return
	}
	now := c.server.now()
	c.endReads(now)
	quietIn, idle := c.untilQuiet(now)
	// A look that is late means that the process was held up, and has yet to read what has come.
	late := now-c.watch.looked > 3*c.server.tick && !c.watch.wasLate
	stalled := c.stalled(now) && !late
	c.watch.wasLate = late
	c.watch.stalled = stalled
	done := idle && quietIn <= 0 && !late || stalled
	switch {
	case done:
		c.readsEnded = true
	case idle && quietIn > 0:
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

// endReads ends the reads that nobody needs any more.
func (c *conn) endReads(now time.Duration) {
	switch {
	case c.trailing:
		c.trailing = false
		_ = c.SetReadDeadline(time.Now().Add(c.server.idleAfter))
	case c.stream && now-c.server.closedAt >= c.server.idleAfter: // which leaves time for a closing handshake
		c.readsEnded = true
		_ = c.SetReadDeadline(longAgo) // at each look, since a read loop sets its own
	}
}

// untilQuiet returns, for an idle connection, how much longer it is to be kept.
func (c *conn) untilQuiet(now time.Duration) (left time.Duration, idle bool) {
	quietFor := now - c.heard
	h2 := c.h2.Load()
	if h2 != nil {
		quietFor = min(quietFor, h2.sinceGoAway())
	}
	return c.server.idleAfter - quietFor, !c.busy && len(c.handlers) == 0 && !c.writing.Load() && (!c.partial || h2 != nil)
}

// stalled brings the watch up to date, and reports whether the client has had its time.
func (c *conn) stalled(now time.Duration) bool {
	w, s := &c.watch, c.server
	waiting, listening := c.waiting()
	if waiting {
		w.waited += now - w.looked
	}
	if c.writing.Load() {
		c.interruptWrite()
	}
	if moved := c.moved.Load(); !waiting || w.worked || moved-w.moved >= leastProgress {
		w.since, w.moved = now, moved
	}
	w.looked, w.worked = now, false
	stalled := now-w.since >= s.stallAfter
	if now-s.closedAt < s.cutoff {
		return stalled && !listening
	}

	// The budget is about to end, and so any deadline that fits it has passed. If the
	// connection has spent long waiting, only a slow client can explain that.
	return stalled || waiting && w.waited >= s.stallAfter && !slices.ContainsFunc(c.handlers, s.needsMore) && (c.stream || !c.hijacked)
}

// needsMore reports whether a request has no deadline, or one longer than the budget.
func (s *Server) needsMore(w *respond.Writer) bool {
	return w.Deadline() == 0 || w.Deadline() > s.budget
}

// waiting reports whether all that goes on is reads and writes, and whether a
// handler among them is only listening.
func (c *conn) waiting() (waiting, listening bool) {
	if c.writing.Load() && c.h2.Load() == nil {
		return true, false
	}
	for _, w := range c.handlers {
		switch {
		case w.Waiting():
		case w.Listening():
			listening = true
		default:
			return false, false
		}
	}
	return !c.hijacked, listening
}
