package sqlitedb_test

import (
	"path/filepath"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/lastcall/lastcall/internal/store"
	"github.com/lastcall/lastcall/internal/testing/storetest"
)

func TestStatisticsOfASmallTableCauseNoScan(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		db := storetest.Place{Address: filepath.Join(t.TempDir(), "store.db")}.Open(t)
		must := func(err error) {
			if t.Helper(); err != nil {
				t.Fatal(err)
			}
		}
		scans := func() (found bool) {
			must(db.Run(t.Context(), store.SQL(`EXPLAIN QUERY PLAN SELECT (SELECT 1 FROM lastcall_tasks t WHERE service = key AND name = value), t.mark
				FROM json_each('[]') x, lastcall_tasks t WHERE t.rowid = x.value`).Each(func(row store.Row) error {
				var step string
				err := row.Scan(new(int), new(int), new(int), &step)
				found = found || strings.HasPrefix(step, "SCAN t")
				return err
			})))
			return found
		}
		must(store.Prepare(t.Context(), db))
		must(db.Script(t.Context(), `INSERT INTO lastcall_tasks (service, name, schedule, mark, next) VALUES ('shop', 'job', '', 0, 0);
			CREATE TABLE orders AS SELECT 1; ANALYZE`))
		if !scans() {
			t.Fatal("the statistics are harmless")
		}
		time.Sleep(2 * time.Second)
		must(db.Script(t.Context(), `SELECT 1`))
		var kept string
		must(db.Run(t.Context(), store.SQL(`SELECT group_concat(tbl) FROM sqlite_stat1`).Into(&kept)))
		if scans() || kept != "orders" {
			t.Errorf("it scans, or the app's statistics are gone: %s", kept)
		}
	})
}
