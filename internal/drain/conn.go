package drain

import (
	"bytes"
	"errors"
	"io"
	"net"
	"net/http"
	"sync"
	"syscall"
	"time"
)

// A request that has begun to arrive may pause this many times longer than an
// idle connection.
const partialFactor = 5

// conn knows when its client was last heard from. The server's own states are
// not enough: they call a connection idle until a whole header has arrived.
type conn struct {
	net.Conn
	server *Server

	mu       sync.Mutex
	busy     bool // it has a request, or was hijacked
	hijacked bool
	trailing bool          // its handler has returned, but the server may be reading an unwanted body
	heard    time.Duration // the last byte read, or the end of the last request
	sent     bool          // it has sent a byte
	framed   bool          // TLS or HTTP/2, where not every byte is part of a request
	partial  bool          // part of a request has arrived
	retired  bool
	timer    *time.Timer
}

func (c *conn) Read(p []byte) (int, error) {
	n, err := c.Conn.Read(p)
	if n == 0 {
		return 0, err
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.retired { // its answer could not be sent, so the request must not run
		return 0, io.EOF
	}
	if !c.sent {
		const tlsHandshake = 0x16
		c.sent, c.framed = true, p[0] == tlsHandshake || bytes.HasPrefix(p[:n], []byte("PRI "))
	}
	if !c.busy {
		c.heard, c.partial = c.server.now(), !c.framed
	}
	return n, err
}

func (c *conn) enter(state http.ConnState) {
	c.mu.Lock()
	switch state {
	case http.StateActive, http.StateHijacked:
		c.busy, c.hijacked = true, state == http.StateHijacked
	case http.StateIdle:
		c.busy, c.trailing, c.partial, c.heard = false, false, false, c.server.now()
	}
	c.mu.Unlock()
	if state == http.StateIdle && c.server.closing.Load() {
		c.retireWhenQuiet()
	}
}

// answered notes that the handler of an HTTP/1 request with a body has returned.
func (c *conn) answered() {
	c.mu.Lock()
	c.trailing = !c.hijacked
	c.mu.Unlock()
	if c.server.closing.Load() {
		c.retireWhenQuiet()
	}
}

// retireWhenQuiet closes the connection if it has been quiet for long enough, and
// otherwise comes back when it may have been.
func (c *conn) retireWhenQuiet() {
	c.mu.Lock()
	wait := c.server.quiet
	if c.partial {
		wait *= partialFactor
	}
	wait -= c.server.now() - c.heard
	due := !c.busy && wait <= 0
	switch {
	case due:
		c.retired = true
	case c.trailing:
		_ = c.SetReadDeadline(time.Now().Add(c.server.quiet))
	case c.busy || c.retired:
	case c.timer == nil:
		c.timer = time.AfterFunc(wait, c.retireWhenQuiet)
	default:
		c.timer.Reset(wait)
	}
	c.mu.Unlock()
	if due {
		_ = c.Close()
	}
}

func (c *conn) retireIfIdle() bool {
	c.mu.Lock()
	idle := !c.busy
	c.retired = c.retired || idle
	c.mu.Unlock()
	if idle {
		_ = c.Close()
	}
	return idle
}

func (c *conn) Close() error {
	defer c.server.forget(c)
	c.mu.Lock()
	c.retired = true
	if c.timer != nil {
		c.timer.Stop()
	}
	c.mu.Unlock()
	return c.Conn.Close()
}

// ReadFrom keeps sendfile within the server's reach.
func (c *conn) ReadFrom(r io.Reader) (int64, error) { return io.Copy(c.Conn, r) }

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
