package main

import (
	"context"
	"errors"

	"go.uber.org/zap"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/lastcall/lastcall/ctx"
	"github.com/lastcall/lastcall/shutdown"
)

// NewServer returns a server that opens after the hooks and stops with the listeners.
func NewServer(sd *shutdown.Coordinator) (*grpc.Server, error) {
	var opts []grpc.ServerOption
	if t := (tracked{sd}); !*bare {
		opts = append(opts, grpc.UnaryInterceptor(t.unary), grpc.StreamInterceptor(t.stream))
	}
	s := grpc.NewServer(opts...)
	return s, sd.AddListener("grpc", shutdown.Listener{
		Addr:  *addr,
		Serve: s.Serve,
		Stop:  func(context.Context) error { s.GracefulStop(); return nil },
		Close: s.Stop,
	})
}

var errReconnect = status.Error(codes.Unavailable, "the server is shutting down")

// tracked takes calls through the gate, so that the report counts and names them.
type tracked struct{ sd *shutdown.Coordinator }

func (t tracked) unary(c context.Context, req any, info *grpc.UnaryServerInfo, handle grpc.UnaryHandler) (res any, err error) {
	run, err := t.sd.Admit(c, shutdown.NewWork(shutdown.Request, info.FullMethod))
	if err != nil {
		return nil, errReconnect
	}
	err = t.do(run, info.FullMethod, func(c context.Context) error {
		res, err = handle(c, req)
		return err
	})
	return res, err
}

// stream ends a stream when the listeners close. Only returning from here
// interrupts a Recv, so the handler has its own goroutine, which the tracker awaits.
func (t tracked) stream(srv any, stream grpc.ServerStream, info *grpc.StreamServerInfo, handle grpc.StreamHandler) error {
	run, err := t.sd.Admit(stream.Context(), shutdown.NewWork(shutdown.Stream, info.FullMethod))
	if err != nil {
		return errReconnect
	}
	result := make(chan error, 1)
	go func() {
		result <- t.do(run, info.FullMethod, func(context.Context) error { return handle(srv, stream) })
	}()
	<-run.Context().Done() // also when the handler has returned
	if errors.Is(context.Cause(run.Context()), ctx.ErrShutdown) {
		return errReconnect
	}
	return <-result
}

func (t tracked) do(run *shutdown.Run, method string, handle func(context.Context) error) error {
	defer run.Done()
	err := run.Do(handle)
	if _, panicked := errors.AsType[*shutdown.Panic](err); panicked {
		t.sd.Log().Error("handler panicked", append(shutdown.ErrorFields(err), zap.String("method", method))...)
		return status.Error(codes.Internal, "internal error")
	}
	return err
}
