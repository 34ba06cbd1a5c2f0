package shutdown

import (
	"context"

	"go.uber.org/zap"

	"github.com/lastcall/lastcall/internal/work"
)

// Kind says how a shutdown treats a call to a server.
type Kind uint8

// The kinds. Both are admitted until the listeners have stopped, and awaited.
const (
	Request = Kind(work.Request) // its server cancels it, when the budget ends
	Stream  = Kind(work.Stream)  // it is cancelled when the listeners close
)

// Work names a method or route of a server.
type Work struct{ work work.Work }

// NewWork returns work that the report calls, for example, "request /shop.Items/Get".
func NewWork(kind Kind, name string) *Work {
	return &Work{work.Work{Kind: work.Kind(kind), Name: name}}
}

// Admit takes a call through the gate, so that the shutdown awaits it until Done,
// and the report counts or names it. It returns ctx.ErrShutdown if it is too late.
func (sd *Coordinator) Admit(parent context.Context, w *Work) (*Run, error) {
	run, err := sd.engine.Admit(parent, w.work)
	return (*Run)(run), err
}

// Run is one admitted call.
type Run work.Run

// Context returns the run's context, which the shutdown cancels as its Kind says.
func (r *Run) Context() context.Context { return (*work.Run)(r).Context() }

// Do calls fn on this goroutine with the run's context, and turns a panic into a *Panic.
func (r *Run) Do(fn func(context.Context) error) error { return (*work.Run)(r).Do(fn) }

// Done ends the run and releases its context. A second call does nothing.
func (r *Run) Done() { (*work.Run)(r).Done() }

// Panic is an error that holds a recovered panic: its value as Err, and its Stack.
type Panic = work.Panic

// ErrorFields are the log fields for err, bounded, and with the stack if it is a panic.
func ErrorFields(err error) []zap.Field { return work.ErrorFields(err) }
