package work

import (
	"context"
	"runtime/pprof"
	"strconv"
	"sync/atomic"
)

// A goroutine inherits the profiler labels of the one that starts it. So a label on
// the goroutine of a run marks all that descends from it, at no cost to the go
// statement. The run's context has the label too, since pprof.Do keeps only those.
const labelKey = "lastcall"

// label is a value of labelKey, and a context that has nothing else.
type label struct {
	value string
	only  context.Context
}

var (
	// exempt marks the runs, of any engine, whose goroutines are not judged.
	exempt = newLabel("exempt")
	// engines numbers the labels, so that no service judges another's goroutines.
	engines atomic.Int64
)

func newLabel(value string) *label {
	return &label{value, pprof.WithLabels(context.Background(), pprof.Labels(labelKey, value))}
}

func judgedLabel(engine int64) *label { return newLabel("work-" + strconv.FormatInt(engine, 10)) }

// on returns c with the label, and with its other labels.
func (l *label) on(c context.Context) context.Context {
	if c == context.Background() {
		return l.only
	}
	if value, _ := pprof.Label(c, labelKey); value == l.value {
		return c
	}
	return pprof.WithLabels(c, pprof.Labels(labelKey, l.value))
}

// Labelled returns c with the label of the work whose goroutines are judged. It
// allocates nothing if c has the label.
//
// Execute labels every run but a request, where that would undo the labels of
// middleware. So a server derives its requests' contexts from this one, and calls
// pprof.SetGoroutineLabels with it ahead of all middleware; or it uses [Run.Do].
func (e *Engine) Labelled(c context.Context) context.Context { return e.judged.on(c) }

func (e *Engine) labelOf(k Kind) *label {
	if rules[k].judged {
		return e.judged
	}
	return exempt
}

// label labels this goroutine, unless its server has, and returns the context to match.
func (r *Run) label() context.Context {
	if r.kind == Request || r.kind == Stream {
		return r.c
	}
	c := r.engine.labelOf(r.kind).on(r.c)
	pprof.SetGoroutineLabels(c)
	return c
}

// Do is Execute for a request whose server knows nothing of labels. It labels this
// goroutine while fn runs, and returns the error of the Result.
func (r *Run) Do(fn func(context.Context) error) (err error) {
	defer pprof.SetGoroutineLabels(r.c)
	labelled := r.engine.Labelled(r.c)
	pprof.SetGoroutineLabels(labelled)
	r.Execute(&Plan{}, func(context.Context) error { return fn(labelled) }, func(result Result) { err = result.Err })
	return err
}

// PassLabelled is Pass such that the functions of context.AfterFunc are judged, which
// take their labels from whoever cancels. It leaves this goroutine without labels.
func (e *Engine) PassLabelled(p Point) {
	pprof.SetGoroutineLabels(e.judged.only)
	defer pprof.SetGoroutineLabels(context.Background())
	e.Pass(p)
}

// GoExempt calls fn on a new goroutine. Neither that nor any that it starts is a stray.
func GoExempt(fn func()) {
	go func() {
		pprof.SetGoroutineLabels(exempt.only)
		fn()
	}()
}
