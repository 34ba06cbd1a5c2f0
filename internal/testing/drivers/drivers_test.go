// Package drivers tests lastcall beside database drivers and other libraries that it does not link.
package drivers

import (
	"context"
	"database/sql"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	_ "github.com/lib/pq"
	_ "github.com/mattn/go-sqlite3"
	"go.uber.org/fx"

	"github.com/lastcall/lastcall/internal/testing/need"
	"github.com/lastcall/lastcall/internal/testing/pgtest"
	"github.com/lastcall/lastcall/internal/testing/storetest"
	"github.com/lastcall/lastcall/periodic"
	"github.com/lastcall/lastcall/release/action"
	"github.com/lastcall/lastcall/release/postgres"
	"github.com/lastcall/lastcall/release/sqlite"
	"github.com/lastcall/lastcall/runtime/runtimetest"
)

const orders = 300

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func open(t *testing.T, driver, address string) *sql.DB {
	db, err := sql.Open(driver, address)
	must(t, err)
	t.Cleanup(func() { _ = db.Close() })
	return db
}

func count(t *testing.T, db *sql.DB, from string) (n int) {
	t.Helper()
	must(t, db.QueryRow(`SELECT COUNT(*) FROM `+from).Scan(&n))
	return n
}

func serve(t *testing.T, store fx.Option) (service *runtimetest.Service, kind *action.Kind[int, int]) {
	service = runtimetest.Env{"LASTCALL_SERVICE": "shop", "LASTCALL_DRAIN": "0s"}.Start(t, store, fx.Populate(&kind),
		periodic.Func("tick", periodic.Delay(time.Millisecond), func(context.Context) error { return nil }),
		action.Func("ship", func(c context.Context, n int) (int, error) { return n, action.Save(c, action.Progress{}, n) }))
	return service, kind
}

// shop commits orders with their operations, from several connections, and waits for those to succeed.
func shop(t *testing.T, db *sql.DB, kind *action.Kind[int, int]) {
	_, err := db.Exec(`CREATE TABLE IF NOT EXISTS orders (n INTEGER)`)
	must(t, err)
	order := func(n int) error {
		tx, err := db.Begin()
		if err != nil {
			return err
		}
		defer func() { _ = tx.Rollback() }()
		if _, err := kind.Submit(t.Context(), n, action.InTx(tx)); err != nil {
			return err
		}
		if _, err := tx.Exec(`INSERT INTO orders VALUES ($1)`, n); err != nil {
			return err
		}
		return tx.Commit()
	}
	var clients sync.WaitGroup
	for range 3 {
		clients.Go(func() {
			for n := range orders / 3 {
				if err := order(n); err != nil {
					t.Error(err)
					return
				}
			}
		})
	}
	if clients.Wait(); t.Failed() {
		t.FailNow()
	}
	storetest.Eventually(t, "all have succeeded", func() bool { return count(t, db, `lastcall_actions WHERE state = 'succeeded'`) == orders })
	if count(t, db, `lastcall_runs`) == 0 {
		t.Error("the task has not run")
	}
}

func TestTwoSQLiteDrivers(t *testing.T) {
	if err := open(t, "sqlite3", ":memory:").Ping(); err != nil {
		need.Missing(t, "needs cgo: "+err.Error())
	}
	for name, before := range map[string]func(t *testing.T, path string, own *sql.DB){
		"the store opens the file first": func(*testing.T, string, *sql.DB) {},
		"the app does":                   func(t *testing.T, _ string, own *sql.DB) { must(t, own.Ping()) },
		"a migration through modernc does": func(t *testing.T, path string, _ *sql.DB) {
			migration := open(t, "sqlite", path)
			must(t, migration.Ping())
			must(t, migration.Close())
		},
	} {
		t.Run(name, func(t *testing.T) {
			path := filepath.Join(storetest.InMemory(t), "shop.db")
			db := open(t, "sqlite3", "file:"+path+"?_busy_timeout=30000&_journal_mode=WAL")
			db.SetMaxIdleConns(0) // closing a connection would drop the locks of another copy
			before(t, path, db)
			service, kind := serve(t, sqlite.Store(path))
			shop(t, db, kind)
			if report := service.Stop(); report.ExitCode != 0 {
				t.Error(report)
			}
			if count(t, db, `orders`) != orders || count(t, db, `pragma_integrity_check WHERE integrity_check <> 'ok'`) > 0 {
				t.Error("the file is damaged")
			}
		})
	}

	t.Run("the second copy is refused", func(t *testing.T) {
		const refusal = "a second SQLite library"
		path := filepath.Join(storetest.InMemory(t), "shop.db")
		service, kind := serve(t, sqlite.Store(path))
		modernc := open(t, "sqlite", path)
		if err := modernc.Ping(); err == nil || !strings.Contains(err.Error(), refusal) {
			t.Fatal(err)
		}
		mattn := open(t, "sqlite3", path)
		shop(t, mattn, kind)
		service.Stop()
		must(t, mattn.Close())

		must(t, modernc.Ping())
		service = runtimetest.Env{"LASTCALL_SERVICE": "shop"}.Launch(t, sqlite.Store(path))
		if code := service.Wait().ExitCode; code != 3 || !strings.Contains(service.Output(), refusal) {
			t.Error(service.Output())
		}
	})
}

func TestLibPQ(t *testing.T) {
	url := pgtest.Start(t).Database(t)
	pgtest.Exec(t, url, `CREATE SCHEMA ops`)
	_, kind := serve(t, postgres.Store(url+"&search_path=ops"))
	shop(t, open(t, "postgres", url+"&search_path=public,ops"), kind)
}
