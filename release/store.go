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
	return fx.Provide(fx.Annotate(storeSource, fx.ParamTags(`optional:"true"`)))
}

func storeSource(r *store.Replica) (Source, error) {
	if r == nil {
		return nil, errors.New("release.FromStore needs a store: add sqlite.Store or postgres.Store")
	}
	hint := sync.OnceFunc(func() { r.Log.Warn("standby until a release is named with `lastcall promote`") })
	return sourceFunc(func(c context.Context, report func(Role, error)) {
		r.WatchActive(c, func(active string, err error) {
			if active == "" && err == nil {
				hint()
			}
			if active == r.Release {
				report(Active, err)
			} else {
				report(Standby, err)
			}
		})
	}), nil
}
