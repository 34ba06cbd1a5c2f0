package grpcserver_test

import (
	"context"
	"errors"
	"io"
	"net"
	"net/http"
	"testing"
	"time"

	"go.uber.org/fx"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/credentials/insecure"
	pb "google.golang.org/grpc/interop/grpc_testing"
	"google.golang.org/grpc/status"
	"google.golang.org/grpc/test/bufconn"

	"github.com/lastcall/lastcall/ctx"
	"github.com/lastcall/lastcall/internal/testing/contract"
	"github.com/lastcall/lastcall/runtime/grpcserver"
	"github.com/lastcall/lastcall/runtime/runtimetest"
)

var contractMethods = [4]string{
	contract.Item:   pb.TestService_EmptyCall_FullMethodName,
	contract.Pay:    pb.TestService_UnaryCall_FullMethodName,
	contract.Report: pb.TestService_StreamingOutputCall_FullMethodName,
	contract.Events: pb.TestService_FullDuplexCall_FullMethodName,
}

type worker struct {
	pb.UnimplementedTestServiceServer
	work contract.Work
}

func (w worker) EmptyCall(c context.Context, _ *pb.Empty) (*pb.Empty, error) {
	return new(pb.Empty), w.work(c)
}

func (w worker) UnaryCall(c context.Context, _ *pb.SimpleRequest) (*pb.SimpleResponse, error) {
	return new(pb.SimpleResponse), w.work(c)
}

func (w worker) StreamingOutputCall(_ *pb.StreamingOutputCallRequest, s pb.TestService_StreamingOutputCallServer) error {
	return w.work(s.Context())
}

func (w worker) FullDuplexCall(s pb.TestService_FullDuplexCallServer) error {
	return w.work(s.Context())
}

func TestTheContract(t *testing.T) {
	contract.Subject{Names: contractMethods, Start: startForContract}.Run(t, contract.H2C, contract.HTTP2OverTLS)
}

func startForContract(t *testing.T, tr contract.Transport, work contract.Work, opts ...fx.Option) (*runtimetest.Service, func(contract.Route) int) {
	socket, server, client := bufconn.Listen(1<<16), insecure.NewCredentials(), insecure.NewCredentials()
	if tr.TLS {
		server, client = credentials.NewTLS(contract.ServerTLS()), credentials.NewTLS(contract.ClientTLS())
	}
	svc := runtimetest.Start(t, grpcserver.Module, fx.Options(opts...),
		fx.Invoke(func(s *grpc.Server) { pb.RegisterTestServiceServer(s, worker{work: work}) }),
		fx.Supply(grpcserver.Config{Listener: socket, Options: []grpc.ServerOption{grpc.Creds(server)}, Deadline: 5 * time.Second, Deadlines: map[string]time.Duration{
			contractMethods[contract.Pay]: 2 * time.Second, contractMethods[contract.Report]: 15 * time.Second, contractMethods[contract.Events]: ctx.Stream,
		}}))
	conn, err := grpc.NewClient("passthrough:example.com", grpc.WithTransportCredentials(client),
		grpc.WithContextDialer(func(c context.Context, _ string) (net.Conn, error) { return socket.DialContext(c) }))
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = conn.Close() })

	return svc, func(route contract.Route) int { // on the wire a unary call is a stream too, and every message can be empty
		s, err := conn.NewStream(t.Context(), &grpc.StreamDesc{ServerStreams: true}, contractMethods[route])
		if err == nil {
			err = s.SendMsg(new(pb.Empty))
		}
		for err == nil {
			err = s.RecvMsg(new(pb.Empty))
		}
		if errors.Is(err, io.EOF) {
			return http.StatusOK
		}
		return map[codes.Code]int{codes.DeadlineExceeded: 504, codes.Unavailable: 503, codes.Internal: 500}[status.Code(err)]
	}
}
