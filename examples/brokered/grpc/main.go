// Command grpc serves gRPC beside HTTP, and stops both in the listeners stage:
// calls in progress finish, and streams are told to reconnect.
//
//	cd examples/brokered
//	go run ./grpc
//	grpcurl -plaintext localhost:9090 grpc.testing.TestService/UnaryCall   # and press Ctrl-C
//
// With -bare it leaves out its interceptors. An idle stream then holds up
// GracefulStop until the budget ends, and the shutdown names it and exits 1.
package main

import (
	"context"
	"errors"
	"flag"
	"io"
	"time"

	"go.uber.org/fx"
	"go.uber.org/zap"
	"google.golang.org/grpc"
	pb "google.golang.org/grpc/interop/grpc_testing" // stands in for your generated code
	"google.golang.org/grpc/reflection"

	"github.com/lastcall/lastcall/runtime"
)

var (
	addr = flag.String("addr", "127.0.0.1:9090", "the address for gRPC")
	bare = flag.Bool("bare", false, "leave out the interceptors")
)

func main() {
	flag.Parse()
	runtime.Main(
		fx.Provide(NewServer),
		fx.Invoke(func(s *grpc.Server, log *zap.Logger) {
			pb.RegisterTestServiceServer(s, &Echo{log: log})
			reflection.Register(s)
		}),
	)
}

// Echo answers with what it was sent.
type Echo struct {
	pb.UnimplementedTestServiceServer
	log *zap.Logger
}

// UnaryCall takes three seconds.
func (e *Echo) UnaryCall(c context.Context, req *pb.SimpleRequest) (*pb.SimpleResponse, error) {
	e.log.Info("slow call")
	select {
	case <-time.After(3 * time.Second):
		return &pb.SimpleResponse{Payload: req.GetPayload()}, nil
	case <-c.Done():
		return nil, c.Err()
	}
}

// FullDuplexCall lasts as long as its client likes.
func (e *Echo) FullDuplexCall(stream pb.TestService_FullDuplexCallServer) error {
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
