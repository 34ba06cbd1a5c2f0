// Package postgres is a store in PostgreSQL, for a fleet. It creates its own
// tables, and works behind a transaction-mode pooler.
package postgres

import (
	"github.com/jackc/pgx/v5/pgxpool"
	"go.uber.org/fx"

	"github.com/lastcall/lastcall/internal/store"
	"github.com/lastcall/lastcall/internal/store/pgdb"
	"github.com/lastcall/lastcall/internal/store/storefx"
)

// Store gives each slot to one of the replicas that share the database at url,
// which may also be key=value pairs. LASTCALL_SERVICE must be set.
//
// A wrong URL or password fails the start. A database that cannot be reached
// does not: requests are served, and tasks wait for it.
func Store(url string) fx.Option {
	return storefx.Module(address(url).open)
}

// A method, since a closure would be named in errors after Store's caller.
type address string

func (a address) open() (store.DB, error) { return pgdb.OpenURL(string(a)) }

// StoreFrom is Store with the URL from a function or method of T, which fx
// injects, such as the app's configuration.
func StoreFrom[T any](url func(T) string) fx.Option {
	return storefx.ModuleFrom(url, pgdb.OpenURL)
}

// FromPool is Store for the database of the app's own *pgxpool.Pool. It connects
// as the pool does, with its credentials and hooks, but on connections of its
// own: a pool that is exhausted or closed cannot cost the replica its lease.
func FromPool() fx.Option { return storefx.Module(openLike) }

func openLike(pool *pgxpool.Pool) (store.DB, error) {
	config := pool.Config()
	config.MaxConns = pgdb.Conns
	return pgdb.Open(config)
}
