package contract_test

import (
	"net/http"
	"testing"
	"time"

	"go.uber.org/fx"

	"github.com/lastcall/lastcall/ctx"
	"github.com/lastcall/lastcall/internal/testing/contract"
	"github.com/lastcall/lastcall/runtime"
)

func handler(work contract.Work) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		if work(r.Context()) == nil {
			w.WriteHeader(http.StatusNoContent)
		}
	}
}

func TestTheMux(t *testing.T) {
	contract.HTTP(func(work contract.Work) fx.Option {
		return fx.Options(
			runtime.RouteFunc("GET /items/{id}", 5*time.Second, handler(work)),
			runtime.RouteFunc("POST /orders/{id}/pay", 2*time.Second, handler(work)),
			runtime.RouteFunc("POST /reports", 15*time.Second, handler(work)),
			runtime.RouteFunc("GET /events", ctx.Stream, handler(work)))
	}, "{id}").Run(t, contract.Transports...)
}

type opaque struct{ http.ResponseWriter }

func TestAServeMuxMountedBehindMiddleware(t *testing.T) {
	contract.HTTP(func(work contract.Work) fx.Option {
		router := http.NewServeMux()
		router.Handle("GET /items/{id}", handler(work))
		router.Handle("/orders/{id}/pay", ctx.Deadline(2*time.Second)(handler(work)))
		router.Handle("POST /reports", ctx.Deadline(15*time.Second)(handler(work)))
		router.Handle("GET /events", ctx.Deadline(ctx.Stream)(handler(work)))
		return fx.Invoke(func(mux *runtime.Mux, s *runtime.Server) {
			mux.Handle("/", 5*time.Second, router)
			s.Handler = http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { mux.ServeHTTP(opaque{w}, r) })
		})
	}, "{id}").Run(t, contract.Transports...)
}
