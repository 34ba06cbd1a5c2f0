//go:build unix

package main

import (
	"context"
	"strings"
	"testing"

	"go.uber.org/fx"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	pb "google.golang.org/grpc/interop/grpc_testing"
	"google.golang.org/grpc/status"

	"github.com/lastcall/lastcall/runtime/runtimetest"
)

// faulty has a call that panics, and a stream that nothing can end.
type faulty struct {
	pb.UnimplementedTestServiceServer
	t *testing.T
}

func (faulty) EmptyCall(context.Context, *pb.Empty) (*pb.Empty, error) { panic("boom") }

func (f faulty) FullDuplexCall(stream pb.TestService_FullDuplexCallServer) error {
	err := stream.Send(&pb.StreamingOutputCallResponse{})
	<-f.t.Context().Done()
	return err
}

func TestFaultyHandlers(t *testing.T) {
	*addr = "127.0.0.1:0"
	for want, withoutInterceptors := range map[string]bool{"stream /grpc.testing.TestService/FullDuplexCall": false, "listener grpc": true} {
		*bare = withoutInterceptors
		s := runtimetest.Env{"LASTCALL_DRAIN": "0s", "LASTCALL_BUDGET": "300ms", "LASTCALL_CLOSE_GRACE": "2s"}.Start(t,
			fx.Provide(NewServer), fx.Invoke(func(s *grpc.Server) { pb.RegisterTestServiceServer(s, faulty{t: t}) }))
		client := dial(t, listening(s))
		if !*bare {
			if _, err := client.EmptyCall(t.Context(), &pb.Empty{}); status.Code(err) != codes.Internal {
				t.Errorf("a call that panicked got %v", err)
			}
		}
		idleStream(t, client)
		if r := s.Stop(); r.ExitCode != 1 || !strings.Contains(r.String(), want+": still running") {
			t.Errorf("want exit 1 that names %s, got %v", want, r)
		}
	}
}

func listening(s *runtimetest.Service) (addr string) {
	for _, e := range s.Log("listening") {
		if e.Fields["listener"] == "grpc" {
			addr = e.Fields["addr"]
		}
	}
	return addr
}
