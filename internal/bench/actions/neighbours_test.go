package actions

import (
	"database/sql"
	"fmt"
	"path/filepath"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/lastcall/lastcall/internal/pgtest"
	"github.com/lastcall/lastcall/internal/store"
	"github.com/lastcall/lastcall/internal/store/storetest"
)

// These measure how a queue and the app's own use of its database affect each other.

// BenchmarkOldSnapshot works off 100,000 jobs while another session holds a
// snapshot from before the first, and compares the first tenth with the last.
func BenchmarkOldSnapshot(b *testing.B) {
	const n = 100_000
	measure := func(b *testing.B, open func(func(job)) queue) {
		var started atomic.Int64
		tenths := make(chan time.Time, 11)
		defer open(func(job) {
			if i := started.Add(1); i == 1 || i%(n/10) == 0 {
				tenths <- time.Now()
			}
		}).stop()
		var at [11]time.Time
		for i := range at {
			at[i] = <-tenths
		}
		b.ReportMetric(n/10/at[1].Sub(at[0]).Seconds(), "first-jobs/s")
		b.ReportMetric(n/10/at[10].Sub(at[9]).Seconds(), "last-jobs/s")
		b.ReportMetric(0, "ns/op")
	}
	each(b, pgtest.Start(b, "fsync=on"), func(b *testing.B, c contender, url string) {
		if c.name == "river-default" {
			b.Skip("its cooldown sets the rate")
		}
		c.open(b, url, nil).stop()
		own := pool(b, url)
		_, err := own.Exec(b.Context(), c.filled(n)+"; ANALYZE")
		must(b, err)
		old, err := own.BeginTx(b.Context(), pgx.TxOptions{IsoLevel: pgx.RepeatableRead})
		must(b, err)
		defer func() { must(b, old.Rollback(b.Context())) }()
		must(b, old.QueryRow(b.Context(), `SELECT 1`).Scan(new(int)))
		measure(b, func(work func(job)) queue { return c.open(b, url, work) })
	})
	b.Run("lastcall-sqlite", func(b *testing.B) {
		p := storetest.Place{Address: filepath.Join(b.TempDir(), "store.db")}
		db := p.Open(b)
		must(b, store.Prepare(b.Context(), db))
		must(b, db.Script(b.Context(), fmt.Sprintf(`WITH RECURSIVE s (n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM s WHERE n < %d)
			INSERT INTO lastcall_actions (id, service, kind, state, created, due, input)
			SELECT 'w' || (10000000 + n), 'bench', 'job', 'pending', n, n, '{"N":1}' FROM s`, n)))
		own, err := sql.Open("sqlite", p.Address)
		must(b, err)
		defer own.Close()
		old, err := own.Begin()
		must(b, err)
		defer func() { must(b, old.Rollback()) }()
		must(b, old.QueryRow(`SELECT version FROM lastcall_schema`).Scan(new(int)))
		measure(b, func(work func(job)) queue { return openLastcallOn(b, p.Option(), work) })
	})
}

// BenchmarkCommits has 24 clients commit a row of the app's and a job, where a
// commit takes 2 ms. The ratio is to a second plain row in place of the job.
// Lateness is from a commit to the start of its job.
func BenchmarkCommits(b *testing.B) {
	const clients, turns, turn = 24, 5, time.Second
	each(b, pgtest.Start(b, "fsync=on", "commit_delay=2000", "commit_siblings=0"), func(b *testing.B, c contender, url string) {
		if c.name == "river-default" {
			b.Skip("its cooldown sets the rate")
		}
		var committed, started sync.Map // by job
		q := c.open(b, url, func(j job) { started.Store(j, time.Now()) })
		defer q.stop()
		own := pool(b, url+fmt.Sprint("&pool_max_conns=", clients))
		const insert = `INSERT INTO orders (item) VALUES ('tea')`
		_, err := own.Exec(b.Context(), `CREATE TABLE orders (id BIGSERIAL PRIMARY KEY, item TEXT)`)
		must(b, err)

		var jobs atomic.Int64
		commit := func(withJob bool) error {
			j := job{int(jobs.Add(1))}
			err := pgx.BeginFunc(b.Context(), own, func(tx pgx.Tx) error {
				_, err := tx.Exec(b.Context(), insert)
				if err == nil && withJob {
					return q.submitIn(tx, j)
				} else if err == nil {
					_, err = tx.Exec(b.Context(), insert)
				}
				return err
			})
			if withJob {
				committed.Store(j, time.Now())
			}
			return err
		}
		rate := func(withJob bool) float64 {
			var done atomic.Int64
			var all sync.WaitGroup
			began := time.Now()
			for range clients {
				all.Go(func() {
					for ; time.Since(began) < turn; done.Add(1) {
						if err := commit(withJob); err != nil {
							b.Error(err)
							return
						}
					}
				})
			}
			all.Wait()
			return float64(done.Load()) / time.Since(began).Seconds()
		}
		rate(false) // opens the connections
		var plain, ratios []float64
		for range turns {
			without := rate(false)
			plain, ratios = append(plain, without), append(ratios, rate(true)/without)
			storetest.Eventually(b, "the jobs are done", allStored(b, c, url))
		}
		var late []float64
		for j, at := range committed.Range {
			began, _ := started.Load(j)
			late = append(late, began.(time.Time).Sub(at.(time.Time)).Seconds()*1000)
		}
		for _, figures := range [][]float64{plain, ratios, late} {
			slices.Sort(figures)
		}
		b.ReportMetric(plain[turns/2], "plain/s")
		b.ReportMetric(ratios[turns/2], "ratio")
		b.ReportMetric(late[len(late)/2], "p50-ms")
		b.ReportMetric(late[len(late)*99/100], "p99-ms")
	})
}
