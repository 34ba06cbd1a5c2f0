//go:build unix

package rolling

import (
	"context"
	"errors"
	"net/http"
	"testing"
	"time"

	"go.uber.org/fx"

	"github.com/lastcall/lastcall/ctx"
	"github.com/lastcall/lastcall/internal/store"
	"github.com/lastcall/lastcall/internal/store/pgdb"
	"github.com/lastcall/lastcall/internal/testing/storetest"
	"github.com/lastcall/lastcall/periodic"
	"github.com/lastcall/lastcall/release"
	"github.com/lastcall/lastcall/release/action"
	"github.com/lastcall/lastcall/release/postgres"
	"github.com/lastcall/lastcall/runtime"
)

// lastcallMain is the shop on lastcall.
func lastcallMain(cfg config) {
	runtime.Main(
		postgres.Store(cfg.Database), release.FromStore(),
		fx.Supply(cfg), fx.Provide(newShop),
		runtime.Route("POST /items", 20*time.Second, (*shop).create),
		runtime.Route("POST /slow", time.Minute, (*shop).slow),
		action.Register("export", (*shop).export, action.Concurrency(200)),
		fx.Invoke(func(s *shop, mux *runtime.Mux, exports *action.Kind[export, struct{}]) {
			mux.Handle("POST /exports/{id}", 20*time.Second, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
				exports.Accept(w, r, "/exports", s.order(r))
			}))
		}),
		fx.Invoke(func(s *shop, scheduler *periodic.Scheduler) (err error) {
			for _, t := range cfg.Tasks {
				err = errors.Join(err, scheduler.Add(t.Name, periodic.Every(t.Period), func(c context.Context) error {
					run, _ := ctx.RunOf(c)
					return s.run(c, t, run.Slot)
				}, periodic.Jitter(shortPeriod)))
			}
			return err
		}),
	)
}

// lastcallPromote does what `lastcall promote` does.
func lastcallPromote(t *testing.T, database, name string) {
	db, err := pgdb.OpenURL(database)
	must(t, err)
	defer db.Close()
	must(t, store.Prepare(t.Context(), db))
	storetest.Eventually(t, name+" has a live replica", func() bool {
		_, err = store.Promote(t.Context(), db, service, name, false)
		return !errors.Is(err, store.ErrNoReplica)
	})
	must(t, err)
}
