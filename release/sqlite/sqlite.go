// Package sqlite is a store in one file, for the processes of one machine. It
// needs no set-up and no cgo.
package sqlite

import (
	"go.uber.org/fx"

	"github.com/lastcall/lastcall/internal/store"
	"github.com/lastcall/lastcall/internal/store/sqlitedb"
	"github.com/lastcall/lastcall/internal/store/storefx"
)

// Store gives each slot to one of the processes that share the file at path,
// and keeps runs and actions across restarts. The file and its folder are
// created if need be; they must be on a local disk. LASTCALL_SERVICE must be set.
func Store(path string) fx.Option {
	return storefx.Module(file(path).open)
}

// StoreFrom is Store with the path from a function or method of T, which fx
// injects, such as the app's configuration.
func StoreFrom[T any](path func(T) string) fx.Option {
	return storefx.ModuleFrom(path, sqlitedb.Open)
}

// A method, since a closure would be named in errors after Store's caller.
type file string

func (f file) open() (store.DB, error) { return sqlitedb.Open(string(f)) }
