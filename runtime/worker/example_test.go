package worker_test

import (
	"context"
	"errors"
	"fmt"
	"time"

	"go.uber.org/fx"

	"github.com/lastcall/lastcall/ctx"
	"github.com/lastcall/lastcall/runtime"
	"github.com/lastcall/lastcall/runtime/worker"
	"github.com/lastcall/lastcall/shutdown"
)

// serve stands in for runtime.Main, which would exit.
func serve(opts ...fx.Option) {
	env := map[string]string{"LASTCALL_ADDR": "127.0.0.1:0", "LASTCALL_DRAIN": "0s"}
	report := runtime.Run(runtime.Host{Getenv: func(name string) string { return env[name] }}, opts...)
	fmt.Println("exit", report.ExitCode)
}

type Feed struct{ sd *shutdown.Coordinator }

func NewFeed(sd *shutdown.Coordinator) *Feed { return &Feed{sd} }

func (f *Feed) Follow(c context.Context) error {
	run, _ := ctx.RunOf(c)
	fmt.Println("attempt", run.Attempt)
	if run.Attempt < 3 {
		return errors.New("connection refused")
	}
	f.sd.Stop("the example is over")
	<-c.Done()
	fmt.Println(context.Cause(c))
	return nil
}

func ExampleRun() {
	serve(
		fx.Provide(NewFeed),
		worker.Run("feed", (*Feed).Follow, worker.Restart(time.Millisecond, time.Minute)),
	)
	// Output:
	// attempt 1
	// attempt 2
	// attempt 3
	// the service is shutting down
	// exit 0
}

func ExampleFunc() {
	serve(worker.Func("feed", func(context.Context) error { return errors.New("connection refused") }))
	// Output: exit 3
}

type Email struct{ To string }

type Mailer struct{}

func (*Mailer) Send(_ context.Context, e Email) error {
	fmt.Println("sent to", e.To)
	return nil
}

func ExampleJobs() {
	serve(
		fx.Supply(new(Mailer)),
		worker.Jobs("mail", 1, 1, (*Mailer).Send),
		fx.Invoke(func(mail *worker.Pool[Email], sd *shutdown.Coordinator) {
			for _, to := range []string{"sales", "support", "billing"} {
				if err := mail.Submit(context.Background(), Email{to}); err != nil {
					fmt.Println(err)
				}
			}
			go func() { <-sd.Started(); sd.Stop("the example is over") }()
		}),
	)
	// Output:
	// pool "mail": the queue is full
	// sent to sales
	// sent to support
	// exit 0
}

type Orders struct{ sd *shutdown.Coordinator }

func NewOrders(sd *shutdown.Coordinator) *Orders {
	sd.CloseLast("broker", func(context.Context) error { fmt.Println("connection closed"); return nil })
	return &Orders{sd}
}

// Fetch is overtaken by a shutdown, with a message in hand.
func (o *Orders) Fetch(c context.Context, _ int) ([]string, error) {
	o.sd.Stop("the example is over")
	return []string{"order 1"}, c.Err()
}

func (o *Orders) Handle(_ context.Context, order string) error {
	fmt.Println("acknowledged", order)
	return nil
}

func ExampleConsume() {
	serve(
		fx.Provide(NewOrders),
		worker.Consume("orders", 16, (*Orders).Fetch, (*Orders).Handle),
	)
	// Output:
	// acknowledged order 1
	// connection closed
	// exit 0
}
