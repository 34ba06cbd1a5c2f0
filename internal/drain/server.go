// Package drain stops an HTTP server without losing a request on an open
// connection.
//
// http.Server.Shutdown closes idle connections under clients that are about to
// write, and polls for the rest. Here the listener closes first, answers then say
// "Connection: close", and an idle connection is closed only once it has been
// quiet for a while. A client that stalls is dropped, which is no fault of the
// service: see watch.go. Stop returns the moment the last connection closes.
package drain

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"net"
	"net/http"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"go.uber.org/zap"

	"github.com/lastcall/lastcall/internal/respond"
	"github.com/lastcall/lastcall/internal/work"
)

// answerGrace is how long cancelled handlers have to answer before their
// connections are closed.
const answerGrace = 100 * time.Millisecond

// Server serves and stops one http.Server.
type Server struct {
	http  *http.Server
	hooks http.Server // a copy, for the functions of RegisterOnShutdown
	log   *zap.Logger
	born  time.Time
	timings

	stopping, cutting, gone context.Context
	stop, cut, finish       context.CancelFunc
	handlers                atomic.Int64 // they can outlive their connections
	stalled                 atomic.Int64 // clients that were dropped
	undelivered             atomic.Int64 // connections cut while the kernel was sending their answers
	served                  chan struct{}
	unserved                error           // why the queue was left; set before served is closed
	closing                 atomic.Bool     // the listener is closed, or would be but for its queue
	closedAt                time.Duration   // set before closing
	lingering               context.Context // ends at the cutoff; set before closing

	mu    sync.Mutex
	conns map[*conn]struct{}
	lost  int // requests and connections that were busy at the cut
}

// timings all follow from the budget, so that clients cannot use it up.
type timings struct {
	budget     time.Duration
	idleAfter  time.Duration // an idle connection is closed after this
	stallAfter time.Duration // and one whose client makes no progress, after this
	cutoff     time.Duration // from the close; it leaves the handlers of slow clients time to return
	tick       time.Duration // between two looks at a connection
}

// New returns a Server whose Stop will have the budget.
func New(srv *http.Server, budget time.Duration) *Server {
	margin := min(500*time.Millisecond, budget/20)
	s := &Server{http: srv, born: time.Now(), served: make(chan struct{}), conns: map[*conn]struct{}{}, timings: timings{
		budget: budget, idleAfter: min(time.Second, budget/2), stallAfter: min(5*time.Second, budget/2),
		cutoff: budget - margin, tick: max(time.Millisecond, margin/5),
	}}
	s.stopping, s.stop = context.WithCancel(context.Background())
	s.cutting, s.cut = context.WithCancel(context.Background())
	s.gone, s.finish = context.WithCancel(context.Background())
	return s
}

// Serve serves h on l, with TLS if the server has a TLSConfig, until Stop. base takes
// the place of its BaseContext.
func (s *Server) Serve(base context.Context, l net.Listener, log *zap.Logger, h func(*respond.Writer, *http.Request)) error {
	defer func() {
		close(s.served)
		context.AfterFunc(s.stopping, func() {
			s.beginClosing()
			s.finishIfEmpty()
		})
	}()
	srv, answersOptions := s.http, !s.http.DisableGeneralOptionsHandler
	srv.DisableGeneralOptionsHandler = true // its answers would not end the connection
	srv.Handler = http.HandlerFunc(func(rw http.ResponseWriter, r *http.Request) {
		c := r.Context().Value(connKey{}).(*conn)
		w := respond.New(rw, r, c)
		s.handlers.Add(1)
		c.begin(w)
		defer s.returned(c, w, r)
		switch {
		case c.ignoresGoAway():
			w.Refuse(http.StatusServiceUnavailable)
		case !answersOptions || r.RequestURI != "*" || r.Method != http.MethodOptions:
			h(w, r)
		}
		w.Settle()
	})
	s.log = log
	s.hookIn(base)

	listener := Listen(s.stopping, s.cutting, l)
	listener.Closing = s.beginClosing
	defer func() { _, s.unserved = listener.Close(), listener.Err() }()
	if srv.TLSConfig != nil {
		return srv.ServeTLS(tracking{listener, s}, "", "")
	}
	return srv.Serve(tracking{listener, s})
}

// tracking makes each connection that it accepts a conn of the server.
type tracking struct {
	net.Listener
	server *Server
}

func (l tracking) Accept() (net.Conn, error) {
	nc, err := l.Listener.Accept()
	if err != nil {
		return nil, err
	}
	return l.server.track(nc), nil
}

func (s *Server) returned(c *conn, w *respond.Writer, r *http.Request) {
	c.end(w, r)
	if s.handlers.Add(-1) == 0 && s.closing.Load() {
		s.finishIfEmpty()
	}
}

// Stop closes the listener and waits for every handler and connection, hijacked
// ones too. If c ends first it cancels the requests, closes their connections and
// returns an error that counts them.
func (s *Server) Stop(c context.Context) error {
	s.stop()
	select {
	case <-s.gone.Done():
	case <-c.Done():
		s.cancelRequests()
		<-s.served
		s.cancelRequests() // of those that were still queued
		select {
		case <-s.gone.Done():
		case <-time.After(answerGrace):
			s.Close()
		}
	}
	if n := s.stalled.Load(); n > 0 {
		s.log.Warn("dropped the connections of clients that had stalled, or outlasted their deadline", zap.Int64("count", n))
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if n := s.lost + int(s.undelivered.Load()); n > 0 {
		return errors.Join(fmt.Errorf("requests or connections cut: %d", n), s.unserved)
	}
	return s.unserved
}

// beginClosing has answers end their connections, and watches each from now on.
func (s *Server) beginClosing() {
	s.mu.Lock()
	first := !s.closing.Load()
	if first {
		var release context.CancelFunc
		s.closedAt = s.now()
		s.lingering, release = context.WithTimeout(s.cutting, s.cutoff)
		context.AfterFunc(s.gone, release)
		s.closing.Store(true)
	}
	s.mu.Unlock()
	if first {
		_ = s.hooks.Shutdown(context.Background())
		for _, c := range s.open() {
			c.startWatch()
		}
	}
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
		if !conn.closeIfIdle() {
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
	s.conns[c] = struct{}{}
	s.mu.Unlock()
	if s.closing.Load() {
		c.startWatch()
	}
	return c
}

func (s *Server) forget(c *conn) {
	s.mu.Lock()
	delete(s.conns, c)
	s.mu.Unlock()
	s.finishIfEmpty()
}

// finishIfEmpty ends Stop's wait if nothing is left.
func (s *Server) finishIfEmpty() {
	s.mu.Lock()
	defer s.mu.Unlock()
	if len(s.conns) == 0 && s.closing.Load() && s.handlers.Load() == 0 && work.Closed(s.served) {
		s.finish()
	}
}

func (s *Server) now() time.Duration { return time.Since(s.born) }
