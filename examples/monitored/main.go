// Command monitored shows the status page and the metrics.
//
//	go run ./examples/monitored   # then open http://localhost:8081
//	curl localhost:8081/metrics
//
// With -stuck, press Ctrl-C and watch the page name the task that will not stop.
// With -tenants 10000 it has that many more tasks. Set
// OTEL_EXPORTER_OTLP_ENDPOINT to send a span for each run.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"math/rand/v2"
	"time"

	"go.uber.org/fx"

	"github.com/lastcall/lastcall/periodic"
	"github.com/lastcall/lastcall/runtime"
	"github.com/lastcall/lastcall/runtime/admin"
	"github.com/lastcall/lastcall/runtime/telemetry"
)

var app = fx.Options(
	admin.Module,
	telemetry.Module,
	periodic.Func("items-sync", periodic.Every(2*time.Second), work(time.Second, 0)),
	periodic.Func("partner-feed", periodic.Every(3*time.Second), work(time.Second, 0.4), periodic.RunAtStart()),
	periodic.Func("search-index", periodic.Delay(time.Second), work(2*time.Second, 0), periodic.Timeout(1500*time.Millisecond)),
	periodic.Func("invoices", periodic.Cron("30 2 * * *"), work(5*time.Second, 0), periodic.Finish()),
)

// work stands for a task that takes up to longest, and fails at the given rate.
func work(longest time.Duration, failing float64) func(context.Context) error {
	return func(c context.Context) error {
		select {
		case <-c.Done():
			return c.Err()
		case <-time.After(rand.N(longest)):
		}
		if rand.Float64() < failing {
			return errors.New("fetch the feed: 503 Service Unavailable")
		}
		return nil
	}
}

func main() {
	stuck := flag.Bool("stuck", false, "add a task that ignores its cancellation")
	tenants := flag.Int("tenants", 0, "add a task for each of this many tenants")
	flag.Parse()
	runtime.Main(app, fx.Invoke(func(s *periodic.Scheduler) (err error) {
		if *stuck {
			err = s.Add("stuck", periodic.Delay(time.Second), func(context.Context) error { select {} })
		}
		for i := 0; i < *tenants && err == nil; i++ {
			err = s.Add(fmt.Sprint("tenant-", i), periodic.Every(time.Minute), work(100*time.Millisecond, 0.001), periodic.Jitter(time.Minute))
		}
		return err
	}))
}
