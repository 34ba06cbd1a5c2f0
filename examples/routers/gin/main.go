// Command gin mounts a gin router whose routes each have their own deadline and name.
//
//	cd examples/routers
//	go run ./gin
//	curl -i -X POST localhost:8080/reports        # 201 after 3 s
//	curl -i -X POST localhost:8080/orders/7/pay   # 504 after 2 s
package main

import (
	"context"
	"net/http"
	"time"

	"github.com/gin-gonic/gin"
	"go.uber.org/fx"

	"github.com/lastcall/lastcall/ctx"
	"github.com/lastcall/lastcall/examples/routers/shop"
	"github.com/lastcall/lastcall/runtime"
)

func main() { runtime.Main(app(shop.Work)) }

// These two functions are all the glue.

func nameRoutes(c *gin.Context) { ctx.SetRoute(c.Request, c.FullPath()) }

func deadline(d time.Duration) gin.HandlerFunc {
	return func(c *gin.Context) { c.Request = ctx.WithDeadline(c.Request, d) }
}

func app(work func(context.Context) error) fx.Option {
	handle := func(c *gin.Context) {
		if work(c.Request.Context()) == nil {
			c.Status(http.StatusCreated)
		}
	}

	gin.SetMode(gin.ReleaseMode)
	router := gin.New()
	router.Use(nameRoutes)
	router.GET("/items/:id", handle)
	router.Group("/orders", deadline(2*time.Second)).POST("/:id/pay", handle)
	router.POST("/reports", deadline(15*time.Second), handle)
	router.GET("/events", deadline(ctx.Stream), handle)
	return fx.Invoke(func(mux *runtime.Mux) { mux.Handle("/", 5*time.Second, router) })
}
