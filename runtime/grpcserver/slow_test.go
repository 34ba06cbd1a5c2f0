package grpcserver_test

import (
	"context"
	"net"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"go.uber.org/fx"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials/insecure"
	pb "google.golang.org/grpc/interop/grpc_testing"
	"google.golang.org/grpc/test/bufconn"

	"github.com/lastcall/lastcall/runtime/grpcserver"
	"github.com/lastcall/lastcall/runtime/runtimetest"
)

// slowLink sends 100 kB a second.
type slowLink struct{ net.Conn }

func (l slowLink) Write(p []byte) (int, error) {
	time.Sleep(time.Duration(len(p)) * time.Second / 100_000)
	return l.Conn.Write(p)
}

func TestASlowClientIsNotAStalledOne(t *testing.T) {
	large := &pb.SimpleRequest{Payload: payload(1_200_000)}
	for name, tc := range map[string]struct {
		method string
		send   func(grpc.ClientStream)
	}{
		"one large request":         {unary, func(s grpc.ClientStream) { _ = s.SendMsg(large) }},
		"one large message":         {upload, func(s grpc.ClientStream) { _ = s.SendMsg(large) }},
		"a pause in a conversation": {chat, func(grpc.ClientStream) { time.Sleep(12 * time.Second) }},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				t.Cleanup(func() { time.Sleep(time.Minute) }) // for the link's last write
				socket := bufconn.Listen(1 << 16)
				s := &service{t: t, addr: "memory", creds: insecure.NewCredentials(), Service: runtimetest.Start(t, grpcserver.Module, register(handlers{}),
					fx.Supply(grpcserver.Config{Listener: socket, Deadline: 15 * time.Second}))}
				conn := s.dial(grpc.WithContextDialer(func(c context.Context, _ string) (net.Conn, error) {
					conn, err := socket.DialContext(c)
					return slowLink{conn}, err
				}))
				stream := s.open(conn, tc.method)
				s.Signal(syscall.SIGTERM)
				tc.send(stream)
				_ = stream.CloseSend()
				wantEnd(t, stream, codes.OK)
			})
		})
	}
}
