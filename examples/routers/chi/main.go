// Command chi mounts a chi router whose routes each have their own deadline and name.
//
//	cd examples/routers
//	go run ./chi
//	curl -i -X POST localhost:8080/reports        # 201 after 3 s
//	curl -i -X POST localhost:8080/orders/7/pay   # 504 after 2 s
package main

import (
	"context"
	"net/http"
	"time"

	"github.com/go-chi/chi/v5"
	"go.uber.org/fx"

	"github.com/lastcall/lastcall/ctx"
	"github.com/lastcall/lastcall/examples/routers/shop"
	"github.com/lastcall/lastcall/runtime"
)

func main() { runtime.Main(app(shop.Work)) }

// nameRoutes is all the glue: for deadlines, chi takes ctx.Deadline as it is.
func nameRoutes(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		ctx.SetRoute(r, chi.RouteContext(r.Context()).Routes.Find(chi.NewRouteContext(), r.Method, r.URL.Path))
		next.ServeHTTP(w, r)
	})
}

func app(work func(context.Context) error) fx.Option {
	handle := func(w http.ResponseWriter, r *http.Request) {
		if work(r.Context()) == nil {
			w.WriteHeader(http.StatusCreated)
		}
	}

	router := chi.NewRouter()
	router.Use(nameRoutes)
	router.Get("/items/{id}", handle)
	router.Route("/orders", func(orders chi.Router) {
		orders.Use(ctx.Deadline(2 * time.Second))
		orders.Post("/{id}/pay", handle)
	})
	router.With(ctx.Deadline(15*time.Second)).Post("/reports", handle)
	router.With(ctx.Deadline(ctx.Stream)).Get("/events", handle)
	return fx.Invoke(func(mux *runtime.Mux) { mux.Handle("/", 5*time.Second, router) })
}
