package telemetry_test

import (
	"context"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"go.uber.org/fx"

	"github.com/lastcall/lastcall/internal/testing/admintest"
	"github.com/lastcall/lastcall/internal/testing/pgtest"
	"github.com/lastcall/lastcall/internal/testing/storetest"
	"github.com/lastcall/lastcall/periodic"
	"github.com/lastcall/lastcall/release/action"
	"github.com/lastcall/lastcall/runtime/runtimetest"
)

var onStore = runtimetest.Env{"LASTCALL_SERVICE": "shop", "LASTCALL_DRAIN": "0s"}

func TestASuccessOutlivesItsReplica(t *testing.T) {
	t.Parallel()
	const success, next = "task_last_success_timestamp_seconds{sync}", "task_next_run_timestamp_seconds{sync}"
	server := pgtest.Start(t)
	proxy := server.Proxy(t, server.Database(t))
	place := storetest.Place{Address: proxy.URL, Server: server}
	task := periodic.Func("sync", periodic.Delay(24*time.Hour), admintest.Nothing)
	first := onStore.Start(t, modules, place.Option(), task)
	storetest.Eventually(t, "it has run", func() bool { return scrape(t, first)[success] > 0 })
	first.Stop()

	second := onStore.Start(t, modules, place.Option(), task)
	storetest.Eventually(t, "the successor knows of the run", func() bool {
		m := scrape(t, second)
		return m["store_up{}"] == 1 && m[success] > 0 && m[next]-m[success] > 86000 && m["task_runs_total{succeeded,sync}"] == 0
	})
	proxy.Hang()
	scrape(t, second).expect(t, metrics{"store_up{}": 0, next: absent, "task_paused{sync}": 0})
}

func TestActions(t *testing.T) {
	t.Parallel()
	place := storetest.Place{Address: filepath.Join(t.TempDir(), "store.db")}
	var export *action.Kind[int, int]
	app := fx.Options(modules, place.Option(), fx.Populate(&export),
		action.Func("export", func(_ context.Context, n int) (int, error) { return n, nil }))
	standby := runtimetest.Env{"LASTCALL_SERVICE": "shop", "LASTCALL_DRAIN": "0s", "LASTCALL_ROLE": "standby"}.Start(t, app)
	if _, err := export.Submit(t.Context(), 1); err != nil {
		t.Fatal(err)
	}
	storetest.Eventually(t, "it waits", func() bool {
		m := scrape(t, standby)
		return m["actions{export,pending}"] == 1 && m["actions_stranded{export}"] == 1
	})

	provider, spans := recorded(t)
	active := onStore.Start(t, app, provider)
	storetest.Eventually(t, "it has run", func() bool {
		m := scrape(t, active)
		return m["actions{export,succeeded}"] == 1 && m["actions_stranded{export}"] == 0 && m["action_runs_total{export,succeeded}"] == 1
	})
	active.Stop()
	if got := spans(); !slices.Equal(got, []string{"action export succeeded", "closer actions succeeded", "closer claims succeeded", "closer store succeeded"}) {
		t.Errorf("spans %q", got)
	}
}
