package grpcserver

import (
	"context"
	"errors"
	"runtime/pprof"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"

	"github.com/lastcall/lastcall/ctx"
	"github.com/lastcall/lastcall/internal/scope"
	"github.com/lastcall/lastcall/internal/wiring"
	"github.com/lastcall/lastcall/internal/work"
)

var (
	errUnavailable = status.Error(codes.Unavailable, ctx.ErrShutdown.Error())
	errInternal    = status.Error(codes.Internal, "internal error")
)

// call is one admitted call, unary or streaming.
type call struct {
	server  *server
	method  method
	request *scope.Request
	run     *work.Run
	began   time.Time

	c      context.Context // the handler's
	cancel context.CancelCauseFunc
}

func (s *server) unary(c context.Context, req any, info *grpc.UnaryServerInfo, handle grpc.UnaryHandler) (res any, err error) {
	cl, err := s.admit(c, info.FullMethod)
	if err != nil {
		return nil, err
	}
	cl.execute(func() (err error) {
		res, err = handle(cl.c, req)
		return err
	}, func(answer error) { err = answer })
	return res, err
}

// admit takes a call through the gate. The caller must then execute it.
func (s *server) admit(parent context.Context, name string) (*call, error) {
	parent = wiring.Of(s.sd).Engine.Labelled(parent)
	pprof.SetGoroutineLabels(parent) // which the workers of grpc.NumStreamWorkers lack
	cl := &call{server: s, method: s.method(name), began: time.Now()}
	cl.request = scope.NewRequest(parent, s.log, cl.method.work.Name, metadata.ValueFromIncomingContext(parent, "x-request-id"))
	var err error
	if cl.run, err = wiring.Of(s.sd).Engine.Admit(cl.request, cl.method.work); err != nil {
		return nil, errUnavailable
	}

	c, cancel := context.WithCancelCause(cl.run.Context())
	cl.c, cl.cancel = c, cancel
	if cl.method.deadline != ctx.Stream {
		var release context.CancelFunc
		cl.c, release = context.WithDeadline(c, cl.began.Add(cl.method.deadline))
		cl.cancel = func(cause error) { cancel(cause); release() }
	}
	if !s.calls.add(cl) {
		cl.end()
		return nil, errUnavailable
	}
	return cl, nil
}

func (cl *call) end() {
	cl.cancel(nil)
	cl.server.calls.remove(cl)
	cl.run.Recycle()
}

// execute calls handle, gives answer the status for the client, and ends the call.
func (cl *call) execute(handle func() error, answer func(error)) {
	s := cl.server
	defer cl.end()
	cl.method.counts.InFlight.Add(1)
	defer cl.method.counts.InFlight.Add(-1)

	var err error
	cl.run.Execute(&work.Plan{}, func(context.Context) error {
		err = cl.statusOf(work.Readable(handle()))
		return nil
	}, func(r work.Result) {
		if r.Err != nil {
			s.sd.Log().With(cl.request.Fields()...).Error("handler panicked", work.ErrorFields(r.Err)...)
			err = errInternal
		}
		if cl.expired() {
			cl.method.counts.Expired.Add(1)
		}
		if err == nil || cl.c.Err() == nil {
			s.answered.reset()
		}
		answer(err)
	})
}

// statusOf lets a handler's answer stand, even a late one. An error that says no
// more than that the call was interrupted gives way to the reason for that.
func (cl *call) statusOf(err error) error {
	switch status.Code(err) {
	case codes.Unknown, codes.Canceled, codes.DeadlineExceeded:
		if reason := cl.interrupted(); reason != nil {
			return reason
		}
	}
	return err
}

// interrupted returns the status for why the call's context has ended, or nil.
func (cl *call) interrupted() error {
	switch {
	case errors.Is(context.Cause(cl.c), ctx.ErrShutdown):
		return errUnavailable
	case cl.expired():
		return status.FromContextError(context.DeadlineExceeded).Err()
	}
	return status.FromContextError(cl.c.Err()).Err()
}

// expired goes by the clock, since what was given the deadline can fail before the context does.
func (cl *call) expired() bool {
	return cl.method.deadline != ctx.Stream && time.Since(cl.began) >= cl.method.deadline
}
