package grpcserver

import (
	"context"
	"net"
	"sync"
	"sync/atomic"
	"time"

	"google.golang.org/grpc/peer"

	"github.com/lastcall/lastcall/internal/drain"
)

// A client that sends or takes this much is making progress. Pings and settings come to far less.
const progressBytes = 4096

// connections is the open connections. gRPC has no way to close one that is
// still in its handshake, and does not begin to stop until there is none.
type connections struct {
	open        sync.Map // of *conn
	handshakes  sync.WaitGroup
	progressed  stopwatch // since a client last moved progressBytes
	lingering   sync.WaitGroup
	undelivered atomic.Int64 // closed by the end of the budget, while the kernel was sending their answers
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

// of returns the connection of a call, or nil if it has closed.
func (cs *connections) of(call context.Context) *conn {
	if client, ok := peer.FromContext(call); ok {
		for key := range cs.open.Range {
			if c := key.(*conn); c.RemoteAddr() == client.Addr {
				return c
			}
		}
	}
	return nil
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
	c.progressed.reset()
	l.server.conns.handshakes.Add(1)
	l.server.conns.open.Store(c, nil)
	return c, nil
}

type conn struct {
	net.Conn
	server     *server
	greeted    atomic.Bool // its handshake has ended
	closed     atomic.Bool
	moved      atomic.Int64
	active     stopwatch // since its last byte, either way
	progressed stopwatch // since it last moved progressBytes
	closing    sync.Once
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
		c.progressed.reset()
		c.server.conns.progressed.reset()
	}
}

// Close lets a client that may still be receiving finish, during a shutdown.
func (c *conn) Close() (err error) {
	c.closing.Do(func() {
		s := c.server
		c.closed.Store(true)
		c.endHandshake()
		defer s.conns.open.Delete(c)
		if s.stopping.Err() == nil {
			err = c.Conn.Close()
			return
		}
		s.conns.lingering.Go(func() {
			linger := drain.Linger{Traffic: c.moved.Load(), Silent: c.active.elapsed(), StallAfter: s.stallAfter}
			if _, cut := linger.Close(s.cutting, c.Conn); cut {
				s.conns.undelivered.Add(1)
			}
		})
	})
	return err
}
