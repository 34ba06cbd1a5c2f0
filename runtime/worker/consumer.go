package worker

import (
	"context"
	"time"

	"go.uber.org/fx"
	"go.uber.org/zap"

	"github.com/lastcall/lastcall/ctx"
	"github.com/lastcall/lastcall/shutdown"
)

// Consume runs a consumer from two methods of T, which fx injects. See [StartConsumer].
func Consume[T, M any](name string, concurrency int, fetch func(T, context.Context, int) ([]M, error), handle func(T, context.Context, M) error) fx.Option {
	return fx.Invoke(func(r Runner, receiver T) error {
		var bound func(context.Context, int) ([]M, error)
		if fetch != nil {
			bound = func(c context.Context, limit int) ([]M, error) { return fetch(receiver, c, limit) }
		}
		return StartConsumer(r, name, concurrency, bound, bind(handle, receiver))
	})
}

// ConsumeFunc runs a consumer from two functions. See [StartConsumer].
func ConsumeFunc[M any](name string, concurrency int, fetch func(c context.Context, limit int) ([]M, error), handle func(context.Context, M) error) fx.Option {
	return fx.Invoke(func(r Runner) error { return StartConsumer(r, name, concurrency, fetch, handle) })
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
func StartConsumer[M any](r Runner, name string, concurrency int, fetch func(c context.Context, limit int) ([]M, error), handle func(context.Context, M) error) error {
	if err := invalid("consumer", name, fetch == nil || handle == nil, within("concurrency", concurrency, 1)); err != nil {
		return err
	}
	con := &consumer[M]{
		sd: r.Coordinator, log: r.authorLog(), work: shutdown.NewWork(shutdown.Message, name),
		fetch: fetch, handle: handle, busy: make(chan struct{}, concurrency),
	}
	c := ctx.WithLogger(context.Background(), con.log.With(zap.String("fetch", name)))
	return con.sd.Go(c, shutdown.NewWork(shutdown.Fetch, name), con.consume)
}

const (
	firstRetry   = 100 * time.Millisecond
	longestRetry = 10 * time.Second
	emptyEvery   = 100 * time.Millisecond // the pace of a fetch that does not wait
)

type consumer[M any] struct {
	sd     *shutdown.Coordinator
	log    *zap.Logger
	work   *shutdown.Work
	fetch  func(context.Context, int) ([]M, error)
	handle func(context.Context, M) error
	busy   chan struct{} // holds a token for each message; only consume adds them
}

// consume is one run of a Fetch, so the shutdown cannot find the tracker empty
// between a fetch and its messages.
func (con *consumer[M]) consume(c context.Context) error {
	retry := backoff{first: firstRetry, longest: longestRetry}
	for con.awaitRoom(c) {
		began := time.Now()
		messages, err := con.fetch(c, cap(con.busy)-len(con.busy))
		for _, m := range messages {
			con.dispatch(m)
		}
		if err == nil || len(messages) > 0 {
			retry.reset()
		}
		switch {
		case c.Err() != nil:
		case err != nil:
			wait := retry.next()
			con.sd.Log().Error("fetch failed", zap.String("fetch", con.work.Name()), zap.Error(err), zap.Stringer("retry_in", wait))
			pause(con.sd, wait)
		case len(messages) == 0:
			pause(con.sd, emptyEvery-time.Since(began))
		}
	}
	return nil
}

// awaitRoom waits until a message could be handled, and is false from the notice.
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
	run, err := con.sd.Admit(ctx.WithRun(context.Background(), con.log, newRun("message", con.work.Name())), con.work)
	if err != nil {
		<-con.busy
		con.sd.Incomplete(con.work.String() + " was fetched but did not run")
		return
	}
	go func() {
		defer func() { <-con.busy }()
		handleOne(run, con.handle, m, con.failed)
	}()
}

func (con *consumer[M]) failed(c context.Context, err error) {
	run, _ := ctx.RunOf(c)
	con.sd.Log().Error("message failed", append(run.Fields(), shutdown.ErrorFields(err)...)...)
}
