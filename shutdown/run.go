package shutdown

import (
	"context"
	"errors"
	"runtime"
	"sync"
	"sync/atomic"
	"time"

	"github.com/lastcall/lastcall/ctx"
)

// Run is one admitted piece of work.
type Run struct {
	sd     *Coordinator
	name   string
	c      context.Context
	cancel context.CancelCauseFunc
	since  time.Duration
	state  atomic.Uint32
	kind   Kind

	// Guarded by sd.mu.
	interrupted, named bool
	prev, next         *Run
}

const (
	waiting = iota
	begun
	dropped
)

var errExited = errors.New("its goroutine exited without returning")

// Context returns the run's context, which the shutdown cancels as its Kind says.
func (r *Run) Context() context.Context { return r.c }

// Cancel cancels the run's context. It is safe at any time, even after Done.
func (r *Run) Cancel(cause error) {
	if r.cancel != nil {
		r.cancel(cause)
	}
}

// Do calls fn on this goroutine with the run's context, and turns a panic into
// a *Panic. It can be called again, to retry. If the budget ended before the
// first call, the report has the run as dropped, and Do only returns ctx.ErrShutdown.
func (r *Run) Do(fn func(context.Context) error) (err error) {
	if !r.state.CompareAndSwap(waiting, begun) && r.state.Load() == dropped {
		return ctx.ErrShutdown
	}
	defer recoverInto(&err)
	err = fn(r.c)
	runtime.KeepAlive(&r) // keeps r in its stack slot, where takeStacks reads it
	return err
}

// Done ends the run and releases its context. A second call does nothing.
func (r *Run) Done() {
	r.Cancel(nil)
	r.sd.mu.Lock()
	defer r.sd.mu.Unlock()
	if r.next != nil {
		r.sd.remove(r)
	}
}

// Release is Done for a caller that will not touch r again, and lets its memory
// serve another run. The context stays valid.
func (r *Run) Release() {
	r.Done()
	r.sd, r.c, r.cancel = nil, nil, nil
	released.Put(r)
}

var released = sync.Pool{New: func() any { return new(Run) }}

// doOrFail is Do for work whose failure is the service's. A panic always counts,
// and an error unless it is excused.
func (r *Run) doOrFail(fn func(context.Context) error, excused func(error) bool) {
	err := errExited
	defer func() {
		if _, panicked := errors.AsType[*Panic](err); panicked || err != nil && !excused(err) {
			r.sd.Fail(r.work().String(), err)
		}
	}()
	err = r.Do(fn)
}

// work is kept in two fields, which makes a Run a size class smaller.
func (r *Run) work() *Work { return &Work{r.name, r.kind} }

func (r *Run) interrupt() {
	r.interrupted = true
	r.Cancel(ctx.ErrShutdown)
}
