//go:build unix

package faultrun

import (
	"fmt"
	"slices"
	"syscall"
	"testing"
	"time"

	"github.com/lastcall/lastcall/internal/store"
	"github.com/lastcall/lastcall/internal/testing/pgtest"
	"github.com/lastcall/lastcall/internal/testing/storetest"
	"github.com/lastcall/lastcall/runtime/runtimetest"
	"github.com/lastcall/lastcall/shutdown"
)

// benchFleet flushes commits to disk and counts statements. Blue is active.
func benchFleet(b *testing.B) (f *fleet, program string) {
	f = newFleet(b, "fsync=on", "shared_preload_libraries=pg_stat_statements")
	pgtest.Exec(b, f.url, `CREATE EXTENSION pg_stat_statements`)
	f.promote("blue")
	b.ReportMetric(0, "ns/op")
	return f, runtimetest.Build(b, "./replica")
}

func (f *fleet) awaitCount(n int, from string) {
	storetest.Eventually(f, from, func() bool { return f.count(`SELECT COUNT(*) FROM `+from) == n })
}

// load is what the database did during a benchmark's loop, a second to each turn.
type load struct{ statements, pages, millis float64 }

func (f *fleet) measure(b *testing.B) (l load) {
	f.run(store.SQL(`SELECT pg_stat_statements_reset()`))
	for b.Loop() {
		time.Sleep(time.Second)
	}
	f.must(f.db.Run(b.Context(), store.SQL(`SELECT SUM(calls), SUM(shared_blks_hit + shared_blks_read), SUM(total_exec_time)
		FROM pg_stat_statements WHERE query NOT LIKE '%pg_stat_statements%'`).Into(&l.statements, &l.pages, &l.millis)))
	b.ReportMetric(0, "ns/op")
	return l
}

func millis(d time.Duration) float64 { return d.Seconds() * 1000 }

// BenchmarkHandOver times a task in mid-run, from the event to its start on
// another replica. A stop counts from the end of the drain wait, which is when
// the run is cancelled: until then it goes on where it is.
func BenchmarkHandOver(b *testing.B) {
	for _, event := range []string{"promotion", "stop", "SIGKILL"} {
		b.Run(event, func(b *testing.B) {
			f, program := benchFleet(b)
			began := func(token int64) (e Entry) {
				storetest.Eventually(b, "the task runs", func() bool {
					for _, e = range f.entries() {
						if e.Token == token {
							return true
						}
					}
					return false
				})
				return e
			}
			release := "blue"
			holder := f.start(program, release, f.url, "endless", 1)
			var took []time.Duration
			for b.Loop() {
				token := int64(len(took) + 1)
				began(token)
				if event == "promotion" {
					release = fmt.Sprint("v", token)
				}
				next := f.start(program, release, f.url, "endless", 1)
				f.awaitCount(2, `lastcall_replicas WHERE follows`)
				time.Sleep(time.Second + time.Duration(token)*137*time.Millisecond%time.Second) // vary the phase of the renewals
				from := now()
				switch event {
				case "promotion":
					f.promote(release)
				case "stop":
					f.must(holder.Signal(syscall.SIGTERM))
					from = from.Add(shutdown.DefaultSettings().Drain)
				case "SIGKILL":
					holder.Kill()
				}
				f.run(store.SQL(`DELETE FROM lastcall_runs`)) // or the task would be taken for the cause of the kills
				took = append(took, began(token+1).At.Sub(from))
				_ = holder.Signal(syscall.SIGTERM)
				holder.Wait()
				holder = next
			}
			slices.Sort(took)
			b.ReportMetric(0, "ns/op")
			b.ReportMetric(millis(took[len(took)/2]), "median-ms")
			b.ReportMetric(millis(took[len(took)-1]), "worst-ms")
		})
	}
}

// BenchmarkIdle gives the load of one replica whose tasks are not due.
func BenchmarkIdle(b *testing.B) {
	for _, tasks := range []int{1, 1000, 100_000} {
		b.Run(fmt.Sprint("tasks=", tasks), func(b *testing.B) {
			f, program := benchFleet(b)
			f.start(program, "blue", f.url, "idle", tasks)
			f.awaitCount(tasks, `lastcall_tasks`)
			time.Sleep(time.Second)
			l := f.measure(b)
			b.ReportMetric(l.statements/float64(b.N), "statements/s")
			b.ReportMetric(l.pages/float64(b.N), "pages/s")
		})
	}
}

// BenchmarkLateness runs tasks once a second on three replicas: spread over the
// second, or all due at the same instant.
func BenchmarkLateness(b *testing.B) {
	for _, c := range []struct {
		load  string
		tasks int
	}{{"spread", 10}, {"spread", 1000}, {"aligned", 1000}, {"spread", 5000}} {
		b.Run(fmt.Sprint(c.load, "/tasks=", c.tasks), func(b *testing.B) {
			f, program := benchFleet(b)
			for range 3 {
				f.start(program, "blue", f.url, c.load, c.tasks)
			}
			f.awaitCount(c.tasks, `lastcall_tasks WHERE token > 2`)
			from := now()
			l := f.measure(b)
			to := from.Add(time.Duration(b.N) * time.Second)
			time.Sleep(time.Second)
			var late []time.Duration
			for _, e := range f.entries() {
				if from <= e.Slot && e.Slot < to {
					late = append(late, e.At.Sub(e.Slot))
				}
			}
			slices.Sort(late)
			runs := float64(len(late))
			b.ReportMetric(runs/float64(b.N), "runs/s")
			b.ReportMetric(millis(late[len(late)/2]), "p50-ms")
			b.ReportMetric(millis(late[len(late)*99/100]), "p99-ms")
			b.ReportMetric(l.statements/runs, "statements/run")
			b.ReportMetric(l.millis*1000/runs, "db-µs/run")
		})
	}
}
