package shutdown

import (
	"cmp"
	"context"
	"iter"
	"maps"
	"slices"
	"time"

	"github.com/lastcall/lastcall/ctx"
)

// tracker is the gate and the list of running work. One lock covers both, so a
// run is either refused or seen by the stage that waits for it.
type tracker struct {
	passed        moment
	ring          Run // the head of a circular list, oldest first
	serving       int // runs that the listeners stage waits for
	listenersIdle chan struct{}
	idle          chan struct{} // closed once the workers stage finds the ring empty
	emptied       bool
	finished      [runs + 1]int // since the notice
	cancelled     int
}

func (t *tracker) init() {
	t.ring.prev, t.ring.next = &t.ring, &t.ring
	t.listenersIdle, t.idle = make(chan struct{}), make(chan struct{})
}

// Admit is the gate. It returns ctx.ErrShutdown if the shutdown is too far on
// for this kind of work. Otherwise the run is awaited until Done is called.
func (sd *Coordinator) Admit(parent context.Context, w *Work) (*Run, error) {
	r := released.Get().(*Run)
	*r = Run{sd: sd, name: w.name, kind: w.kind, c: parent, since: time.Since(sd.born)}
	if w.kind != Request {
		r.c, r.cancel = context.WithCancelCause(parent)
	}
	rule := w.rule()

	sd.mu.Lock()
	defer sd.mu.Unlock()
	if sd.passed.has(rule.refused) {
		r.Cancel(ctx.ErrShutdown)
		return nil, ctx.ErrShutdown
	}
	r.prev, r.next = sd.ring.prev, &sd.ring
	r.prev.next, r.next.prev = r, r
	if rule.listener {
		sd.serving++
	}
	if sd.passed.has(rule.cancelled) {
		r.interrupt()
	}
	return r, nil
}

// Go admits w and calls fn on a new goroutine, once the service has started; if
// it never does, fn is not called. A panic fails the service, and so does an
// error before fn's context is cancelled.
func (sd *Coordinator) Go(parent context.Context, w *Work, fn func(context.Context) error) error {
	run, err := sd.Admit(parent, w)
	if err != nil {
		return err
	}
	go func() {
		defer run.Done()
		if sd.AwaitStart() {
			run.doOrFail(fn, func(error) bool { return run.c.Err() != nil })
		}
	}()
	return nil
}

// Activity is the runs in flight of one piece of work.
type Activity struct {
	Component string    `json:"component"`
	Count     int       `json:"count"`
	Since     time.Time `json:"since"` // when the oldest was admitted
}

// Running lists the work in flight, oldest first.
func (sd *Coordinator) Running() []Activity { return sd.activities(func(*Run) bool { return true }) }

func (sd *Coordinator) activities(keep func(*Run) bool) []Activity {
	byWork := map[Work]Activity{}
	sd.mu.Lock()
	for r := range sd.all() {
		if !keep(r) {
			continue
		}
		a, ok := byWork[*r.work()]
		if !ok {
			a = Activity{Component: r.work().String(), Since: sd.born.Add(r.since)}
		}
		a.Count++
		byWork[*r.work()] = a
	}
	sd.mu.Unlock()
	return slices.SortedFunc(maps.Values(byWork), func(a, b Activity) int {
		return cmp.Or(a.Since.Compare(b.Since), cmp.Compare(a.Component, b.Component))
	})
}

func (sd *Coordinator) reach(m moment) {
	sd.mu.Lock()
	defer sd.mu.Unlock()
	sd.pass(m)
}

// pass applies the rules of a moment to the gate and to all that runs.
func (t *tracker) pass(m moment) {
	t.passed |= m
	for r := range t.all() {
		if m.has(r.work().rule().cancelled) {
			r.interrupt()
		}
	}
	t.wake()
}

func (t *tracker) remove(r *Run) {
	r.prev.next, r.next.prev = r.next, r.prev
	r.prev, r.next = nil, nil
	rule := r.work().rule()
	if rule.listener {
		t.serving--
	}
	if !t.passed.has(noticed) {
		return
	}
	if r.state.Load() == begun && !r.named {
		t.finished[rule.counted]++
		if r.interrupted && rule.counted != uncounted {
			t.cancelled++
		}
	}
	t.wake()
}

// wake ends the wait of a stage whose work is done.
func (t *tracker) wake() {
	if t.serving == 0 && t.passed.has(listenersClosed) && !t.passed.has(listenersDone) {
		t.passed |= listenersDone
		close(t.listenersIdle)
	}
	if t.ring.next == &t.ring && t.passed.has(workersCancelled) && !t.emptied {
		t.emptied = true
		t.passed |= budgetSpent // nothing may start behind the stage's back
		close(t.idle)
	}
}

func (t *tracker) all() iter.Seq[*Run] {
	return func(yield func(*Run) bool) {
		for r := t.ring.next; r != &t.ring && yield(r); {
			r = r.next
		}
	}
}
