//go:build unix

package main

import (
	"errors"
	"io"
	"os/exec"
	"syscall"
	"testing"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials/insecure"
	pb "google.golang.org/grpc/interop/grpc_testing"
	"google.golang.org/grpc/status"

	"github.com/lastcall/lastcall/runtime/runtimetest"
)

var tea = &pb.Payload{Body: []byte("tea")}

func start(t *testing.T) (*runtimetest.Process, pb.TestServiceClient) {
	cmd := exec.Command(runtimetest.Build(t, "."), "-addr", "127.0.0.1:0")
	cmd.Env = []string{"LASTCALL_DRAIN=0s"}
	p := runtimetest.Exec(t, cmd).Ready()
	return p, dial(t, p.Addr("grpc"))
}

func dial(t *testing.T, addr string) pb.TestServiceClient {
	conn, err := grpc.NewClient(addr, grpc.WithTransportCredentials(insecure.NewCredentials()))
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = conn.Close() })
	return pb.NewTestServiceClient(conn)
}

// idleStream returns a stream that has had one exchange.
func idleStream(t *testing.T, client pb.TestServiceClient) pb.TestService_FullDuplexCallClient {
	stream, err := client.FullDuplexCall(t.Context())
	if err == nil {
		err = stream.Send(&pb.StreamingOutputCallRequest{Payload: tea})
	}
	if err == nil {
		_, err = stream.Recv()
	}
	if err != nil {
		t.Fatal(err)
	}
	return stream
}

func TestCallFinishesAndIdleStreamIsToldToReconnect(t *testing.T) {
	p, client := start(t)
	ended, idle := idleStream(t, client), idleStream(t, client)
	_ = ended.CloseSend()
	if _, err := ended.Recv(); !errors.Is(err, io.EOF) {
		t.Errorf("a stream that its client closed got %v", err)
	}
	answered := make(chan struct{})
	go func() {
		defer close(answered)
		if res, err := client.UnaryCall(t.Context(), &pb.SimpleRequest{Payload: tea}); string(res.GetPayload().GetBody()) != "tea" {
			t.Errorf("the call got %v, %v", res, err)
		}
	}()
	p.Await("slow call")
	p.Signal(syscall.SIGTERM)

	if _, err := idle.Recv(); status.Code(err) != codes.Unavailable {
		t.Errorf("the idle stream got %v", err)
	}
	<-answered
	if exit := p.Wait(); exit.Code != 0 || exit.Requests != 2 || exit.Cancelled != 1 {
		t.Errorf("want a clean exit after one call and one cancelled stream, got %+v", exit)
	}
}
