//go:build unix

package rolling

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"os"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/robfig/cron/v3"
	"go.uber.org/fx"
	"go.uber.org/zap"

	"github.com/lastcall/lastcall/internal/testing/pgtest"
	"github.com/lastcall/lastcall/shutdown"
)

// usual is the shop as a careful team writes it with fx, robfig/cron and
// http.Server.Shutdown. It has lastcall's drain wait, readiness flip and total
// time. A unique row gives each slot to one replica of the active release, and an
// action is a goroutine that the shutdown waits for.
type usual struct {
	*shop
	log      *zap.Logger
	pool     *pgxpool.Pool
	server   http.Server
	cron     *cron.Cron
	running  sync.WaitGroup // the server and the actions
	stopping atomic.Bool
}

func usualMain(cfg config) {
	defaults := shutdown.DefaultSettings()
	fx.New(
		fx.NopLogger, fx.StopTimeout(cfg.Drain+defaults.Budget+defaults.CloseGrace),
		fx.Supply(cfg), fx.Provide(newShop, zap.NewProduction),
		fx.Invoke(func(s *shop, log *zap.Logger, hooks fx.Lifecycle) {
			u := &usual{shop: s, log: log, cron: cron.New(cron.WithSeconds())}
			hooks.Append(fx.Hook{OnStart: u.start, OnStop: u.stop})
		}),
	).Run()
}

func (u *usual) start(context.Context) (err error) {
	if u.pool, err = pgxpool.New(context.Background(), u.Database); err != nil {
		return err
	}
	for _, t := range u.Tasks {
		if _, err := u.cron.AddFunc(fmt.Sprintf("*/%.0f * * * * *", t.Period.Seconds()), func() { u.tick(t) }); err != nil {
			return err
		}
	}
	mux := http.NewServeMux()
	mux.HandleFunc("POST /items", u.create)
	mux.HandleFunc("POST /slow", u.slow)
	mux.HandleFunc("POST /exports/{id}", u.accept)
	mux.HandleFunc("GET /ready", func(w http.ResponseWriter, _ *http.Request) {
		if u.stopping.Load() {
			w.WriteHeader(http.StatusServiceUnavailable)
		}
	})
	u.server.Handler = mux
	l, err := net.Listen("tcp", os.Getenv("LASTCALL_ADDR"))
	if err != nil {
		return err
	}
	u.running.Go(func() {
		if err := u.server.Serve(l); !errors.Is(err, http.ErrServerClosed) {
			u.log.Fatal("serve", zap.Error(err))
		}
	})
	u.cron.Start()
	u.log.Info("listening", zap.String("listener", "http"), zap.Stringer("addr", l.Addr()))
	return nil
}

// stop is bounded by fx.StopTimeout.
func (u *usual) stop(c context.Context) error {
	u.stopping.Store(true)
	jobs := u.cron.Stop()
	time.Sleep(u.Drain)
	err := u.server.Shutdown(c)
	<-jobs.Done()
	u.running.Wait()
	u.pool.Close()
	return err
}

func (u *usual) tick(t task) {
	c, slot := context.Background(), time.Now().Truncate(t.Period)
	claim, err := u.pool.Exec(c, `INSERT INTO slots SELECT $1, $2 FROM active WHERE release = $3 ON CONFLICT DO NOTHING`, t.Name, slot, u.Release)
	if err == nil && claim.RowsAffected() == 1 {
		err = u.run(c, t, slot)
	}
	if err != nil {
		u.log.Error("run failed", zap.Error(err))
	}
}

func (u *usual) accept(w http.ResponseWriter, r *http.Request) {
	in := u.order(r)
	u.running.Go(func() { _, _ = u.export(context.Background(), in) }) // it fails only if cancelled
	w.WriteHeader(http.StatusAccepted)
}

const usualSchema = `CREATE TABLE slots (task TEXT, slot TIMESTAMPTZ, PRIMARY KEY (task, slot));
	CREATE TABLE active AS SELECT '' AS release`

func usualPromote(t *testing.T, database, name string) {
	pgtest.Exec(t, database, `UPDATE active SET release = '`+name+`'`)
}
