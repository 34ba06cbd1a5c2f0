// Command echo mounts an echo router whose routes each have their own deadline and name.
//
//	cd examples/routers
//	go run ./echo
//	curl -i -X POST localhost:8080/reports        # 201 after 3 s
//	curl -i -X POST localhost:8080/orders/7/pay   # 504 after 2 s
package main

import (
	"context"
	"errors"
	"net/http"
	"time"

	"github.com/labstack/echo/v5"
	"go.uber.org/fx"

	"github.com/lastcall/lastcall/ctx"
	"github.com/lastcall/lastcall/examples/routers/shop"
	"github.com/lastcall/lastcall/runtime"
)

func main() { runtime.Main(app(shop.Work)) }

// These two functions are all the glue.

func nameRoutes(next echo.HandlerFunc) echo.HandlerFunc {
	return func(c *echo.Context) error {
		ctx.SetRoute(c.Request(), c.Path())
		err := next(c)
		if ended := c.Request().Context().Err(); ended != nil && errors.Is(err, ended) {
			return nil // for a 504 or a 503, where echo would answer 500
		}
		return err
	}
}

func deadline(d time.Duration) echo.MiddlewareFunc {
	return func(next echo.HandlerFunc) echo.HandlerFunc {
		return func(c *echo.Context) error {
			c.SetRequest(ctx.WithDeadline(c.Request(), d))
			return next(c)
		}
	}
}

func app(work func(context.Context) error) fx.Option {
	handle := func(c *echo.Context) error {
		if err := work(c.Request().Context()); err != nil {
			return err
		}
		return c.NoContent(http.StatusCreated)
	}

	router := echo.New()
	router.Use(nameRoutes)
	router.GET("/items/:id", handle)
	router.Group("/orders", deadline(2*time.Second)).POST("/:id/pay", handle)
	router.POST("/reports", handle, deadline(15*time.Second))
	router.GET("/events", handle, deadline(ctx.Stream))
	return fx.Invoke(func(mux *runtime.Mux) { mux.Handle("/", 5*time.Second, router) })
}
