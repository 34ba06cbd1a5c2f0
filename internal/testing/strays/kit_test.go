// Package strays tests what becomes of the goroutines that nobody registered. Its
// tests are not parallel, since foreign labels are judged only in a lone service.
package strays

import (
	"context"
	"net/http"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"go.uber.org/fx"

	"github.com/lastcall/lastcall/runtime"
	"github.com/lastcall/lastcall/runtime/runtimetest"
	"github.com/lastcall/lastcall/shutdown"
)

// With the defaults, the workers stage of an idle service begins and ends at these times.
const (
	drained = 3 * time.Second
	spent   = 23 * time.Second
)

// bubble runs a test in virtual time. The channel is closed when the test has ended.
func bubble(t *testing.T, name string, test func(t *testing.T, over chan struct{})) {
	t.Run(name, func(t *testing.T) {
		synctest.Test(t, func(t *testing.T) {
			over := make(chan struct{})
			t.Cleanup(func() { close(over) })
			test(t, over)
		})
	})
}

func send(until <-chan struct{}) { <-until }

func descend(depth int, then func()) {
	if depth == 0 {
		then()
		return
	}
	descend(depth-1, then)
}

func route(handle func(context.Context)) fx.Option {
	return runtime.RouteFunc("GET /", time.Minute, func(_ http.ResponseWriter, r *http.Request) { handle(r.Context()) })
}

// requested returns a service that has answered one request.
func requested(t *testing.T, handle func(context.Context), opts ...fx.Option) *runtimetest.Service {
	t.Helper()
	s := runtimetest.Start(t, route(handle), fx.Options(opts...))
	get(t, s)
	return s
}

func get(t *testing.T, s *runtimetest.Service) {
	t.Helper()
	if res := s.Call("GET", "/", ""); res.Status != http.StatusOK {
		t.Fatalf("%+v", res)
	}
}

// warnings returns the functions that the log has warned of.
func warnings(s *runtimetest.Service) (functions []string) {
	for _, e := range s.Log("") {
		if strings.Contains(e.Msg, "a pool or a worker would be better") {
			functions = append(functions, e.Fields["goroutine"])
		}
	}
	return functions
}

// wantNamed stops s, and wants exit code 1 with components that match these, in order.
func wantNamed(t *testing.T, s *runtimetest.Service, prefixes ...string) shutdown.Report {
	t.Helper()
	r := s.Stop()
	if r.ExitCode != 1 || !slices.EqualFunc(r.Unfinished, prefixes, func(u shutdown.Unfinished, p string) bool { return strings.HasPrefix(u.Component, p) }) {
		t.Fatalf("want exit 1 for %q, got: %v", prefixes, r)
	}
	return r
}

// wantNone stops s, and wants it to wait for no goroutine and to mention none.
func wantNone(t *testing.T, s *runtimetest.Service) {
	t.Helper()
	if r := s.Stop(); r.ExitCode != 0 || r.Stages[shutdown.Workers] >= time.Second || warnings(s) != nil {
		t.Errorf("after %v and warnings of %q: %v", r.Stages[shutdown.Workers], warnings(s), r)
	}
}
