// Package storetest runs one test on every kind of store.
package storetest

import (
	"os"
	"path/filepath"
	"testing"
	"time"

	"go.uber.org/fx"

	"github.com/lastcall/lastcall/internal/store"
	"github.com/lastcall/lastcall/internal/store/pgdb"
	"github.com/lastcall/lastcall/internal/store/sqlitedb"
	"github.com/lastcall/lastcall/internal/store/storefx"
	"github.com/lastcall/lastcall/internal/testing/pgtest"
)

// Place is an empty database.
type Place struct {
	Address string         // a path or a URL
	Server  *pgtest.Server // nil for SQLite
}

// Open returns a new handle on the database, closed when the test ends.
func (p Place) Open(t testing.TB) store.DB {
	t.Helper()
	db, err := p.open()
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = db.Close() })
	return db
}

// Option is sqlite.Store or postgres.Store for the database.
func (p Place) Option() fx.Option { return storefx.Module(p.open) }

func (p Place) open() (store.DB, error) {
	if p.Server == nil {
		return sqlitedb.Open(p.Address)
	}
	return pgdb.OpenURL(p.Address)
}

// Suite is tests by name.
type Suite map[string]func(*testing.T, Place)

// Run runs each test on a database of its own: on SQLite, on PostgreSQL, and on
// PostgreSQL behind PgBouncer.
func (s Suite) Run(t *testing.T) {
	t.Run("sqlite", func(t *testing.T) {
		t.Parallel()
		s.On(t, func(t *testing.T) Place { return Place{Address: filepath.Join(InMemory(t), "store.db")} })
	})
	t.Run("postgres", func(t *testing.T) {
		t.Parallel()
		server := pgtest.Start(t)
		s.On(t, func(t *testing.T) Place { return Place{server.Database(t), server} })
	})
	t.Run("pgbouncer", func(t *testing.T) {
		t.Parallel()
		server := pgtest.Start(t)
		s.On(t, func(t *testing.T) Place { return Place{server.Pooler(t, server.Database(t)), server} })
	})
}

// InMemory returns a folder that avoids the disk where it can: on a busy one, a flush can outlast a lease.
func InMemory(t *testing.T) string {
	dir, err := os.MkdirTemp("/dev/shm", "storetest")
	if err != nil {
		return t.TempDir()
	}
	t.Cleanup(func() { _ = os.RemoveAll(dir) })
	return dir
}

// On runs each test on a place of its own. They mostly wait, so they all run at
// once, whatever -parallel says.
func (s Suite) On(t *testing.T, place func(*testing.T) Place) {
	done := make(chan bool)
	for name, test := range s {
		go func() { done <- t.Run(name, func(t *testing.T) { test(t, place(t)) }) }()
	}
	for range s {
		<-done
	}
}

// Eventually waits for a condition, and fails the test after a minute.
func Eventually(t testing.TB, what string, holds func() bool) {
	t.Helper()
	for end := time.Now().Add(time.Minute); !holds(); time.Sleep(10 * time.Millisecond) {
		if time.Now().After(end) {
			t.Fatal("gave up waiting until " + what)
		}
	}
}
