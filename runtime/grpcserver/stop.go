package grpcserver

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"net"
	"slices"
	"time"

	"go.uber.org/zap"

	"github.com/lastcall/lastcall/internal/drain"
	"github.com/lastcall/lastcall/internal/wiring"
	"github.com/lastcall/lastcall/internal/work"
)

// serve accepts connections until stop begins. They outlive it.
func (s *server) serve(socket net.Listener) error {
	defer close(s.served)
	s.socket = drain.Listen(s.stopping, s.cutting, socket)
	return s.grpc.Serve(listener{s.socket, s})
}

// stop is GracefulStop with a bound on each wait for a client. Its error is only
// for connections, since the engine names every call that the end of the budget cuts.
func (s *server) stop(budget context.Context) error {
	began := time.Now()
	s.cutoff = began.Add(wiring.Of(s.sd).Budget() - s.stallAfter/5)
	defer context.AfterFunc(budget, s.beginCut)()
	s.beginStop()
	<-s.served

	// GracefulStop would drop a connection that has only just been accepted,
	// and sends no GOAWAY while another is silent.
	silent := time.AfterFunc(s.stallAfter/5, func() { s.conns.close((*conn).inHandshake) })
	s.conns.handshakes.Wait()
	silent.Stop()

	stopped := make(chan struct{})
	go func() {
		defer close(stopped)
		s.grpc.GracefulStop()
	}()
	s.awaitClients(budget, began, stopped)
	s.close()
	<-stopped
	s.conns.lingering.Wait()
	return errors.Join(s.socket.Err(), s.undelivered())
}

// undelivered is an error unless every deadline has passed, so that a slow client is the only cause.
func (s *server) undelivered() error {
	n, budget := s.conns.undelivered.Load(), wiring.Of(s.sd).Budget()
	needsMore := func(m method) bool { return m.deadline > budget }
	switch {
	case n == 0:
		return nil
	case time.Now().Before(s.cutoff) || slices.ContainsFunc(slices.Collect(maps.Values(s.methods)), needsMore):
		return fmt.Errorf("connections cut while their answers were being sent: %d", n)
	}
	s.sd.Log().Warn("dropped the connections of clients that had outlasted their deadline", zap.String("listener", "grpc"), zap.Int64("count", n))
	return nil
}

// awaitClients waits while a call runs, or a client may be sending a request or reading
// an answer. It stops taking calls first, so that none begins as the connections close.
func (s *server) awaitClients(budget context.Context, began time.Time, stopped <-chan struct{}) {
	const checkEvery = 20 * time.Millisecond
	for work.Sleep(budget, checkEvery, stopped) && !work.Closed(stopped) {
		if min(time.Since(began), s.conns.progressed.elapsed()) < s.stallAfter {
			continue
		}
		if running := s.calls.refuse(); running == 0 && s.answered.elapsed() >= s.stallAfter {
			return
		}
	}
}

// close cancels the calls and cuts their connections, which a client reads as Unavailable.
func (s *server) close() {
	s.calls.cancel()
	if n := s.conns.close(anyConn); n > 0 {
		s.sd.Log().Warn("closed connections that were still open", zap.String("listener", "grpc"), zap.Int("count", n))
	}
}
