package actions

import (
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/lastcall/lastcall/internal/testing/pgtest"
	"github.com/lastcall/lastcall/internal/testing/storetest"
)

// BenchmarkCommits has 24 clients commit a row of the app's and a job, where a
// commit takes 2 ms. The ratio is to a second plain row in place of the job. The
// jobs are left waiting, or run meanwhile, on the same cores as the commits.
// Lateness is from a commit to the start of its job.
func BenchmarkCommits(b *testing.B) {
	server := pgtest.Start(b, "fsync=on", "commit_delay=2000", "commit_siblings=0")
	for _, jobs := range []string{"wait", "run"} {
		b.Run("jobs="+jobs, func(b *testing.B) {
			each(b, server, func(b *testing.B, c contender, url string) {
				if c.name == "river-default" {
					b.Skip("its cooldown sets the rate")
				}
				commits(b, c, url, jobs == "run")
			})
		})
	}
}

func commits(b *testing.B, c contender, url string, run bool) {
	const (
		clients, turns, turn = 24, 7, time.Second
		most                 = 1 << 20
		insert               = `INSERT INTO orders (item) VALUES ('tea')`
	)
	committed, started := make([]atomic.Int64, most), make([]atomic.Int64, most) // by job
	var work func(job)
	if run {
		work = func(j job) { started[j.N].Store(time.Now().UnixMicro()) }
	}
	q := c.open(b, url, work)
	defer q.stop()
	own := pool(b, url+fmt.Sprint("&pool_max_conns=", clients))
	_, err := own.Exec(b.Context(), `CREATE TABLE orders (id BIGSERIAL PRIMARY KEY, item TEXT)`)
	must(b, err)

	order := func(second func(pgx.Tx) error) error {
		return pgx.BeginFunc(b.Context(), own, func(tx pgx.Tx) error {
			if _, err := tx.Exec(b.Context(), insert); err != nil {
				return err
			}
			return second(tx)
		})
	}
	plain := func() error {
		return order(func(tx pgx.Tx) error { _, err := tx.Exec(b.Context(), insert); return err })
	}
	var jobs atomic.Int64
	withJob := func() error {
		j := job{int(jobs.Add(1)) - 1}
		defer func() { committed[j.N].Store(time.Now().UnixMicro()) }()
		return order(func(tx pgx.Tx) error { return q.submitIn(tx, j) })
	}
	rate := func(commit func() error) float64 {
		var done atomic.Int64
		var all sync.WaitGroup
		began := time.Now()
		for range clients {
			all.Go(func() {
				for ; time.Since(began) < turn; done.Add(1) {
					if err := commit(); err != nil {
						b.Error(err)
						return
					}
				}
			})
		}
		all.Wait()
		return float64(done.Load()) / time.Since(began).Seconds()
	}

	rate(plain) // opens the connections
	var rates, ratios, late []float64
	for range turns {
		without := rate(plain)
		rates, ratios = append(rates, without), append(ratios, rate(withJob)/without)
		if run {
			storetest.Eventually(b, "the jobs are done", allStored(b, c, url))
		}
	}
	for i := range jobs.Load() {
		late = append(late, float64(started[i].Load()-committed[i].Load())/1000)
	}
	for _, figures := range [][]float64{rates, ratios, late} {
		slices.Sort(figures)
	}
	b.ReportMetric(rates[turns/2], "plain/s")
	b.ReportMetric(ratios[turns/2], "ratio")
	if run {
		b.ReportMetric(late[len(late)/2], "p50-ms")
		b.ReportMetric(late[len(late)*99/100], "p99-ms")
	}
}
