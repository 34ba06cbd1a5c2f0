package grpcserver

import (
	"net"
	"sync"
	"sync/atomic"
	"time"
)

// A client that takes this much is still reading its answers. Pings and settings come to far less.
const progressBytes = 64 << 10

// connections is the open connections. gRPC has no way to close one that is
// still in its handshake, and does not begin to stop until there is none.
type connections struct {
	open       sync.Map // of *conn
	handshakes sync.WaitGroup
	progressed stopwatch // since a client last took progressBytes
}

// close closes the connections that match, and counts them.
func (cs *connections) close(match func(*conn) bool) (n int) {
	for key := range cs.open.Range {
		if c := key.(*conn); match(c) {
			_ = c.Close()
			n++
		}
	}
	return n
}

func anyConn(*conn) bool { return true }

// listener adds what it accepts to conns.
type listener struct {
	net.Listener
	conns *connections
}

func (l listener) Accept() (net.Conn, error) {
	socket, err := l.Listener.Accept()
	if err != nil {
		return nil, err
	}
	c := &conn{Conn: socket, conns: l.conns}
	l.conns.handshakes.Add(1)
	l.conns.open.Store(c, nil)
	return c, nil
}

type conn struct {
	net.Conn
	conns   *connections
	greeted atomic.Bool // its handshake has ended
	written atomic.Int64
}

func (c *conn) inHandshake() bool { return !c.greeted.Load() }

func (c *conn) endHandshake() {
	if !c.greeted.Swap(true) {
		c.conns.handshakes.Done()
	}
}

// SetDeadline sees the end of the handshakes of TLS and HTTP/2, when gRPC clears their deadline.
func (c *conn) SetDeadline(t time.Time) error {
	if t.IsZero() {
		c.endHandshake()
	}
	return c.Conn.SetDeadline(t)
}

func (c *conn) Write(p []byte) (int, error) {
	n, err := c.Conn.Write(p)
	if c.written.Add(int64(n)) >= progressBytes {
		c.written.Store(0)
		c.conns.progressed.reset()
	}
	return n, err
}

func (c *conn) Close() error {
	c.endHandshake()
	c.conns.open.Delete(c)
	return c.Conn.Close()
}
