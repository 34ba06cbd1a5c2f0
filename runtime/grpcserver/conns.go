package grpcserver

import (
	"net"
	"sync"
	"sync/atomic"
	"time"

	"github.com/lastcall/lastcall/internal/drain"
)

// A client that sends or takes this much is making progress. Pings and settings come to far less.
const progressBytes = 4096

// connections is the open connections. gRPC has no way to close one that is
// still in its handshake, and does not begin to stop until there is none.
type connections struct {
	open       sync.Map // of *conn
	handshakes sync.WaitGroup
	progressed stopwatch // since a client last moved progressBytes
	lingering  sync.WaitGroup
}

// close closes the connections that match, and counts them.
func (cs *connections) close(match func(*conn) bool) (n int) {
	for key := range cs.open.Range {
		if c := key.(*conn); match(c) {
			_ = c.close(false)
			n++
		}
	}
	return n
}

func anyConn(*conn) bool { return true }

// listener adds what it accepts to the server's connections.
type listener struct {
	net.Listener
	server *server
}

func (l listener) Accept() (net.Conn, error) {
	socket, err := l.Listener.Accept()
	if err != nil {
		return nil, err
	}
	c := &conn{Conn: socket, server: l.server}
	c.active.reset()
	l.server.conns.handshakes.Add(1)
	l.server.conns.open.Store(c, nil)
	return c, nil
}

type conn struct {
	net.Conn
	server  *server
	greeted atomic.Bool // its handshake has ended
	closed  atomic.Bool
	moved   atomic.Int64
	active  stopwatch // since its last byte, either way
}

func (c *conn) inHandshake() bool { return !c.greeted.Load() }

func (c *conn) endHandshake() {
	if !c.greeted.Swap(true) {
		c.server.conns.handshakes.Done()
	}
}

// SetDeadline sees the end of the handshakes of TLS and HTTP/2, when gRPC clears their deadline.
func (c *conn) SetDeadline(t time.Time) error {
	if t.IsZero() {
		c.endHandshake()
	}
	return c.Conn.SetDeadline(t)
}

func (c *conn) Read(p []byte) (int, error) {
	n, err := c.Conn.Read(p)
	if c.closed.Load() {
		return 0, net.ErrClosed
	}
	c.count(n)
	return n, err
}

func (c *conn) Write(p []byte) (int, error) {
	n, err := c.Conn.Write(p)
	c.count(n)
	return n, err
}

func (c *conn) count(n int) {
	c.active.reset()
	if total := c.moved.Add(int64(n)); total%progressBytes < int64(n) {
		c.server.conns.progressed.reset()
	}
}

// Close lets a client that may still be receiving finish, during a shutdown.
func (c *conn) Close() error {
	return c.close(c.server.stopping.Err() != nil && c.moved.Load() >= drain.LingerFrom)
}

func (c *conn) close(lingers bool) error {
	s := c.server
	if c.closed.Swap(true) {
		return nil
	}
	c.endHandshake()
	defer s.conns.open.Delete(c)
	if !lingers {
		return c.Conn.Close()
	}
	s.conns.lingering.Go(func() { drain.Linger(s.cutting, c.Conn, s.stallAfter-c.active.elapsed(), s.stallAfter) })
	return nil
}
