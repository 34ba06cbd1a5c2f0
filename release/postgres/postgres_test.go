package postgres_test

import (
	"context"
	"strings"
	"testing"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"
	"go.uber.org/fx"

	"github.com/lastcall/lastcall/internal/store"
	"github.com/lastcall/lastcall/internal/store/pgdb"
	"github.com/lastcall/lastcall/internal/testing/pgtest"
	"github.com/lastcall/lastcall/periodic"
	"github.com/lastcall/lastcall/release/postgres"
	"github.com/lastcall/lastcall/runtime/runtimetest"
)

var env = runtimetest.Env{"LASTCALL_SERVICE": "shop", "LASTCALL_DRAIN": "0s"}

// runsATask starts a service, and returns a function that waits for a new run.
func runsATask(t *testing.T, opts ...fx.Option) (again func()) {
	ran := make(chan bool)
	env.Start(t, fx.Options(opts...), periodic.Func("job", periodic.Every(10*time.Millisecond), func(c context.Context) error {
		select {
		case ran <- true:
		case <-c.Done():
		}
		return nil
	}))
	again = func() { <-ran; <-ran }
	again()
	return again
}

func refused(t *testing.T, url, want string) string {
	t.Helper()
	s := env.Launch(t, postgres.Store(url))
	if code := s.Wait().ExitCode; code != 3 || !strings.Contains(s.Output(), want) {
		t.Fatalf("%s: exit %d, want %q in %s", url, code, want, s.Output())
	}
	return s.Output()
}

func TestStore(t *testing.T) {
	t.Parallel()
	server := pgtest.Start(t)

	t.Run("an exhausted pool does not hold it up", func(t *testing.T) {
		pool, err := pgxpool.New(t.Context(), server.Database(t)+"&pool_max_conns=1")
		if err != nil {
			t.Fatal(err)
		}
		defer pool.Close()
		only, err := pool.Acquire(t.Context())
		if err != nil {
			t.Fatal(err)
		}
		defer only.Release()
		runsATask(t, fx.Supply(pool), postgres.FromPool())
	})

	t.Run("the URL can come from the app", func(t *testing.T) {
		type config struct{ url string }
		url := server.Database(t)
		runsATask(t, fx.Supply(config{url}), postgres.StoreFrom(func(c config) string { return c.url }))
		pgtest.Exec(t, url, `SELECT FROM lastcall_tasks`)
	})

	t.Run("rights to the rows are enough", func(t *testing.T) {
		url := server.Database(t)
		pgtest.Exec(t, url, `REVOKE CREATE ON SCHEMA public FROM PUBLIC; CREATE USER app PASSWORD '`+pgtest.Password+`'`)
		limited := strings.Replace(url, "//postgres:", "//app:", 1)
		refused(t, limited, "lastcall schema")
		pgtest.Exec(t, url, store.Schema(pgdb.Dialect)+`GRANT SELECT, INSERT, UPDATE, DELETE ON ALL TABLES IN SCHEMA public TO app`)
		runsATask(t, postgres.Store(" "+limited+"\n"))
	})

	t.Run("search_path chooses the schema", func(t *testing.T) {
		url := server.Database(t)
		pgtest.Exec(t, url, `CREATE SCHEMA ops`)
		runsATask(t, postgres.Store(url+"&search_path=ops"))
		pgtest.Exec(t, url, `SELECT FROM ops.lastcall_tasks`)
	})

	t.Run("an option that the server refuses fails the start", func(t *testing.T) {
		url := server.Database(t)
		refused(t, url+"&schema=public", "unrecognized configuration parameter")
		refused(t, url+"&statement_timeout=soon", "invalid value")
	})

	t.Run("a database that cannot hold all text fails the start", func(t *testing.T) {
		url := server.Database(t)
		pgtest.Exec(t, url, `CREATE DATABASE latin ENCODING 'LATIN1' TEMPLATE template0`)
		refused(t, url+"&dbname=latin", "the store needs UTF8")
	})

	t.Run("what a pooler refuses fails the start", func(t *testing.T) {
		url := server.Pooler(t, server.Database(t))
		refused(t, strings.Replace(url, pgtest.Password, "wrong", 1), "authentication failed")
		refused(t, url+"&search_path=ops", "unsupported startup parameter")
	})

	t.Run("no error shows a password", func(t *testing.T) {
		host, port, _ := strings.Cut(server.Addr, ":")
		for url, want := range map[string]string{
			"postgres://postgres:hunter2@" + server.Addr + "/postgres":             "authentication failed",
			"postgres://postgres:" + pgtest.Password + "@" + server.Addr + "/nope": "does not exist",
			"postgres://postgres:x/hunter2@" + server.Addr + "/postgres":           "not valid",
			"postgres://" + server.Addr + "/hunter2@" + server.Addr + "/db":        "not valid",
			"postgres://postgres:hunter2%@" + server.Addr + "/postgres":            "not valid",
			"postgres://postgres:hunter2@" + server.Addr + "/?sslmode=no":          "not valid",
			"host=" + host + " port=" + port + " password='hunter2":                "not valid",
			"host=" + host + " port=" + port + " password=x hunter2 user=u":        "not valid",
			" ": "empty",
		} {
			if out := refused(t, url, want); strings.Contains(out, "hunter2") || strings.Contains(out, pgtest.Password) {
				t.Errorf("%s: %s", url, out)
			}
		}
	})

	t.Run("it outlives a restart of the server", func(t *testing.T) {
		again := runsATask(t, postgres.Store(server.Database(t)))
		server.Stop()
		server.Resume()
		again()
	})
}
