package drain

import (
	"context"
	"errors"
	"io"
	"net"
	"net/http"
	"slices"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/lastcall/lastcall/internal/respond"
)

// conn knows what its handlers are doing and when its client was last heard from.
// The server's own states are not enough: they call a connection idle until a whole
// header has arrived, and active while a client holds it up.
type conn struct {
	net.Conn
	server  *Server
	context context.Context        // of its requests
	h2      atomic.Pointer[frames] // set once it is known to speak HTTP/2
	moved   atomic.Int64           // bytes of bodies and answers

	// See write.go.
	written     atomic.Bool
	writeMu     sync.Mutex
	writing     atomic.Bool
	interrupted atomic.Bool

	mu         sync.Mutex
	handlers   []*respond.Writer
	busy       bool // it has a request, or was hijacked
	hijacked   bool
	stream     bool          // it was hijacked from a stream
	long       bool          // it has had a request that needs more than the budget
	trailing   bool          // its handler has returned, but the server may be reading an unwanted body
	heard      time.Duration // the last byte read, or the end of the last request
	pinged     time.Duration // in HTTP/2, the last byte read
	sent       bool          // it has sent a byte
	secure     bool          // TLS, where not every byte is part of a request
	partial    bool          // part of a request has arrived
	readsEnded bool          // nothing more is read from it
	closed     bool
	writeEnd   time.Time // the server's write deadline
	watch      watch
}

func (c *conn) Read(p []byte) (int, error) {
	n, err := c.Conn.Read(p)
	if n == 0 {
		return 0, err
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.readsEnded { // its answer could not be sent, so the request must not run
		return 0, io.EOF
	}
	if !c.sent {
		const tlsHandshake = 0x16
		c.sent, c.secure = true, p[0] == tlsHandshake
	}
	if c.h2.Load() != nil { // what an idle client sends is only pings and the like
		c.pinged = c.server.now()
	} else if !c.busy {
		c.heard, c.partial = c.server.now(), !c.secure || !c.written.Load() // which is a TLS handshake
	}
	return n, err
}

func (c *conn) enter(state http.ConnState) {
	c.mu.Lock()
	defer c.mu.Unlock()
	switch state {
	case http.StateActive:
		c.busy = true
	case http.StateHijacked:
		c.busy, c.hijacked = true, true
		c.stream = slices.ContainsFunc(c.handlers, func(w *respond.Writer) bool { return w.Deadline() == respond.Endless })
	case http.StateIdle:
		c.busy, c.trailing, c.partial, c.heard = false, false, false, c.server.now()
	}
}

// begin notes that a handler has been called.
func (c *conn) begin(w *respond.Writer) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.handlers, c.watch.worked = append(c.handlers, w), true
}

// end notes that it has returned.
func (c *conn) end(w *respond.Writer, r *http.Request) {
	c.mu.Lock()
	defer c.mu.Unlock()
	i := slices.Index(c.handlers, w)
	c.handlers, c.watch.worked = slices.Delete(c.handlers, i, i+1), true
	c.long = c.long || c.server.needsMore(w)
	c.trailing = r.ContentLength != 0 && r.ProtoMajor == 1 && !c.hijacked
}

// Last implements respond.Conn. On HTTP/2 such an answer brings the final GOAWAY,
// which has to wait until the client has had time to act on the first.
func (c *conn) Last() bool {
	if !c.server.closing.Load() {
		return false
	}
	h2 := c.h2.Load()
	return h2 == nil || h2.sinceGoAway() >= c.server.idleAfter
}

// ignoresGoAway is true for a client that begins a request long after it was told not to.
func (c *conn) ignoresGoAway() bool {
	h2 := c.h2.Load()
	return h2 != nil && c.server.closing.Load() && h2.sinceGoAway() > c.server.stallAfter
}

// Received implements respond.Conn.
func (c *conn) Received(n int) { c.moved.Add(int64(n)) }

func (c *conn) closeIfIdle() bool {
	c.mu.Lock()
	idle := !c.busy
	c.readsEnded = c.readsEnded || idle
	c.mu.Unlock()
	if idle {
		_ = c.Close()
	}
	return idle
}

// Close lets an HTTP/2 client that may still be receiving finish, during a shutdown.
func (c *conn) Close() error {
	s := c.server
	c.mu.Lock()
	again, long, silent := c.closed, c.long, s.now()-max(c.heard, c.pinged)
	lingers := s.closing.Load() && s.cutting.Err() == nil && c.h2.Load() != nil && !c.watch.stalled
	c.readsEnded, c.closed, c.busy = true, true, false
	if c.watch.timer != nil {
		c.watch.timer.Stop()
	}
	c.mu.Unlock()
	switch {
	case again:
	case !lingers:
		defer s.forget(c)
		return c.Conn.Close()
	default:
		go func() {
			defer s.forget(c)
			left, cut := Linger{c.moved.Load(), silent, s.stallAfter}.Close(s.lingering, c.Conn)
			if cut && (long || s.cutting.Err() != nil) {
				s.undelivered.Add(1)
			} else if left {
				s.stalled.Add(1)
			}
		}()
	}
	return nil
}

// CloseWrite lets the server end an answer before it drops an unread body.
func (c *conn) CloseWrite() error {
	if half, ok := c.Conn.(interface{ CloseWrite() error }); ok {
		return half.CloseWrite()
	}
	return nil
}

// SyscallConn serves handlers that set socket options on a hijacked connection.
func (c *conn) SyscallConn() (syscall.RawConn, error) {
	if socket, ok := c.Conn.(syscall.Conn); ok {
		return socket.SyscallConn()
	}
	return nil, errors.ErrUnsupported
}
