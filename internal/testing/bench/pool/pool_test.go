// Package pool measures runtime/worker beside ants and a channel.
//
//	go test -C internal/testing/bench -run '^$' -bench . -benchmem ./pool
package pool

import (
	"context"
	"fmt"
	"sync"
	"testing"

	"github.com/panjf2000/ants/v2"
	"go.uber.org/fx"
	"go.uber.org/zap"

	"github.com/lastcall/lastcall/internal/scope"
	"github.com/lastcall/lastcall/runtime/runtimetest"
	"github.com/lastcall/lastcall/runtime/worker"
)

const queue = 1000

var env = runtimetest.Env{"LASTCALL_DRAIN": "0s"}

// A pool returns the function that submits a job, and waits if there is no room.
type pool func(b *testing.B, size int, job func(context.Context)) (submit func(context.Context) error)

func lastcall(b *testing.B, size int, job func(context.Context)) func(context.Context) error {
	var p *worker.Pool[int]
	env.Start(b, fx.Populate(&p), worker.JobsFunc("p", size, queue, func(c context.Context, _ int) error { job(c); return nil }))
	return func(c context.Context) error { return p.SubmitWait(c, 0) }
}

func antsPool(b *testing.B, size int, job func(context.Context)) func(context.Context) error {
	p, err := ants.NewPoolWithFuncGeneric(size, job)
	if err != nil {
		b.Fatal(err)
	}
	b.Cleanup(p.Release)
	return func(c context.Context) error { return p.Invoke(context.WithoutCancel(c)) }
}

// channel is the floor: it recovers nothing, and cannot cancel or count a job.
func channel(b *testing.B, size int, job func(context.Context)) func(context.Context) error {
	jobs := make(chan context.Context, queue)
	var wg sync.WaitGroup
	for range size {
		wg.Go(func() {
			for c := range jobs {
				job(c)
			}
		})
	}
	b.Cleanup(func() { close(jobs); wg.Wait() })
	return func(c context.Context) error { jobs <- context.WithoutCancel(c); return nil }
}

// BenchmarkJob is the time from submitting an empty job to its end, with the pool kept busy.
func BenchmarkJob(b *testing.B) {
	request := scope.NewRequest(context.Background(), zap.NewNop(), "POST /", nil)
	for _, size := range []int{8, 1000} {
		for _, p := range []struct {
			name string
			open pool
		}{{"lastcall", lastcall}, {"ants", antsPool}, {"channel", channel}} {
			b.Run(fmt.Sprintf("size=%d/pool=%s", size, p.name), func(b *testing.B) {
				var left sync.WaitGroup
				left.Add(b.N)
				submit := p.open(b, size, func(context.Context) { left.Done() })
				b.ResetTimer()
				for range b.N {
					if err := submit(request); err != nil {
						b.Fatal(err)
					}
				}
				left.Wait()
				b.StopTimer()
			})
		}
	}
}

// BenchmarkMessage is the consumer's own cost for a message, with a broker that costs nothing.
func BenchmarkMessage(b *testing.B) {
	for _, concurrency := range []int{1, 16, 1000} {
		b.Run(fmt.Sprint("concurrency=", concurrency), func(b *testing.B) {
			var r worker.Runner
			env.Start(b, fx.Invoke(func(injected worker.Runner) { r = injected }))
			var left sync.WaitGroup
			left.Add(b.N)
			unfetched := b.N
			fetch := func(_ context.Context, limit int) ([]struct{}, error) {
				n := min(limit, unfetched)
				unfetched -= n
				return make([]struct{}, n), nil
			}
			b.ResetTimer()
			if err := worker.StartConsumer(r, "c", concurrency, fetch, func(context.Context, struct{}) error { left.Done(); return nil }); err != nil {
				b.Fatal(err)
			}
			left.Wait()
			b.StopTimer()
		})
	}
}
