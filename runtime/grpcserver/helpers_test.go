package grpcserver_test

import (
	"cmp"
	"context"
	"errors"
	"io"
	"testing"
	"time"

	"go.uber.org/fx"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/health"
	healthpb "google.golang.org/grpc/health/grpc_health_v1"
	pb "google.golang.org/grpc/interop/grpc_testing"
	"google.golang.org/grpc/status"

	"github.com/lastcall/lastcall/internal/testing/contract"
	"github.com/lastcall/lastcall/runtime"
	"github.com/lastcall/lastcall/runtime/grpcserver"
	"github.com/lastcall/lastcall/runtime/runtimetest"
	"github.com/lastcall/lastcall/shutdown"
)

const (
	unary    = pb.TestService_UnaryCall_FullMethodName
	upload   = pb.TestService_StreamingInputCall_FullMethodName
	download = pb.TestService_StreamingOutputCall_FullMethodName
	chat     = pb.TestService_FullDuplexCall_FullMethodName
)

// handlers calls before, if it is set, at the beginning of each call.
type handlers struct {
	pb.UnimplementedTestServiceServer
	before func(context.Context) error
}

func (h handlers) begin(c context.Context) error {
	if h.before == nil {
		return nil
	}
	return h.before(c)
}

func payload(size int32) *pb.Payload { return &pb.Payload{Body: make([]byte, size)} }

func (h handlers) UnaryCall(c context.Context, req *pb.SimpleRequest) (*pb.SimpleResponse, error) {
	return &pb.SimpleResponse{Payload: payload(req.GetResponseSize())}, h.begin(c)
}

// StreamingInputCall answers with the number of messages.
func (h handlers) StreamingInputCall(stream pb.TestService_StreamingInputCallServer) error {
	err := h.begin(stream.Context())
	for n := int32(0); err == nil; n++ {
		if _, err = stream.Recv(); errors.Is(err, io.EOF) {
			return stream.SendAndClose(&pb.StreamingInputCallResponse{AggregatedPayloadSize: n})
		}
	}
	return err
}

// StreamingOutputCall sends until its context ends, and takes that for success.
func (h handlers) StreamingOutputCall(_ *pb.StreamingOutputCallRequest, stream pb.TestService_StreamingOutputCallServer) error {
	err := h.begin(stream.Context())
	for err == nil && stream.Context().Err() == nil {
		err = stream.Send(&pb.StreamingOutputCallResponse{Payload: payload(32 << 10)})
	}
	return err
}

func (h handlers) FullDuplexCall(stream pb.TestService_FullDuplexCallServer) error {
	err := h.begin(stream.Context())
	for err == nil {
		if _, err = stream.Recv(); errors.Is(err, io.EOF) {
			return nil
		}
	}
	return err
}

// setup is a service to start. Its zero value has a deadline that no test reaches.
type setup struct {
	grpcserver.Config
	budget string
	tls    bool
	before func(context.Context) error
}

type service struct {
	*runtimetest.Service
	t     testing.TB
	addr  string
	creds credentials.TransportCredentials
	sd    *shutdown.Coordinator
	mux   *runtime.Mux
}

func (u setup) start(t testing.TB) *service {
	t.Helper()
	s := &service{t: t, creds: insecure.NewCredentials()}
	u.Addr, u.Deadline = "127.0.0.1:0", cmp.Or(u.Deadline, time.Hour)
	if u.tls {
		u.Options = append(u.Options, grpc.Creds(credentials.NewTLS(contract.ServerTLS())))
		s.creds = credentials.NewTLS(contract.ClientTLS())
	}
	s.Service = runtimetest.Env{"LASTCALL_DRAIN": "0s", "LASTCALL_BUDGET": u.budget}.Start(t,
		grpcserver.Module, fx.Supply(u.Config), register(handlers{before: u.before}), fx.Populate(&s.sd, &s.mux))
	for _, e := range s.logged("listening", 2) {
		if e.Fields["listener"] == "grpc" {
			s.addr = e.Fields["addr"]
		}
	}
	return s
}

func register(h handlers) fx.Option {
	return fx.Invoke(func(s *grpc.Server) {
		pb.RegisterTestServiceServer(s, h)
		healthpb.RegisterHealthServer(s, health.NewServer())
	})
}

// logged waits for n entries with the message.
func (s *service) logged(msg string, n int) []runtimetest.Entry {
	s.t.Helper()
	s.eventually(msg, func() bool { return len(s.Log(msg)) >= n })
	return s.Log(msg)
}

func (s *service) eventually(what string, holds func() bool) {
	s.t.Helper()
	for end := time.Now().Add(time.Minute); !holds(); time.Sleep(time.Millisecond) {
		if time.Now().After(end) {
			s.t.Fatalf("waited in vain for: %s", what)
		}
	}
}

func (s *service) route(name string) runtime.RouteStatus {
	for _, r := range s.mux.Routes() {
		if r.Pattern == name {
			return r
		}
	}
	return runtime.RouteStatus{}
}

func (s *service) awaitCall(name string) {
	s.t.Helper()
	s.eventually("a call of "+name, func() bool { return s.route(name).InFlight > 0 })
}

func (s *service) dial(opts ...grpc.DialOption) *grpc.ClientConn {
	conn := must(grpc.NewClient("passthrough:///"+s.addr, append(opts, grpc.WithTransportCredentials(s.creds), grpc.WithNoProxy())...))
	s.t.Cleanup(func() { _ = conn.Close() })
	return conn
}

// open begins a call of any method, and sends the messages.
func (s *service) open(conn *grpc.ClientConn, method string, messages ...any) grpc.ClientStream {
	stream := must(conn.NewStream(s.t.Context(), &grpc.StreamDesc{ClientStreams: true, ServerStreams: true}, method))
	for _, m := range messages {
		_ = stream.SendMsg(m) // RecvMsg has the error
	}
	return stream
}

// call sends an empty request, which is valid for every method.
func (s *service) call(conn *grpc.ClientConn, method string) grpc.ClientStream {
	stream := s.open(conn, method, &pb.Empty{})
	_ = stream.CloseSend()
	return stream
}

// wantEnd reads a call to its end.
func wantEnd(t testing.TB, stream grpc.ClientStream, want codes.Code) {
	t.Helper()
	var err error
	for err == nil {
		err = stream.RecvMsg(&pb.Empty{})
	}
	if errors.Is(err, io.EOF) {
		err = nil
	}
	if status.Code(err) != want {
		t.Errorf("the call ended with %v, want %v", err, want)
	}
}

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}
