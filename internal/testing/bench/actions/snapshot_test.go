package actions

import (
	"database/sql"
	"fmt"
	"path/filepath"
	"sync/atomic"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/lastcall/lastcall/internal/store"
	"github.com/lastcall/lastcall/internal/testing/pgtest"
	"github.com/lastcall/lastcall/internal/testing/storetest"
)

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
