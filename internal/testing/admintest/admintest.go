// Package admintest is shared by the tests of admin and telemetry.
package admintest

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"slices"
	"testing"
	"time"

	"go.uber.org/fx"

	"github.com/lastcall/lastcall/periodic"
	"github.com/lastcall/lastcall/runtime/runtimetest"
)

// Call asks the admin listener in memory. Headers are names and values.
func Call(t testing.TB, s *runtimetest.Service, method, path string, headers ...string) runtimetest.Response {
	t.Helper()
	req, err := http.NewRequestWithContext(t.Context(), method, "http://localhost"+path, nil)
	if err != nil {
		t.Fatal(err)
	}
	for pair := range slices.Chunk(headers, 2) {
		req.Header.Set(pair[0], pair[1])
	}
	if host := req.Header.Get("Host"); host != "" {
		req.Host = host
	}
	res, err := s.Admin.Do(req)
	if err != nil {
		t.Fatal(err)
	}
	defer res.Body.Close()
	body, err := io.ReadAll(res.Body)
	if err != nil {
		t.Fatal(err)
	}
	return runtimetest.Response{Status: res.StatusCode, Header: res.Header, Body: string(body)}
}

// Nothing is a task that succeeds.
func Nothing(context.Context) error { return nil }

// Tenants adds the tasks tenant-000000 and so on, which run at the start and then yearly.
func Tenants(n int, run func(context.Context) error) fx.Option {
	return fx.Invoke(func(s *periodic.Scheduler) (err error) {
		for i := 0; i < n && err == nil; i++ {
			err = s.Add(fmt.Sprintf("tenant-%06d", i), periodic.Delay(365*24*time.Hour), run)
		}
		return err
	})
}
