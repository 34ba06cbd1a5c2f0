package runtime_test

import (
	"context"
	"fmt"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"go.uber.org/fx"
	"go.uber.org/zap"

	"github.com/lastcall/lastcall/release"
	"github.com/lastcall/lastcall/release/action"
	"github.com/lastcall/lastcall/release/sqlite"
	"github.com/lastcall/lastcall/runtime"
	"github.com/lastcall/lastcall/runtime/runtimetest"
)

func needsClient(*client) *Items { return nil }

func TestAMistakeInWiringGetsOneLine(t *testing.T) {
	store := sqlite.Store(filepath.Join(t.TempDir(), "store.db"))
	echo := func(_ context.Context, i int) (int, error) { return i, nil }
	route := runtime.Route("/", time.Second, (*Items).Create)
	for says, mistake := range map[string]fx.Option{
		"missing type: *runtime_test.Items; add a constructor to fx.Provide":                            route,
		"runtime_test.needsClient: missing type: *runtime_test.client; add a constructor to fx.Provide": fx.Options(route, fx.Provide(needsClient)),
		"*zap.Logger is provided twice: bring your own logger with fx.Replace or fx.Decorate":           fx.Provide(zap.NewNop),
		"*store.Replica is provided twice: a service has one store":                                     fx.Options(store, store),
		"*action.Kind[int,int] is provided twice: give each kind of action its own pair of types":       fx.Options(store, action.Func("a", echo), action.Func("b", echo)),
		"a store needs the service's name, which keeps it apart from others: set LASTCALL_SERVICE":      store,
	} {
		if r := (runtimetest.Env{}).Launch(t, mistake).Wait(); fmt.Sprint(r.Err) != "start failed: "+says {
			t.Errorf("want %q, got %q", says, r.Err)
		}
	}
}

func TestACycleThroughTheStoreIsAnError(t *testing.T) {
	cycle := fx.Options(release.FromStore(),
		fx.Provide(func(*release.State) *client { return nil }),
		sqlite.StoreFrom(func(*client) string { return filepath.Join(t.TempDir(), "store.db") }))
	for _, err := range []error{runtime.Validate(cycle), (runtimetest.Env{}).Launch(t, cycle).Wait().Err} {
		if !strings.Contains(fmt.Sprint(err), "cycle") {
			t.Errorf("got %v", err)
		}
	}
}
