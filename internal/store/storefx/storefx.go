// Package storefx puts a store into an app.
package storefx

import (
	"context"
	"errors"

	"go.uber.org/fx"

	"github.com/lastcall/lastcall/internal/store"
	"github.com/lastcall/lastcall/release"
	"github.com/lastcall/lastcall/shutdown"
)

// Module provides a *store.Replica, given a constructor of a store.DB. The
// replica starts before, and closes after, whatever depends on it.
func Module(open any) fx.Option {
	return fx.Module("store",
		// With fx.Private, fx would miss a cycle through open, and overflow the stack.
		fx.Provide(newReplica, open),
		fx.Invoke(showRole))
}

// ModuleFrom is Module for a store whose address comes from a T of the app.
func ModuleFrom[T any](address func(T) string, open func(string) (store.DB, error)) fx.Option {
	if address == nil {
		return fx.Error(errors.New("StoreFrom: the function is nil"))
	}
	return Module(func(config T) (store.DB, error) { return open(address(config)) })
}

func newReplica(db store.DB, s release.Settings, sd *shutdown.Coordinator, lc fx.Lifecycle) (*store.Replica, error) {
	r := &store.Replica{DB: db, Service: s.Service, Release: s.Release, Term: store.Term(s.Lease), Log: sd.Log()}
	sd.CloseLast("store", func(c context.Context) error {
		r.Close(c)
		return db.Close()
	})
	if s.Service == "" {
		return nil, errors.New("a store needs the service's name, which keeps it apart from others: set LASTCALL_SERVICE")
	}
	lc.Append(fx.StartHook(r.Start))
	return r, nil
}

// showRole is apart from newReplica because the role may come from the replica.
func showRole(r *store.Replica, state *release.State, sd *shutdown.Coordinator) {
	r.Role = func() string {
		if sd.Stage() >= shutdown.Notice {
			return store.Stopping
		}
		return string(state.Role())
	}
	state.Follow(func(release.Role) { r.Refresh() })
}
