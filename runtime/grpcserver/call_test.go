package grpcserver_test

import (
	"context"
	"fmt"
	"net"
	"strings"
	"testing"
	"time"

	"go.uber.org/fx"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials/insecure"
	pb "google.golang.org/grpc/interop/grpc_testing"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"

	"github.com/lastcall/lastcall/ctx"
	"github.com/lastcall/lastcall/runtime/grpcserver"
	"github.com/lastcall/lastcall/runtime/runtimetest"
)

func TestABadConfigFailsTheStart(t *testing.T) {
	const addr = "127.0.0.1:0"
	for want, config := range map[string]grpcserver.Config{
		"set Addr":                    {Deadline: time.Second},
		"set a positive Deadline":     {Addr: addr},
		"ctx.Stream to single method": {Addr: addr, Deadline: ctx.Stream},
		"the deadline is 0s":          {Addr: addr, Deadline: time.Second, Deadlines: map[string]time.Duration{unary: 0}},
		`no method "/shop.Items/Get"`: {Addr: addr, Deadline: time.Second, Deadlines: map[string]time.Duration{"/shop.Items/Get": time.Second}},
	} {
		s := runtimetest.Env{}.Launch(t, grpcserver.Module, fx.Supply(config), register(handlers{}))
		if r := s.Wait(); r.ExitCode != 3 || !strings.Contains(r.String(), want) || len(s.Log("ready")) > 0 {
			t.Errorf("want a failed start that says %q, got %v", want, r)
		}
	}
}

func TestOnlyADeadlineOverTheBudgetGetsAWarning(t *testing.T) {
	s := setup{Config: grpcserver.Config{Deadline: time.Second, Deadlines: map[string]time.Duration{upload: time.Minute, chat: ctx.Stream}}}.start(t)
	s.Stop()
	warnings := s.Log("a route's deadline is longer than the budget, so a shutdown may cut it short")
	if len(warnings) != 1 || warnings[0].Fields["route"] != upload {
		t.Errorf("got %v", warnings)
	}
	for name, want := range map[string]time.Duration{unary: time.Second, upload: time.Minute, chat: ctx.Stream, watch: ctx.Stream} {
		if got := s.route(name).Deadline; got != want {
			t.Errorf("%s has the deadline %v, want %v", name, got, want)
		}
	}
}

func TestHandlersAndInterceptorsHaveTheContextOfARequest(t *testing.T) {
	note := func(c context.Context) error {
		_, bounded := c.Deadline()
		ctx.Logger(c).Info(fmt.Sprint(ctx.Route(c), " ", ctx.RequestID(c), " ", bounded))
		return nil
	}
	s := setup{before: note, Config: grpcserver.Config{Options: []grpc.ServerOption{
		grpc.ChainUnaryInterceptor(func(c context.Context, req any, _ *grpc.UnaryServerInfo, next grpc.UnaryHandler) (any, error) {
			_ = note(c)
			return next(c, req)
		}),
		grpc.ChainStreamInterceptor(func(service any, ss grpc.ServerStream, _ *grpc.StreamServerInfo, next grpc.StreamHandler) error {
			_ = note(ss.Context())
			return next(service, ss)
		}),
		grpc.UnknownServiceHandler(func(_ any, ss grpc.ServerStream) error { return note(ss.Context()) }),
	}}}.start(t)
	conn := s.dial(grpc.WithStreamInterceptor(func(c context.Context, d *grpc.StreamDesc, cc *grpc.ClientConn, method string, open grpc.Streamer, _ ...grpc.CallOption) (grpc.ClientStream, error) {
		return open(metadata.AppendToOutgoingContext(c, "X-Request-Id", "r1"), d, cc, method)
	}))
	for method, route := range map[string]string{unary: unary, upload: upload, "/made.Up/Name": "/unknown/method"} {
		wantEnd(t, s.call(conn, method), codes.OK)
		if lines := s.Log(route + " r1 true"); len(lines) != 2 || lines[0].Fields["route"] != route || lines[0].Fields["request_id"] != "r1" {
			t.Errorf("%s logged %v", method, lines)
		}
	}
}

func TestAtTheDeadline(t *testing.T) {
	for name, test := range map[string]struct {
		method string
		late   error // what the handler makes of it
		want   codes.Code
	}{
		"an error of its own":      {unary, fmt.Errorf("query: %w", net.ErrClosed), codes.DeadlineExceeded},
		"a late answer":            {unary, nil, codes.OK},
		"a late status":            {unary, status.Error(codes.NotFound, "no such item"), codes.NotFound},
		"a part of a download":     {download, nil, codes.DeadlineExceeded},
		"a stream that is in Recv": {chat, nil, codes.DeadlineExceeded},
	} {
		t.Run(name, func(t *testing.T) {
			s := setup{Config: grpcserver.Config{Deadlines: map[string]time.Duration{test.method: 10 * time.Millisecond}},
				before: func(c context.Context) error { <-c.Done(); return test.late }}.start(t)
			stream := s.open(s.dial(), test.method, &pb.Empty{})
			if test.method != chat {
				_ = stream.CloseSend()
			}
			wantEnd(t, stream, test.want)
			s.Stop()
			if r := s.route(test.method); r.Expired != 1 || r.InFlight != 0 {
				t.Errorf("the counts are %+v", r)
			}
		})
	}
}

func TestAPanicIsInternalAndLogged(t *testing.T) {
	s := setup{before: func(context.Context) error { panic("boom") }}.start(t)
	conn := s.dial()
	for i, method := range []string{unary, chat} {
		wantEnd(t, s.call(conn, method), codes.Internal)
		if e := s.logged("handler panicked", i+1)[i]; e.Fields["route"] != method || !strings.Contains(e.Fields["stack"], "handlers.begin") {
			t.Errorf("logged %v", e)
		}
	}
}

func BenchmarkCall(b *testing.B) {
	for _, name := range []string{"bare", "lastcall"} {
		b.Run(name, func(b *testing.B) {
			s := &service{t: b, creds: insecure.NewCredentials()}
			if name == "bare" {
				socket, bare := must(net.Listen("tcp", "127.0.0.1:0")), grpc.NewServer()
				pb.RegisterTestServiceServer(bare, handlers{})
				go func() { _ = bare.Serve(socket) }()
				b.Cleanup(bare.Stop)
				s.addr = socket.Addr().String()
			} else {
				s = setup{}.start(b)
			}
			client := pb.NewTestServiceClient(s.dial())
			b.ReportAllocs()
			for b.Loop() {
				must(client.UnaryCall(b.Context(), &pb.SimpleRequest{}))
			}
		})
	}
}
