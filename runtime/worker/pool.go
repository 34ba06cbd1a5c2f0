package worker

import (
	"context"
	"errors"
	"fmt"
	"sync"

	"go.uber.org/fx"
	"go.uber.org/zap"

	"github.com/lastcall/lastcall/ctx"
	"github.com/lastcall/lastcall/internal/scope"
	"github.com/lastcall/lastcall/internal/wiring"
	"github.com/lastcall/lastcall/internal/work"
	"github.com/lastcall/lastcall/shutdown"
)

// The reasons that a pool refuses a job, for errors.Is.
var (
	ErrFull   = errors.New("the queue is full")
	ErrClosed = fmt.Errorf("it is closed: %w", ctx.ErrShutdown)
)

// Jobs provides a *Pool[J] whose jobs go to a method of T, which fx injects. T
// may itself depend on the pool. Pools are told apart by J, so give each its own
// type of job. See [NewPool].
func Jobs[T, J any](name string, size, queue int, method func(T, context.Context, J) error) fx.Option {
	var unbound T
	return fx.Options(
		JobsFunc(name, size, queue, bind(method, unbound)),
		fx.Invoke(func(p *Pool[J], receiver T) { p.handle = bind(method, receiver) }), // before any job runs
	)
}

// JobsFunc provides a *Pool[J] whose jobs go to a function. See [NewPool].
func JobsFunc[J any](name string, size, queue int, handle func(context.Context, J) error) fx.Option {
	return fx.Options(
		fx.Provide(func(r Runner) (*Pool[J], error) { return NewPool(r, name, size, queue, handle) }),
		fx.Invoke(func(*Pool[J]) {}),
	)
}

// Pool runs jobs of type J in the order they came, a bounded number at a time.
// It is safe for concurrent use, and has no goroutine while it is idle.
type Pool[J any] struct {
	sd           *shutdown.Coordinator
	engine       *work.Engine
	work         work.Work
	handle       func(context.Context, J) error
	logged       context.Context // has the logger for a job that brings none
	full, closed error
	room         chan struct{} // holds a token for each job, running or queued

	mu         sync.Mutex
	spare      int // goroutines that may still be started
	head, tail *job[J]
}

type job[J any] struct {
	values
	value J
	run   *work.Run
	next  *job[J]
}

// NewPool returns a pool that runs up to size jobs at once, while up to queue
// more wait. A job's error or panic is logged, and the pool goes on.
//
// Jobs run once the service has started. At shutdown the pool takes jobs until
// the listeners are done, and then finishes its queue. Those that the budget has
// no time for are counted in the report, with exit code 1.
func NewPool[J any](r Runner, name string, size, queue int, handle func(context.Context, J) error) (*Pool[J], error) {
	if err := invalid("pool", name, handle == nil, within("size", size, 1), within("queue", queue, 0)); err != nil {
		return nil, err
	}
	w := work.Work{Kind: work.Job, Name: name}
	return &Pool[J]{
		sd:     r.Coordinator,
		engine: r.engine(),
		work:   w,
		handle: handle,
		logged: w.Context(r.engine().Labelled(context.Background()), r.authorLog().With(w.Field())),
		full:   fmt.Errorf("pool %q: %w", name, ErrFull),
		closed: fmt.Errorf("pool %q: %w", name, ErrClosed),
		room:   make(chan struct{}, size+queue),
		spare:  size,
	}, nil
}

// Submit queues a job without waiting, or returns [ErrFull] or [ErrClosed]. The
// job has c's logger and values, but not its cancellation or deadline.
func (p *Pool[J]) Submit(c context.Context, value J) error {
	j, err := p.admit(c, value) // first, so that a pool that is both says closed
	if err != nil {
		return err
	}
	select {
	case p.room <- struct{}{}:
		p.enqueue(j)
		return nil
	default:
		j.run.Done()
		return p.full
	}
}

// SubmitWait is Submit that waits for room, or returns [ErrFull] with c's cause if c ends first.
func (p *Pool[J]) SubmitWait(c context.Context, value J) error {
	if err := p.Submit(c, value); !errors.Is(err, ErrFull) {
		return err
	}
	select {
	case p.room <- struct{}{}:
	case <-c.Done():
		return fmt.Errorf("%w: %w", p.full, context.Cause(c))
	}
	j, err := p.admit(c, value)
	if err != nil {
		<-p.room
		return err
	}
	p.enqueue(j)
	return nil
}

func (p *Pool[J]) admit(c context.Context, value J) (j *job[J], err error) {
	j = &job[J]{values: values{p.logged, c}, value: value}
	if j.run, err = p.engine.Admit(&j.values, p.work); err != nil {
		return nil, p.closed
	}
	return j, nil
}

func (p *Pool[J]) enqueue(j *job[J]) {
	p.mu.Lock()
	defer p.mu.Unlock()
	switch {
	case p.spare > 0:
		p.spare--
		go p.serve(j)
	case p.head == nil:
		p.head, p.tail = j, j
	default:
		p.tail.next, p.tail = j, j
	}
}

// next frees the room of a job that has ended, and returns the next one. If
// there is none, the calling goroutine must end.
func (p *Pool[J]) next() *job[J] {
	p.mu.Lock()
	defer p.mu.Unlock()
	<-p.room
	j := p.head
	if j == nil {
		p.spare++
		return nil
	}
	if p.head, j.next = j.next, nil; p.head == nil {
		p.tail = nil
	}
	return j
}

// serve runs j, and then the queue until it is empty.
func (p *Pool[J]) serve(j *job[J]) {
	defer func() {
		if j != nil { // the job called runtime.Goexit
			go func() { p.serve(p.next()) }()
		}
	}()
	for started := p.engine.AwaitStart(); j != nil; j = p.next() {
		p.execute(j, started)
	}
}

func (p *Pool[J]) execute(j *job[J], started bool) {
	defer j.run.Recycle()
	if !started {
		wiring.Of(p.sd).ReportUnfinished(p.work, "did not run: the service did not start")
		return
	}
	j.run.Execute(&work.Plan{}, func(c context.Context) error { return p.handle(c, j.value) }, func(r work.Result) {
		if r.Err != nil {
			p.failed(j, r.Err)
		}
		wiring.Of(p.sd).ReportIfKilled(p.work, r)
	})
}

func (p *Pool[J]) failed(c context.Context, err error) {
	fields := []zap.Field{p.work.Field()}
	if request, ok := c.Value(scope.RequestKey).(*scope.Request); ok {
		fields = append(fields, request.Fields()...)
	}
	if run, ok := ctx.RunOf(c); ok {
		fields = append(fields, run.Fields()...)
	}
	p.sd.Log().Error("job failed", append(fields, work.ErrorFields(err)...)...)
}

// values is a parent context that never ends. Its values are the submitter's, and failing
// that the pool's, so a request's logger is built only if the job uses it.
type values struct {
	context.Context
	submitter context.Context
}

func (k *values) Value(key any) any {
	if v := k.submitter.Value(key); v != nil {
		return v
	}
	return k.Context.Value(key)
}
