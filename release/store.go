package release

import (
	"context"
	"errors"
	"sync"

	"go.uber.org/fx"

	"github.com/lastcall/lastcall/internal/store"
)

// FromStore takes the role from the app's store: the process is active while its
// release is the one that `lastcall promote` last named. Until the first
// promotion every release is standby.
func FromStore() fx.Option {
	type params struct {
		fx.In
		Replica *store.Replica `optional:"true"`
	}
	return fx.Provide(func(p params) (Source, error) {
		if p.Replica == nil {
			return nil, errors.New("release.FromStore needs a store: add sqlite.Store or postgres.Store")
		}
		return storeSource{p.Replica}, nil
	})
}

type storeSource struct{ *store.Replica }

func (s storeSource) Watch(c context.Context, report func(Role, error)) {
	var hint sync.Once
	s.WatchActive(c, func(active string, err error) {
		if active == "" && err == nil {
			hint.Do(func() { s.Log.Warn("standby until a release is named with `lastcall promote`") })
		}
		if active == s.Release {
			report(Active, err)
		} else {
			report(Standby, err)
		}
	})
}
