package ctx_test

import (
	"context"
	"errors"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"go.uber.org/zap"
	"go.uber.org/zap/zaptest/observer"

	"github.com/lastcall/lastcall/ctx"
	"github.com/lastcall/lastcall/internal/scope"
)

func TestAccessorsAreSafeOnAnyContext(t *testing.T) {
	c := context.Background()
	ctx.Logger(c).Info("goes nowhere")
	_, bounded := ctx.Remaining(c)
	_, inRun := ctx.RunOf(c)
	if bounded || inRun || ctx.Route(c) != "" || ctx.RequestID(c) != "" {
		t.Error("a bare context has details")
	}
}

func TestRemainingStopsAtZero(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c, cancel := context.WithTimeout(t.Context(), 3*time.Second)
		defer cancel()
		for _, want := range []time.Duration{3 * time.Second, time.Second, 0} {
			if got, ok := ctx.Remaining(c); got != want || !ok {
				t.Errorf("got %v, %v, want %v", got, ok, want)
			}
			time.Sleep(2 * time.Second)
		}
	})
}

func TestCausesAreCancellationsAndDistinct(t *testing.T) {
	for _, cause := range []error{ctx.ErrShutdown, ctx.ErrDemoted, ctx.ErrLeaseLost} {
		if !errors.Is(cause, context.Canceled) || errors.Is(cause, context.DeadlineExceeded) {
			t.Errorf("%v is not a plain cancellation", cause)
		}
	}
	if errors.Is(ctx.ErrDemoted, ctx.ErrShutdown) {
		t.Error("a demotion passes for a shutdown")
	}
}

func TestOnlyASaneRequestIDIsKept(t *testing.T) {
	for given, kept := range map[string]bool{"abc-123": true, "": false, "two words": false, "\x1b[2J": false, "é": false, strings.Repeat("x", 129): false} {
		r := httptest.NewRequest(http.MethodGet, "/", nil)
		r.Header.Set("X-Request-Id", given)
		core, logs := observer.New(zap.InfoLevel)
		c := context.WithoutCancel(scope.NewRequest(r.Context(), zap.New(core), "GET /", r.Header["X-Request-Id"]))
		ctx.Logger(c).Info("")

		id, fields := ctx.RequestID(c), logs.All()[0].ContextMap()
		if (id == given) != kept || !kept && len(id) != 16 || fields["request_id"] != id || fields["route"] != "GET /" {
			t.Errorf("%q gave the id %q and the fields %v", given, id, fields)
		}
	}
}
