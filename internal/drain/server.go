// Package drain stops an HTTP server without losing a request on an open
// connection.
//
// http.Server.Shutdown closes idle connections under clients that are about to
// write, and polls for the rest. Here the listener closes first, answers then say
// "Connection: close", and an idle connection is closed only once it has been
// quiet for a while. Stop returns the moment the last connection closes.
package drain

import (
	"context"
	"crypto/tls"
	"fmt"
	"maps"
	"net"
	"net/http"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/lastcall/lastcall/ctx"
	"github.com/lastcall/lastcall/internal/respond"
)

// lastWords is how long cancelled handlers have to answer before their
// connections are closed.
const lastWords = 100 * time.Millisecond

// Server serves and stops one http.Server.
type Server struct {
	http  *http.Server
	quiet time.Duration
	born  time.Time

	stopping, cutting context.Context
	stop, cut         context.CancelFunc
	served            chan struct{}
	closing           atomic.Bool // the listener is closed

	mu    sync.Mutex
	conns map[*conn]struct{}
	gone  chan struct{} // closed when closing and no connection is left
	lost  int           // connections that were busy at the cut
}

// New returns a Server that, when stopping, closes connections idle for quiet.
func New(srv *http.Server, quiet time.Duration) *Server {
	s := &Server{http: srv, quiet: quiet, born: time.Now(), served: make(chan struct{}), conns: map[*conn]struct{}{}, gone: make(chan struct{})}
	s.stopping, s.stop = context.WithCancel(context.Background())
	s.cutting, s.cut = context.WithCancel(context.Background())
	return s
}

// Serve serves h on l, with TLS if the server has a TLSConfig, until Stop.
func (s *Server) Serve(l net.Listener, h func(*respond.Writer, *http.Request)) error {
	defer close(s.served)
	srv := s.http
	srv.Handler = http.HandlerFunc(func(rw http.ResponseWriter, r *http.Request) {
		w := &respond.Writer{ResponseWriter: rw, Closing: &s.closing}
		h(w, r)
		w.Settle()
	})

	base := context.Background()
	if srv.BaseContext != nil {
		base = srv.BaseContext(l)
	}
	base, cancel := context.WithCancelCause(base)
	context.AfterFunc(s.cutting, func() { cancel(ctx.ErrShutdown) })
	srv.BaseContext = func(net.Listener) context.Context { return base }

	theirs := srv.ConnState
	srv.ConnState = func(nc net.Conn, state http.ConnState) {
		raw := nc
		if secure, ok := nc.(*tls.Conn); ok {
			raw = secure.NetConn()
		}
		raw.(*conn).enter(state)
		if theirs != nil {
			theirs(nc, state)
		}
	}

	door := newDoor(s, l)
	defer door.Close()
	if srv.TLSConfig != nil {
		return srv.ServeTLS(door, "", "")
	}
	return srv.Serve(door)
}

// Stop closes the listener and waits for every connection to end, hijacked ones
// too. If c ends first it cancels the requests, closes their connections and
// returns an error that counts them.
func (s *Server) Stop(c context.Context) error {
	s.stop()
	<-s.served

	s.mu.Lock()
	s.closing.Store(true)
	if len(s.conns) == 0 {
		close(s.gone)
	}
	s.mu.Unlock()
	for _, conn := range s.open() {
		conn.retireWhenQuiet()
	}

	select {
	case <-s.gone:
	case <-c.Done():
		s.cancelRequests()
		select {
		case <-s.gone:
		case <-time.After(lastWords):
			s.Close()
		}
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.lost > 0 {
		return fmt.Errorf("connections cut while in use: %d", s.lost)
	}
	return nil
}

// Close cuts every connection at once.
func (s *Server) Close() {
	s.cancelRequests()
	for _, conn := range s.open() {
		_ = conn.Close()
	}
}

func (s *Server) cancelRequests() {
	busy := 0
	for _, conn := range s.open() {
		if !conn.retireIfIdle() {
			busy++
		}
	}
	s.mu.Lock()
	s.lost = max(s.lost, busy)
	s.mu.Unlock()
	s.cut()
}

func (s *Server) open() []*conn {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Collect(maps.Keys(s.conns))
}

func (s *Server) track(nc net.Conn) *conn {
	c := &conn{Conn: nc, server: s, heard: s.now()}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.conns[c] = struct{}{}
	return c
}

func (s *Server) forget(c *conn) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if _, open := s.conns[c]; !open {
		return
	}
	delete(s.conns, c)
	if len(s.conns) == 0 && s.closing.Load() {
		close(s.gone)
	}
}

func (s *Server) now() time.Duration { return time.Since(s.born) }
