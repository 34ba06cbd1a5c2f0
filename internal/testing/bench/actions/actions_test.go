package actions

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/lastcall/lastcall/internal/store"
	"github.com/lastcall/lastcall/internal/testing/pgtest"
	"github.com/lastcall/lastcall/internal/testing/storetest"
	"github.com/lastcall/lastcall/runtime/runtimetest"
)

// Each benchmark does a fixed amount of work: run it with -benchtime 1x.

func each(b *testing.B, server *pgtest.Server, run func(*testing.B, contender, string)) {
	for _, c := range contenders {
		b.Run(c.name, func(b *testing.B) {
			url, joiner := server.Database(b), "?"
			if strings.Contains(url, "?") {
				joiner = "&"
			}
			run(b, c, url+joiner+connections)
			b.ReportMetric(0, "ns/op")
		})
	}
}

// BenchmarkLatency is from the call that submits to the start of the job, on an
// idle queue. The gap between jobs is longer than River's default cooldown.
func BenchmarkLatency(b *testing.B) {
	server := pgtest.Start(b, "fsync=on")
	for _, from := range []string{"same-process", "transaction", "other-client"} {
		b.Run(from, func(b *testing.B) {
			each(b, server, func(b *testing.B, c contender, url string) {
				started := make(chan time.Time, 1)
				q := c.open(b, url, func(job) { started <- time.Now() })
				defer q.stop()
				submit := q.submit
				switch own := pool(b, url); from {
				case "other-client":
					submit = c.open(b, url, nil).submit
				case "transaction":
					submit = func(j job) error {
						return pgx.BeginFunc(b.Context(), own, func(tx pgx.Tx) error { return q.submitIn(tx, j) })
					}
				}
				var took []time.Duration
				for range 45 {
					time.Sleep(110 * time.Millisecond)
					began := time.Now()
					must(b, submit(job{}))
					took = append(took, (<-started).Sub(began))
				}
				took = slices.Sorted(slices.Values(took[5:]))
				b.ReportMetric(took[len(took)/2].Seconds()*1000, "p50-ms")
				b.ReportMetric(took[len(took)*9/10].Seconds()*1000, "p90-ms")
			})
		})
	}
}

func allStored(b *testing.B, c contender, url string) func() bool {
	db := pool(b, url)
	return func() bool {
		var unfinished bool
		must(b, db.QueryRow(b.Context(), c.unfinished).Scan(&unfinished))
		return !unfinished
	}
}

// BenchmarkBacklog works off jobs that are already stored.
func BenchmarkBacklog(b *testing.B) {
	each(b, pgtest.Start(b, "fsync=on"), func(b *testing.B, c contender, url string) {
		n := 40_000
		if c.name == "river-default" { // its cooldown sets the rate
			n /= 10
		}
		c.open(b, url, nil).stop()
		_, err := pool(b, url).Exec(b.Context(), c.filled(n)+"; ANALYZE")
		must(b, err)
		drain(b, n, func(work func(job)) queue { return c.open(b, url, work) }, allStored(b, c, url))
	})
}

// BenchmarkEndToEnd has 32 callers submit jobs one at a time, as handlers would,
// and counts until the end of the last is stored.
func BenchmarkEndToEnd(b *testing.B) {
	const callers, calls = 32, 250
	each(b, pgtest.Start(b, "fsync=on"), func(b *testing.B, c contender, url string) {
		var submitting sync.WaitGroup
		defer submitting.Wait()
		drain(b, callers*calls, func(work func(job)) queue {
			q := c.open(b, url, work)
			for range callers {
				submitting.Go(func() {
					for range calls {
						if err := q.submit(job{}); err != nil {
							panic(err)
						}
					}
				})
			}
			return q
		}, allStored(b, c, url))
	})
}

// BenchmarkCrowded claims 10,000 jobs from a table that has other rows, which
// PostgreSQL has no statistics of yet. It also times a summary of that table.
func BenchmarkCrowded(b *testing.B) {
	const n = 10_000
	server := pgtest.Start(b, "fsync=on", "autovacuum=off", "shared_preload_libraries=pg_stat_statements")
	for _, kind := range []string{"postgres", "sqlite"} {
		for _, crowd := range []struct {
			name, values string // kind, state, due, ended
			rows         int
		}{
			{"alone", `'job', 'pending', n, NULL`, 1},
			{"1M-finished", `'job', 'succeeded', n, {now} - 3600000000 + n`, 1_000_000},
			{"100k-waiting", `'job', 'pending', n + 100000, NULL`, 100_000},
			{"100k-other-kind", `'other', 'pending', n, NULL`, 100_000},
			{"100k-in-backoff", `'job', 'pending', {now} + 3600000000 + n, NULL`, 100_000},
		} {
			b.Run(kind+"/"+crowd.name, func(b *testing.B) {
				p := storetest.Place{Address: filepath.Join(b.TempDir(), "store.db")}
				if kind == "postgres" {
					p = storetest.Place{Address: server.Database(b), Server: server}
				}
				db := p.Open(b)
				must(b, store.Prepare(b.Context(), db))
				fill := func(prefix, values string, rows int) store.Stmt {
					return store.SQL(fmt.Sprintf(`WITH RECURSIVE s (n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM s WHERE n < %d)
						INSERT INTO lastcall_actions (id, service, created, input, kind, state, due, ended)
						SELECT '%s' || (10000000 + n), 'bench', n, '{"N":1}', %s FROM s`, rows, prefix, values))
				}
				must(b, db.Run(b.Context(), fill("c", crowd.values, crowd.rows), fill("w", `'job', 'pending', n, NULL`, n)))

				// The rows did not arrive through a replica, so one has to tally them first.
				tallier := openLastcallOn(b, p.Option(), nil)
				storetest.Eventually(b, "the rows are tallied", func() (done bool) {
					must(b, db.Run(b.Context(), store.SQL(`SELECT tally = $1 FROM lastcall_action_tallies WHERE state = 'succeeded'`,
						int64(crowd.rows/1_000_000*1_000_000)).Into(&done)))
					return done
				})
				tallier.stop()
				began := time.Now()
				for range 5 {
					err := store.Operations{DB: db, Service: "bench"}.Summary(b.Context(), func(store.KindSummary) {})
					must(b, err)
				}
				b.ReportMetric(time.Since(began).Seconds()*1000/5, "summary-ms")
				if p.Server != nil {
					pgtest.Exec(b, p.Address, `CREATE EXTENSION pg_stat_statements; SELECT pg_stat_statements_reset()`)
				}
				drain(b, n, func(work func(job)) queue { return openLastcallOn(b, p.Option(), work) }, nil)
				if p.Server != nil { // unlike the rate, this does not depend on the machine
					var pages float64
					must(b, db.Run(b.Context(), store.SQL(`SELECT SUM(shared_blks_hit + shared_blks_read) FROM pg_stat_statements`).Into(&pages)))
					b.ReportMetric(pages/n, "pages/job")
				}
			})
		}
	}
}

// BenchmarkAdoption is from the SIGKILL of a process in mid-job to that job's start in another.
func BenchmarkAdoption(b *testing.B) {
	each(b, pgtest.Start(b, "fsync=on"), func(b *testing.B, c contender, url string) {
		if c.name == "river-default" {
			b.Skip("it rescues a job after an hour")
		}
		must(b, c.open(b, url, nil).submit(job{}))
		cmd := exec.Command(os.Args[0], "-test.run=^TestVictim$")
		cmd.Env = append(os.Environ(), "VICTIM="+c.name, "VICTIM_STORE="+url)
		victim := runtimetest.Exec(b, cmd)
		victim.Await("working")
		started := make(chan time.Time, 1)
		defer c.open(b, url, func(job) { started <- time.Now() }).stop()
		killed := time.Now()
		victim.Signal(os.Kill)
		b.ReportMetric((<-started).Sub(killed).Seconds(), "s")
	})
}

func TestVictim(t *testing.T) {
	i := slices.IndexFunc(contenders, func(c contender) bool { return c.name == os.Getenv("VICTIM") })
	if i < 0 {
		t.Skip("this is the process that BenchmarkAdoption kills")
	}
	contenders[i].open(t, os.Getenv("VICTIM_STORE"), func(job) { fmt.Println("working"); time.Sleep(time.Minute) })
	time.Sleep(time.Minute)
	t.Fatal("it was not killed")
}
