package runtime

import (
	"cmp"
	"context"
	"sync/atomic"

	"go.uber.org/fx/fxevent"
	"go.uber.org/zap/zapcore"

	"github.com/lastcall/lastcall/internal/work"
	"github.com/lastcall/lastcall/shutdown"
)

// events follows fx as it builds the app, ahead of whichever logger fx was given.
type events struct {
	c          context.Context
	next       fxevent.Logger
	current    atomic.Pointer[string] // the constructor or invoked function that is running
	invoked    string
	failed     string
	unreadable error // in place of an error that fx must not read
	ignored    ignored
}

func (e *events) LogEvent(event fxevent.Event) {
	switch event := event.(type) {
	case *fxevent.Invoking:
		e.invoked = event.FunctionName
		e.entering(e.invoked)
	case *fxevent.BeforeRun:
		e.entering(event.Name)
	case *fxevent.Run:
		if event.Err != nil && e.failed == "" {
			e.failed = event.Name
		}
		e.check(event.Err)
		invoked := e.invoked
		e.current.Store(&invoked)
	case *fxevent.Invoked:
		e.current.Store(nil)
		e.check(event.Err)
	}
	e.ignored.note(event)
	e.next.LogEvent(event)
}

// check unwinds fx.New before that reads an error which would hang it or make it panic.
func (e *events) check(err error) {
	if e.unreadable = cmp.Or(e.unreadable, work.Unreadable(err)); e.unreadable != nil {
		panic(e.unreadable)
	}
}

func (e *events) entering(function string) {
	if e.c.Err() != nil {
		panic(startCancelled{}) // fx.New takes no context, and this is the only way out of it
	}
	e.current.Store(&function)
}

// startCancelled unwinds fx.New once the start is cancelled.
type startCancelled struct{}

func (startCancelled) Error() string { return "the start was cancelled" }

// debugLog logs fx's events at debug level, errors too, since the failure of the
// start is logged once, in full.
type debugLog struct {
	sd    *shutdown.Coordinator
	early []fxevent.Event // until the author's logger is known
	log   *fxevent.ZapLogger
}

func (d *debugLog) LogEvent(event fxevent.Event) {
	if d.log == nil {
		d.early = append(d.early, event)
	} else {
		d.log.LogEvent(event)
	}
}

func (d *debugLog) flush() {
	d.log = &fxevent.ZapLogger{Logger: d.sd.Log()}
	d.log.UseLogLevel(zapcore.DebugLevel)
	d.log.UseErrorLevel(zapcore.DebugLevel)
	for _, event := range d.early {
		d.log.LogEvent(event)
	}
	d.early = nil
}
