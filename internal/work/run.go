package work

import (
	"context"
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"time"

	"github.com/lastcall/lastcall/ctx"
)

// Run is one admitted piece of work.
//
//	state     becomes
//	waiting   begun, at Execute; dropped, if it is a job when the budget ends
//	begun     stays so; Done takes it off the engine's list in any state
//	dropped   stays so, and Execute does nothing
type Run struct {
	engine *Engine
	name   string // apart from kind, since a Work would make a Run larger
	c      context.Context
	cancel context.CancelCauseFunc
	since  time.Duration
	state  atomic.Uint32
	kind   Kind

	// Guarded by the engine's lock.
	interrupted bool // the shutdown has cancelled it
	reported    bool // the report has it as unfinished
	prev, next  *Run
}

const (
	waiting = iota
	begun
	dropped
)

// Work returns what the run was admitted as.
func (r *Run) Work() Work { return Work{r.kind, r.name} }

// Details returns details for the run, with a new ID.
func (r *Run) Details(slot time.Time) ctx.Run {
	return ctx.Run{Kind: r.kind.String(), Name: r.name, ID: ctx.ID(rand.Uint64()), Slot: slot, Attempt: 1}
}

// Context returns the run's context, which the shutdown cancels as its Kind says.
func (r *Run) Context() context.Context { return r.c }

// Cancel cancels the context of any run but a Request. It is safe until Recycle.
func (r *Run) Cancel(cause error) {
	if r.cancel != nil {
		r.cancel(cause)
	}
}

// MarkReported notes that the report has the run, and is true the first time.
func (r *Run) MarkReported() (first bool) {
	r.engine.mu.Lock()
	defer r.engine.mu.Unlock()
	first, r.reported = !r.reported, true
	return first
}

// Done ends the run and releases its context. A second call does nothing.
func (r *Run) Done() {
	r.Cancel(nil)
	r.engine.mu.Lock()
	defer r.engine.mu.Unlock()
	if r.next != nil {
		r.engine.remove(r)
	}
}

// Recycle is Done for a caller that will not touch r again, and lets its memory
// serve another run. The context stays valid.
func (r *Run) Recycle() {
	r.Done()
	r.engine, r.c, r.cancel = nil, nil, nil
	recycled.Put(r)
}

var recycled = sync.Pool{New: func() any { return new(Run) }}

func (r *Run) interrupt() {
	r.interrupted = true
	r.Cancel(ctx.ErrShutdown)
}
