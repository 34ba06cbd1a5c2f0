// Package burst measures what it costs a store when every task is due at once.
package burst

import (
	"context"
	"fmt"
	"path/filepath"
	"sync/atomic"
	"testing"
	"time"

	"go.uber.org/fx"

	"github.com/lastcall/lastcall/internal/store"
	"github.com/lastcall/lastcall/internal/testing/pgtest"
	"github.com/lastcall/lastcall/internal/testing/storetest"
	"github.com/lastcall/lastcall/periodic"
	"github.com/lastcall/lastcall/runtime/runtimetest"
)

// once is a schedule of one slot.
type once time.Time

func (o once) Next(t time.Time) time.Time {
	if t.Before(time.Time(o)) {
		return time.Time(o)
	}
	return time.Time{}
}

// BenchmarkBurst times from the slot until the last end is recorded. The tables
// have no statistics, those of the idle tasks, or those of a single task.
func BenchmarkBurst(b *testing.B) {
	server := pgtest.Start(b, "fsync=on", "autovacuum=off")
	for _, kind := range []string{"postgres", "sqlite"} {
		for _, statistics := range []string{"fresh", "analyzed", "analyzed-when-small"} {
			for _, tasks := range []int{10_000, 100_000} {
				b.Run(fmt.Sprintf("%s/%s/tasks=%d", kind, statistics, tasks), func(b *testing.B) {
					p := storetest.Place{Address: filepath.Join(b.TempDir(), "store.db")}
					if kind == "postgres" {
						p = storetest.Place{Address: server.Database(b), Server: server}
					}
					b.ReportMetric(burst(b, p, statistics, tasks).Seconds(), "s")
					b.ReportMetric(0, "ns/op")
				})
			}
		}
	}
}

func burst(b *testing.B, p storetest.Place, statistics string, tasks int) time.Duration {
	must := func(err error) {
		if b.Helper(); err != nil {
			b.Fatal(err)
		}
	}
	db := p.Open(b)
	await := func(table string, n int) {
		storetest.Eventually(b, "there are rows in "+table, func() (done bool) {
			must(db.Run(b.Context(), store.SQL(`SELECT COUNT(*) = $1 FROM `+table, int64(n)).Into(&done)))
			return done
		})
	}
	analyze := func(when string) {
		if statistics == when && p.Server != nil {
			pgtest.Exec(b, p.Address, `VACUUM ANALYZE`)
		} else if statistics == when {
			must(db.Script(b.Context(), `ANALYZE`))
		}
	}
	var scheduler *periodic.Scheduler
	service := runtimetest.Env{"LASTCALL_SERVICE": "bench", "LASTCALL_DRAIN": "0s", "LASTCALL_LOG_LEVEL": "warn"}.Start(b, p.Option(),
		periodic.Func("first", periodic.Delay(time.Hour), func(context.Context) error { return nil }), fx.Populate(&scheduler))
	await("lastcall_runs", 1)
	analyze("analyzed-when-small")
	time.Sleep(2 * time.Second)
	must(scheduler.Trigger(b.Context(), "first")) // has every statement planned anew
	await("lastcall_runs", 2)

	slot := time.Now().Add(time.Second + time.Duration(tasks)*120*time.Microsecond)
	var left atomic.Int64
	left.Store(int64(tasks))
	ran := make(chan bool)
	for i := range tasks {
		must(scheduler.Add(fmt.Sprint("task-", i), once(slot), func(context.Context) error {
			if left.Add(-1) == 0 {
				close(ran)
			}
			return nil
		}))
	}
	time.Sleep(time.Until(slot) / 2)
	await("lastcall_tasks", tasks+1)
	if analyze("analyzed"); time.Now().After(slot) {
		b.Fatal("the tasks were not ready by their slot")
	}
	select {
	case <-ran:
	case <-time.After(time.Until(slot) + 2*time.Minute):
		b.Fatalf("%d tasks have not run", left.Load())
	}
	await("lastcall_runs", tasks+2)
	took := time.Since(slot)
	if report := service.Stop(); report.ExitCode != 0 {
		b.Fatal(report)
	}
	return took
}
