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

// answerGrace is how long cancelled handlers have to answer before their
// connections are closed.
const answerGrace = 100 * time.Millisecond

// Server serves and stops one http.Server.
type Server struct {
	http  *http.Server
	quiet time.Duration
	born  time.Time

	stopping, cutting, gone context.Context
	stop, cut, finish       context.CancelFunc
	handlers                atomic.Int64 // they can outlive their connections
	served                  chan struct{}
	closing                 atomic.Bool // the listener is closed

	mu    sync.Mutex
	conns map[*conn]struct{}
	lost  int // requests and connections that were busy at the cut
}

// New returns a Server that, when stopping, closes connections idle for quiet.
func New(srv *http.Server, quiet time.Duration) *Server {
	s := &Server{http: srv, quiet: quiet, born: time.Now(), served: make(chan struct{}), conns: map[*conn]struct{}{}}
	s.stopping, s.stop = context.WithCancel(context.Background())
	s.cutting, s.cut = context.WithCancel(context.Background())
	s.gone, s.finish = context.WithCancel(context.Background())
	return s
}

// Serve serves h on l, with TLS if the server has a TLSConfig, until Stop.
func (s *Server) Serve(l net.Listener, h func(*respond.Writer, *http.Request)) error {
	defer close(s.served)
	srv := s.http
	srv.Handler = http.HandlerFunc(func(rw http.ResponseWriter, r *http.Request) {
		s.handlers.Add(1)
		defer s.returned(r)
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
		if c := ours(nc); c != nil {
			c.enter(state)
		}
		if theirs != nil {
			theirs(nc, state)
		}
	}

	theirContext := srv.ConnContext
	srv.ConnContext = func(c context.Context, nc net.Conn) context.Context {
		if theirContext != nil {
			c = theirContext(c, nc)
		}
		return context.WithValue(c, connKey{}, ours(nc))
	}

	listener := newListener(s, l)
	defer listener.Close()
	if srv.TLSConfig != nil {
		return srv.ServeTLS(listener, "", "")
	}
	return srv.Serve(listener)
}

type connKey struct{}

func ours(nc net.Conn) *conn {
	if secure, ok := nc.(*tls.Conn); ok {
		nc = secure.NetConn()
	}
	c, _ := nc.(*conn)
	return c
}

func (s *Server) returned(r *http.Request) {
	if r.ContentLength != 0 && r.ProtoMajor == 1 {
		r.Context().Value(connKey{}).(*conn).answered()
	}
	if s.handlers.Add(-1) == 0 && s.closing.Load() {
		s.mu.Lock()
		defer s.mu.Unlock()
		s.finishIfEmpty()
	}
}

// Stop closes the listener and waits for every handler and connection, hijacked
// ones too. If c ends first it cancels the requests, closes their connections and
// returns an error that counts them.
func (s *Server) Stop(c context.Context) error {
	s.stop()
	<-s.served

	s.mu.Lock()
	s.closing.Store(true)
	s.finishIfEmpty()
	s.mu.Unlock()
	for _, conn := range s.open() {
		conn.retireWhenQuiet()
	}

	select {
	case <-s.gone.Done():
	case <-c.Done():
		s.cancelRequests()
		select {
		case <-s.gone.Done():
		case <-time.After(answerGrace):
			s.Close()
		}
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.lost > 0 {
		return fmt.Errorf("requests or connections cut: %d", s.lost)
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
	s.lost = max(s.lost, busy, int(s.handlers.Load()))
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
	delete(s.conns, c)
	s.finishIfEmpty()
}

// finishIfEmpty ends Stop's wait if nothing is left. s.mu is held.
func (s *Server) finishIfEmpty() {
	if len(s.conns) == 0 && s.closing.Load() && s.handlers.Load() == 0 {
		s.finish()
	}
}

func (s *Server) now() time.Duration { return time.Since(s.born) }
