// Package grpcserver serves gRPC beside HTTP. A call gets what a route gets: a
// deadline, a logger, counts, and a shutdown that awaits it and that its client
// cannot hold up.
//
//	runtime.Main(
//		grpcserver.Module,
//		fx.Supply(grpcserver.Config{Addr: ":9090", Deadline: 5 * time.Second}),
//		fx.Invoke(func(s *grpc.Server) { pb.RegisterItemsServer(s, &Items{}) }),
//	)
package grpcserver

import (
	"context"
	"fmt"
	"net"
	"time"

	"go.uber.org/fx"
	"go.uber.org/zap"
	"google.golang.org/grpc"

	"github.com/lastcall/lastcall/internal/drain"
	"github.com/lastcall/lastcall/internal/routes"
	"github.com/lastcall/lastcall/internal/wiring"
	"github.com/lastcall/lastcall/runtime"
	"github.com/lastcall/lastcall/shutdown"
)

// Module provides a *grpc.Server, given a [Config]. Register services on it in an
// fx.Invoke. The runtime starts and stops it, as the listener "grpc".
var Module = fx.Module("grpcserver", fx.Provide(newServer), fx.Invoke(func(*grpc.Server) {}))

// Config describes the server. Give it with fx.Supply, or with fx.Provide if it
// depends on other values. A bad one fails the start.
type Config struct {
	// Addr is the TCP address to listen on.
	Addr string
	// Listener takes the place of Addr, as a bufconn does in a test in virtual time.
	Listener net.Listener
	// Deadline is that of every method that Deadlines lacks. It must be positive.
	Deadline time.Duration
	// Deadlines are by full name, such as "/shop.Items/Get", of a method that the
	// server has. ctx.Stream marks a stream without an end, which a shutdown
	// cancels. The streams of gRPC's health and reflection services need no entry.
	Deadlines map[string]time.Duration
	// Options go to grpc.NewServer. Give interceptors with grpc.ChainUnaryInterceptor
	// and grpc.ChainStreamInterceptor: gRPC runs those of grpc.UnaryInterceptor and
	// grpc.StreamInterceptor first, where there is no deadline, logger or recovery yet.
	Options []grpc.ServerOption
}

type server struct {
	grpc       *grpc.Server
	sd         *shutdown.Coordinator
	log        *zap.Logger // for the author's contexts
	routes     *routes.Table
	stallAfter time.Duration // how long a shutdown waits for a client

	methods  map[string]method // complete before the first call
	deadline time.Duration     // the default

	conns    connections
	calls    calls
	answered stopwatch // since a call ended with an answer for its client to read

	stopping, cutting   context.Context // they end when the listeners stage begins, and with the budget
	beginStop, beginCut context.CancelFunc
	cutoff              time.Time // shortly before the budget ends; set before stopping ends
	socket              *drain.Listener
	served              chan struct{} // closed when no connection is accepted any more
}

func newServer(config Config, sd *shutdown.Coordinator, mux *runtime.Mux, log *zap.Logger) (*grpc.Server, error) {
	if err := config.check(); err != nil {
		return nil, fmt.Errorf("grpcserver.Config: %w", err)
	}
	s := &server{
		sd: sd, log: log.WithOptions(sd.OnFatal()), routes: wiring.Of(mux),
		stallAfter: min(5*time.Second, wiring.Of(sd).Budget()/4),
		deadline:   config.Deadline, served: make(chan struct{}),
	}
	s.stopping, s.beginStop = context.WithCancel(context.Background())
	s.cutting, s.beginCut = context.WithCancel(context.Background())
	s.answered.reset()
	s.conns.progressed.reset()
	s.grpc = grpc.NewServer(append([]grpc.ServerOption{
		grpc.ChainUnaryInterceptor(s.unary),
		grpc.ChainStreamInterceptor(s.streaming),
	}, config.Options...)...)

	wiring.Of(sd).AfterStart(func() { // since even a hook can register a service
		if err := s.listMethods(config.Deadlines); err != nil {
			sd.Fail("start", fmt.Errorf("grpcserver.Config: %w", err))
		}
	})
	return s.grpc, sd.AddListener("grpc", shutdown.Listener{Addr: config.Addr, Socket: config.Listener, Serve: s.serve, Stop: s.stop, Exact: true, Close: s.close})
}
