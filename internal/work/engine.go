package work

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"github.com/lastcall/lastcall/ctx"
)

// Engine is a service's gate and its list of running work. One lock covers both,
// so a run is either refused or seen by the stage that waits for it.
type Engine struct {
	// Started is closed, by the engine's owner, when background work may begin.
	Started chan struct{}
	// Notice ends with ctx.ErrShutdown at Noticed.
	Notice context.Context
	// ListenersIdle is closed when nothing is Serving after ListenersClosed, and
	// Idle when nothing at all runs after WorkersCancelled.
	ListenersIdle, Idle chan struct{}
	// OneOff is the task of LASTCALL_RUN, or "". Set it before any work is admitted.
	// It turns off all but that task and the pools:
	//
	//	what                               where
	//	workers, consumers, ready checks   Engine.Go; once started, worker.Runner refuses them
	//	other tasks, and all schedules     periodic's startOneOff
	//	the running of actions             release/action's runner
	//	listeners                          shutdown/listener.go, runtime's listen, runtime/admin
	//	a start without a known role       release's awaitRole
	//	being a replica of the release     store.Replica.OneOff
	OneOff string

	endNotice context.CancelCauseFunc
	created   time.Time
	number    int64 // among the engines of the process
	judged    *label
	survey    atomic.Pointer[survey]
	observers atomic.Pointer[[len(rules)][]ctx.Observer]
	listing   sync.Mutex // one call of Running at a time

	_            [64]byte // every run reads the fields above and writes those below, so they share no cache line
	mu           sync.Mutex
	passed       Point
	ring         Run  // the head of a circular list, oldest first
	cursor       *Run // where Running goes on
	serving      int
	finished     [runs + 1]int // since the notice
	cancelled    int
	workersSince time.Time // when WorkersCancelled was passed
}

// NewEngine returns an engine whose gate is open.
func NewEngine() *Engine {
	e := &Engine{Started: make(chan struct{}), ListenersIdle: make(chan struct{}), Idle: make(chan struct{}), created: time.Now()}
	e.number = engines.Add(1)
	e.judged = judgedLabel(e.number)
	e.Notice, e.endNotice = context.WithCancelCause(context.Background())
	e.ring.prev, e.ring.next = &e.ring, &e.ring
	e.observers.Store(new([len(rules)][]ctx.Observer))
	return e
}

// Stopping reports whether the shutdown has begun.
func (e *Engine) Stopping() bool { return e.Notice.Err() != nil }

// AwaitStart waits for Started or the notice, and reports whether the service started.
func (e *Engine) AwaitStart() bool {
	if !Closed(e.Started) {
		select {
		case <-e.Started:
		case <-e.Notice.Done():
		}
	}
	return Closed(e.Started)
}

// Admit is the gate. It returns ctx.ErrShutdown if the shutdown is too far on
// for this kind of work. Otherwise the run is awaited until Done is called.
func (e *Engine) Admit(parent context.Context, w Work) (*Run, error) {
	r := recycled.Get().(*Run)
	*r = Run{engine: e, name: w.Name, kind: w.Kind, c: parent, since: time.Since(e.created)}
	if w.Kind != Request {
		if parent == context.Background() { // spares Execute an allocation
			parent = e.labelOf(w.Kind).only
		}
		r.c, r.cancel = context.WithCancelCause(parent)
	}
	rule := &rules[w.Kind]

	e.mu.Lock()
	defer e.mu.Unlock()
	if e.passed.has(rule.refused) {
		r.Cancel(ctx.ErrShutdown)
		return nil, ctx.ErrShutdown
	}
	r.prev, r.next = e.ring.prev, &e.ring
	r.prev.next, r.next.prev = r, r
	if rule.serving {
		e.serving++
	}
	if e.passed.has(rule.cancelled) {
		r.interrupt()
	}
	return r, nil
}

// Go admits w, and calls f on a new goroutine once the service has started. The run
// is done when f returns. f is never called if the start fails, or if OneOff is set.
func (e *Engine) Go(parent context.Context, w Work, f func(*Run)) error {
	run, err := e.Admit(parent, w)
	if err != nil {
		return err
	}
	go func() {
		defer run.Done()
		if e.AwaitStart() && e.OneOff == "" {
			f(run)
		}
	}()
	return nil
}

// Pass applies the rules of a point to the gate and to all that runs.
func (e *Engine) Pass(p Point) {
	e.mu.Lock()
	defer e.mu.Unlock()
	e.pass(p)
}

// Overdue calls each, under the lock and oldest first, for the runs of a matching
// kind that are not yet reported, and marks them so. It drops the jobs among them
// that have not begun. It then passes p, before any run can start or end.
func (e *Engine) Overdue(p Point, match func(Kind) bool, each func(r *Run, dropped bool)) {
	e.mu.Lock()
	defer e.mu.Unlock()
	for r := e.ring.next; r != &e.ring; r = r.next {
		if !r.reported && match(r.kind) {
			r.reported = true
			each(r, r.kind == Job && r.state.CompareAndSwap(waiting, dropped))
		}
	}
	e.pass(p)
}

// Finished counts what has ended since the notice without being reported: requests,
// other runs, and how many of both had been cancelled.
func (e *Engine) Finished() (served, ran, cancelled int) {
	e.mu.Lock()
	defer e.mu.Unlock()
	return e.finished[requests], e.finished[runs], e.cancelled
}

func (e *Engine) pass(p Point) {
	if e.passed |= p; p.has(Noticed) {
		e.endNotice(ctx.ErrShutdown)
	}
	if p.has(WorkersCancelled) {
		e.workersSince = time.Now()
		e.survey.Load().end()
	}
	for r := e.ring.next; r != &e.ring; r = r.next {
		if p.has(rules[r.kind].cancelled) {
			r.interrupt()
		}
	}
	e.signalIdle()
}

func (e *Engine) remove(r *Run) {
	if e.cursor == r {
		e.cursor = r.prev
	}
	r.prev.next, r.next.prev = r.next, r.prev
	r.prev, r.next = nil, nil
	rule := &rules[r.kind]
	if rule.serving {
		e.serving--
	}
	if !e.passed.has(Noticed) {
		return
	}
	if r.state.Load() == begun && !r.reported {
		e.finished[rule.counted]++
		if r.interrupted && rule.counted != uncounted {
			e.cancelled++
		}
	}
	e.signalIdle()
}

func (e *Engine) signalIdle() {
	if e.serving == 0 && e.passed.has(ListenersClosed) && !e.passed.has(listenersDone) {
		e.passed |= listenersDone
		close(e.ListenersIdle)
	}
	if e.ring.next == &e.ring && e.passed.has(WorkersCancelled) && !Closed(e.Idle) {
		e.passed |= BudgetSpent // or a message could start after the stage has ended
		close(e.Idle)
	}
}
