package grpcserver

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"google.golang.org/grpc"

	"github.com/lastcall/lastcall/ctx"
	"github.com/lastcall/lastcall/internal/work"
)

// lastMessages is how long a stream stays open once its context has ended.
const lastMessages = 100 * time.Millisecond

// streaming gives the handler a goroutine of its own, which the engine awaits,
// since only a return from here interrupts a Recv or a Send.
func (s *server) streaming(service any, ss grpc.ServerStream, info *grpc.StreamServerInfo, handle grpc.StreamHandler) error {
	cl, err := s.admit(ss.Context(), info.FullMethod)
	if err != nil {
		return err
	}
	st, answer := &stream{ServerStream: ss, c: cl.c}, make(chan error, 1)
	go cl.execute(func() error {
		err := handle(service, st)
		if err == nil && info.IsServerStream {
			return cl.interrupted() // so that a part cannot pass for the whole
		}
		return err
	}, func(err error) { answer <- err })

	if !s.awaitEnd(st, info.IsClientStream && info.IsServerStream) {
		s.sd.Log().Warn("cancelled a call whose client has stalled", cl.request.Fields()...)
		cl.cancel(ctx.ErrShutdown)
	}
	select {
	case err := <-answer:
		return err
	case <-time.After(lastMessages):
	}
	// If the client has left, Recv and Send fail already, and the handler
	// must still count towards grpc.MaxConcurrentStreams.
	if len(answer) > 0 || ss.Context().Err() != nil {
		return <-answer
	}
	return cl.interrupted()
}

// awaitEnd waits for the stream's context, which ends at the latest when its
// handler has returned. It is false if the client stalls during a shutdown. In a
// conversation, a client that sends nothing may be waiting for an answer, so it has
// until the budget is about to end.
func (s *server) awaitEnd(st *stream, conversation bool) bool {
	select {
	case <-st.c.Done():
		return true
	case <-s.stopping.Done():
	}
	link := sync.OnceValue(func() *conn { return s.conns.of(st.c) })
	for wait := s.stallAfter; work.Sleep(st.c, wait, nil); wait = s.stallAfter / 50 {
		waiting := st.sending.Load() > 0 || st.receiving.Load() > 0 && (!conversation || time.Now().After(s.cutoff))
		if waiting && st.moved.elapsed() >= s.stallAfter && (link() == nil || link().progressed.elapsed() >= s.stallAfter) {
			return false
		}
	}
	return true
}

// stream has the call's context, and knows when it is waiting for its client.
type stream struct {
	grpc.ServerStream
	c                  context.Context
	receiving, sending atomic.Int32 // calls of RecvMsg and SendMsg
	moved              stopwatch    // since one of them began or returned
}

func (st *stream) Context() context.Context { return st.c }
func (st *stream) RecvMsg(m any) error      { return st.wait(&st.receiving, st.ServerStream.RecvMsg, m) }
func (st *stream) SendMsg(m any) error      { return st.wait(&st.sending, st.ServerStream.SendMsg, m) }

func (st *stream) wait(calls *atomic.Int32, transfer func(any) error, m any) error {
	st.moved.reset()
	calls.Add(1)
	defer calls.Add(-1)
	defer st.moved.reset()
	return transfer(m)
}
