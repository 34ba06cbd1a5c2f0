package worker

import (
	"context"
	"errors"
	"time"

	"go.uber.org/fx"
	"go.uber.org/zap"

	"github.com/lastcall/lastcall/ctx"
	"github.com/lastcall/lastcall/internal/valid"
	"github.com/lastcall/lastcall/internal/wiring"
	"github.com/lastcall/lastcall/internal/work"
	"github.com/lastcall/lastcall/shutdown"
)

// Consume runs a consumer from two methods of T, which fx injects. See [StartConsumer].
func Consume[T, M any](name string, concurrency int, fetch func(T, context.Context, int) ([]M, error), handle func(T, context.Context, M) error, opts ...Option) fx.Option {
	return fx.Invoke(func(r Runner, receiver T) error {
		var bound func(context.Context, int) ([]M, error)
		if fetch != nil {
			bound = func(c context.Context, limit int) ([]M, error) { return fetch(receiver, c, limit) }
		}
		return StartConsumer(r, name, concurrency, bound, bind(handle, receiver), opts...)
	})
}

// ConsumeFunc runs a consumer from two functions. See [StartConsumer].
func ConsumeFunc[M any](name string, concurrency int, fetch func(c context.Context, limit int) ([]M, error), handle func(context.Context, M) error, opts ...Option) fx.Option {
	return fx.Invoke(func(r Runner) error { return StartConsumer(r, name, concurrency, fetch, handle, opts...) })
}

// StartConsumer fetches messages once the service has started, and handles up to
// concurrency of them at once. It returns ctx.ErrShutdown after the notice.
//
// fetch waits for messages and returns up to limit, the number that can be
// handled at once. It is cancelled at the notice. Whatever it returns, even with
// an error or once cancelled, is handled before any resource closes. After an
// error it is called again with backoff; a panic fails the service.
//
// handle does the work and acknowledges the message. Only the end of the budget
// cancels it. Its error or panic is logged, and the consumer goes on.
//
// The one option for a consumer is [WhileActive].
func StartConsumer[M any](r Runner, name string, concurrency int, fetch func(c context.Context, limit int) ([]M, error), handle func(context.Context, M) error, opts ...Option) error {
	var o options
	badOption := valid.Options(&o, opts)
	if o.restart != nil {
		badOption = errors.New("option Restart is for workers: a fetch that fails is retried without it")
	}
	if err := invalid("consumer", name, fetch == nil || handle == nil, within("concurrency", concurrency, 1), badOption); err != nil {
		return err
	}
	con := &consumer[M]{
		sd: r.Coordinator, engine: r.engine(), log: r.authorLog(), name: name,
		fetch: fetch, handle: handle, busy: make(chan struct{}, concurrency),
	}
	fetching := work.Work{Kind: work.Fetch, Name: name}
	return r.start(fetching.Context(context.Background(), con.log.With(fetching.Field())), fetching, o, func(run *work.Run) {
		if r := run.Await(work.Plan{}, con.consume); r.Err != nil {
			con.sd.Fail(fetching.String(), r.Err)
		}
	})
}

const emptyEvery = 100 * time.Millisecond // the pace of a fetch that does not wait

var fetchBackoff = work.Backoff{First: 100 * time.Millisecond, Longest: 10 * time.Second}

type consumer[M any] struct {
	sd     *shutdown.Coordinator
	engine *work.Engine
	log    *zap.Logger
	name   string
	fetch  func(context.Context, int) ([]M, error)
	handle func(context.Context, M) error
	busy   chan struct{} // holds a token for each message; only consume adds them
}

// consume is one run of a Fetch, so the shutdown cannot find the engine idle
// between a fetch and its messages.
func (con *consumer[M]) consume(c context.Context) error {
	for failures := 0; con.awaitRoom(c); {
		began := time.Now()
		messages, err := con.fetch(c, cap(con.busy)-len(con.busy))
		for _, m := range messages {
			con.dispatch(m)
		}
		if err == nil || len(messages) > 0 {
			failures = 0
		}
		switch {
		case c.Err() != nil:
		case err != nil:
			failures++
			wait := fetchBackoff.After(failures)
			con.sd.Log().With(zap.String("fetch", con.name)).Error("fetch failed", append(work.ErrorFields(err), zap.Stringer("retry_in", wait))...)
			work.Sleep(c, wait, nil)
		case len(messages) == 0:
			work.Sleep(c, emptyEvery-time.Since(began), nil)
		}
	}
	return nil
}

// awaitRoom waits until a message could be handled, and is false once c has ended.
func (con *consumer[M]) awaitRoom(c context.Context) bool {
	select {
	case con.busy <- struct{}{}:
		<-con.busy
	case <-c.Done():
	}
	return c.Err() == nil
}

func (con *consumer[M]) dispatch(m M) {
	con.busy <- struct{}{} // waits only if fetch went over its limit
	message := work.Work{Kind: work.Message, Name: con.name}
	run, err := con.engine.Admit(context.Background(), message)
	if err != nil {
		<-con.busy
		wiring.Of(con.sd).ReportUnfinished(message, "was fetched but did not run")
		return
	}
	go con.execute(run, m)
}

func (con *consumer[M]) execute(run *work.Run, m M) {
	defer func() { run.Recycle(); <-con.busy }()
	var plan work.Plan
	plan.Log = con.log
	run.Execute(&plan, func(c context.Context) error { return con.handle(c, m) }, func(r work.Result) {
		if r.Err != nil {
			con.failed(&plan.Details, r.Err)
		}
		wiring.Of(con.sd).ReportIfKilled(run.Work(), r)
	})
}

func (con *consumer[M]) failed(run *ctx.Run, err error) {
	con.sd.Log().Error("message failed", append(run.Fields(), work.ErrorFields(err)...)...)
}
