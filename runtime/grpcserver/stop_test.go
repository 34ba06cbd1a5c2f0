package grpcserver_test

import (
	"context"
	"errors"
	"fmt"
	"net"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	healthpb "google.golang.org/grpc/health/grpc_health_v1"
	pb "google.golang.org/grpc/interop/grpc_testing"
	"google.golang.org/grpc/resolver"
	"google.golang.org/grpc/resolver/manual"

	"github.com/lastcall/lastcall/ctx"
	"github.com/lastcall/lastcall/internal/testing/need"
	"github.com/lastcall/lastcall/runtime/grpcserver"
	"github.com/lastcall/lastcall/shutdown"
)

const watch = healthpb.Health_Watch_FullMethodName

// stopAccepting sends the signal, and waits for the listeners stage.
func (s *service) stopAccepting() {
	s.Signal(syscall.SIGTERM)
	s.eventually("the listeners stage", func() bool { return s.sd.Stage() >= shutdown.Listeners })
}

func TestNoCallIsLostUnderLoad(t *testing.T) {
	for _, secure := range []bool{false, true} {
		t.Run(fmt.Sprint("tls=", secure), func(t *testing.T) {
			var byOld, handled, answered atomic.Int64
			old := setup{tls: secure, before: func(context.Context) error { byOld.Add(1); handled.Add(1); return nil }}.start(t)
			next := setup{tls: secure, before: func(context.Context) error { handled.Add(1); return nil }}.start(t)

			var clients sync.WaitGroup
			var enough atomic.Bool
			for range 4 {
				both := manual.NewBuilderWithScheme("passthrough")
				both.InitialState(resolver.State{Addresses: []resolver.Address{{Addr: old.addr}, {Addr: next.addr}}})
				conn := old.dial(grpc.WithResolvers(both), grpc.WithDefaultServiceConfig(`{"loadBalancingConfig":[{"round_robin":{}}]}`))
				for range 4 {
					clients.Go(func() {
						for !enough.Load() && !t.Failed() {
							if _, err := pb.NewTestServiceClient(conn).UnaryCall(t.Context(), &pb.SimpleRequest{ResponseSize: 1000}); err != nil {
								t.Error(err)
							}
							answered.Add(1)
						}
					})
				}
			}
			old.eventually("load", func() bool { return byOld.Load() > 300 })
			r := old.Stop()
			enough.Store(true)
			clients.Wait()
			if r.ExitCode != 0 || handled.Load() != answered.Load() {
				t.Errorf("%d calls were handled and %d answered: %v", handled.Load(), answered.Load(), r)
			}
		})
	}
}

func TestAShutdownFinishesCallsAndCancelsEndlessStreams(t *testing.T) {
	release := make(chan struct{})
	s := setup{Config: grpcserver.Config{Deadlines: map[string]time.Duration{chat: ctx.Stream, download: ctx.Stream}},
		before: func(c context.Context) error {
			if ctx.Route(c) != unary {
				return nil
			}
			<-release
			return c.Err()
		}}.start(t)
	conn := s.dial()
	slow, sending := s.call(conn, unary), s.open(conn, upload, &pb.Empty{})
	endless := []grpc.ClientStream{s.open(conn, chat), s.call(conn, watch), s.call(conn, download)}
	for _, method := range []string{unary, upload, chat, watch, download} {
		s.awaitCall(method)
	}

	s.stopAccepting()
	for _, stream := range endless {
		wantEnd(t, stream, codes.Unavailable)
	}
	close(release)
	wantEnd(t, slow, codes.OK)
	var res pb.StreamingInputCallResponse
	if err := errors.Join(sending.SendMsg(&pb.Empty{}), sending.CloseSend(), sending.RecvMsg(&res)); err != nil || res.GetAggregatedPayloadSize() != 2 {
		t.Errorf("the upload got %v, %v", &res, err)
	}
	if r := s.Wait(); r.ExitCode != 0 || r.Requests != 5 || r.Cancelled != 3 {
		t.Errorf("got %+v", r)
	}
}

func TestTheEndOfTheBudgetCancelsAndNamesACall(t *testing.T) {
	causes := make(chan error, 2)
	s := setup{budget: "200ms", before: func(c context.Context) error {
		<-c.Done()
		causes <- context.Cause(c)
		return c.Err()
	}}.start(t)
	calls := map[string]grpc.ClientStream{unary: s.call(s.dial(), unary), upload: s.call(s.dial(), upload)}
	s.awaitCall(unary)
	s.awaitCall(upload)
	r := s.Stop()
	for method, stream := range calls {
		wantEnd(t, stream, codes.Unavailable)
		if cause := <-causes; r.ExitCode != 1 || !strings.Contains(r.String(), "request "+method+": still running") || !errors.Is(cause, ctx.ErrShutdown) {
			t.Errorf("%s was cancelled by %v: %v", method, cause, r)
		}
	}
}

// throttled is a connection that calls wait after each read.
type throttled struct {
	net.Conn
	wait func()
}

func (c throttled) Read(p []byte) (int, error) {
	defer c.wait()
	return c.Conn.Read(p)
}

// dialThrottled returns a client that has made one call, and from then on calls wait after each read.
func (s *service) dialThrottled(wait func()) *grpc.ClientConn {
	var on atomic.Bool
	conn := s.dial(grpc.WithContextDialer(func(_ context.Context, addr string) (net.Conn, error) {
		socket, err := net.Dial("tcp", addr)
		return throttled{socket, func() {
			if on.Load() {
				wait()
			}
		}}, err
	}), grpc.WithStaticStreamWindowSize(64<<10))
	wantEnd(s.t, s.call(conn, unary), codes.OK)
	on.Store(true)
	return conn
}

func (s *service) dialDeaf() *grpc.ClientConn {
	return s.dialThrottled(func() { <-s.t.Context().Done() })
}

// say opens a connection that sends no more than text, and waits until the server has accepted it.
func (s *service) say(text string) {
	socket := must(net.Dial("tcp", s.addr))
	s.t.Cleanup(func() { _ = socket.Close() })
	must(socket.Write([]byte(text)))
	wantEnd(s.t, s.call(s.dial(), unary), codes.OK) // it accepts in order
}

// sendAndSync calls send, and waits until the server has read what that sent.
func (s *service) sendAndSync(send func(*grpc.ClientConn)) {
	conn := s.dial()
	send(conn)
	wantEnd(s.t, s.call(conn, unary), codes.OK)
}

var stalls = map[string]func(*service){
	"says nothing":             func(s *service) { s.say("") },
	"stops in its handshake":   func(s *service) { s.say("\x16\x03") },
	"does not answer the ping": func(s *service) { s.dialDeaf() },
	"sends no request": func(s *service) {
		s.sendAndSync(func(conn *grpc.ClientConn) { s.open(conn, unary) })
	},
	"sends no request for a download": func(s *service) { s.open(s.dial(), download); s.awaitCall(download) },
	"stops in an upload":              func(s *service) { s.open(s.dial(), upload, &pb.Empty{}); s.awaitCall(upload) },
	"does not read its answer": func(s *service) {
		s.sendAndSync(func(conn *grpc.ClientConn) {
			_ = s.open(conn, unary, &pb.SimpleRequest{ResponseSize: 1 << 20}).CloseSend()
		})
	},
	"does not read a download":   func(s *service) { s.call(s.dial(), download); s.awaitCall(download) },
	"does not read its socket":   func(s *service) { s.call(s.dialDeaf(), download); s.awaitCall(download) },
	"is deaf on an idle stream":  func(s *service) { s.open(s.dialDeaf(), chat); s.awaitCall(chat) },
	"is deaf on a health stream": func(s *service) { s.call(s.dialDeaf(), watch); s.awaitCall(watch) },
}

func TestNoClientHoldsTheShutdown(t *testing.T) {
	t.Parallel()
	testStalls(t, "8s", 6*time.Second)
}

func TestNoClientHoldsTheShutdownWithTheDefaultBudget(t *testing.T) {
	need.Long(t)
	testStalls(t, "", 10*time.Second)
}

func testStalls(t *testing.T, budget string, limit time.Duration) {
	var all sync.WaitGroup // they only wait, so -parallel need not limit them
	defer all.Wait()
	for name, stall := range stalls {
		for _, secure := range []bool{false, true} {
			all.Go(func() {
				t.Run(fmt.Sprint(name, ",tls=", secure), func(t *testing.T) {
					s := setup{budget: budget, tls: secure, Config: grpcserver.Config{Deadlines: map[string]time.Duration{chat: ctx.Stream}}}.start(t)
					stall(s)
					r := s.Stop()
					t.Log("the listeners stage took", r.Stages[shutdown.Listeners])
					if r.ExitCode != 0 || r.Stages[shutdown.Listeners] >= limit {
						t.Error(r)
					}
				})
			})
		}
	}
}

func TestAClientThatIgnoresTheGoAwayCannotGoOnCalling(t *testing.T) {
	need.Long(t)
	s := setup{budget: "8s"}.start(t)
	conn, stopped := s.dialDeaf(), make(chan shutdown.Report)
	go func() { stopped <- s.Stop() }()
	for {
		select {
		case <-time.After(50 * time.Millisecond):
			c, cancel := context.WithTimeout(t.Context(), 50*time.Millisecond)
			_, _ = pb.NewTestServiceClient(conn).UnaryCall(c, &pb.SimpleRequest{})
			cancel()
		case r := <-stopped:
			if r.ExitCode != 0 || r.Stages[shutdown.Listeners] >= 6*time.Second {
				t.Error(r)
			}
			return
		}
	}
}

func TestASlowReaderGetsItsAnswer(t *testing.T) {
	t.Parallel()
	release := make(chan struct{}, 1)
	release <- struct{}{} // for the call that opens the connection
	s := setup{budget: "8s", before: func(context.Context) error { <-release; return nil }}.start(t)
	conn := s.dialThrottled(func() { time.Sleep(40 * time.Millisecond) })
	s.eventually("the first call's end", func() bool { return s.route(unary).InFlight == 0 })
	stream := s.open(conn, unary, &pb.SimpleRequest{ResponseSize: 2 << 20}) // 64 reads or more: longer than the patience
	_ = stream.CloseSend()
	s.awaitCall(unary)
	s.stopAccepting()
	close(release)
	wantEnd(t, stream, codes.OK)
}
