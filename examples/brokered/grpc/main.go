// Command grpc serves gRPC beside HTTP, and stops both in the listeners stage:
// calls in progress finish, and streams are told to reconnect.
//
//	cd examples/brokered
//	go run ./grpc
//	grpcurl -plaintext localhost:9090 grpc.testing.TestService/UnaryCall   # and press Ctrl-C
package main

import (
	"context"
	"errors"
	"flag"
	"io"
	"time"

	"go.uber.org/fx"
	"google.golang.org/grpc"
	pb "google.golang.org/grpc/interop/grpc_testing" // stands in for your generated code
	"google.golang.org/grpc/reflection"

	"github.com/lastcall/lastcall/ctx"
	"github.com/lastcall/lastcall/runtime"
	"github.com/lastcall/lastcall/runtime/grpcserver"
)

func main() {
	addr := flag.String("addr", "127.0.0.1:9090", "the address for gRPC")
	flag.Parse()
	runtime.Main(
		grpcserver.Module,
		fx.Supply(grpcserver.Config{
			Addr:      *addr,
			Deadline:  5 * time.Second,
			Deadlines: map[string]time.Duration{pb.TestService_FullDuplexCall_FullMethodName: ctx.Stream},
		}),
		fx.Invoke(func(s *grpc.Server) {
			pb.RegisterTestServiceServer(s, &Echo{})
			reflection.Register(s)
		}),
	)
}

// Echo answers with what it was sent.
type Echo struct {
	pb.UnimplementedTestServiceServer
}

// UnaryCall takes three seconds.
func (*Echo) UnaryCall(c context.Context, req *pb.SimpleRequest) (*pb.SimpleResponse, error) {
	ctx.Logger(c).Info("slow call")
	select {
	case <-time.After(3 * time.Second):
		return &pb.SimpleResponse{Payload: req.GetPayload()}, nil
	case <-c.Done():
		return nil, c.Err()
	}
}

// FullDuplexCall lasts as long as its client likes.
func (*Echo) FullDuplexCall(stream pb.TestService_FullDuplexCallServer) error {
	for {
		req, err := stream.Recv()
		if errors.Is(err, io.EOF) {
			return nil
		}
		if err == nil {
			err = stream.Send(&pb.StreamingOutputCallResponse{Payload: req.GetPayload()})
		}
		if err != nil {
			return err
		}
	}
}
