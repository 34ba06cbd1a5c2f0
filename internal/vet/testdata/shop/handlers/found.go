package handlers

import (
	"context"
	"log"
	"net/http"
	"sync"

	"example.com/shop/items"
	"github.com/gin-gonic/gin"
	"github.com/labstack/echo/v4"
)

func send(context.Context) error { return nil }

func Plain(w http.ResponseWriter, r *http.Request) {
	go send(r.Context())          // want goroutine: the handler does not wait.*worker.Jobs
	go send(context.Background()) // want goroutine: handler
	send(context.TODO())          // want context: context.TODO\(\).*the request's context
	log.Fatalf("no")              // want exit: log.Fatalf in this handler
	audit()
	items.Notify(r.Context()) // want goroutine: \(at items/items.go:\d+\)
}

func audit() {
	send(context.Background()) // want context: handler
}

func NeverWaits(w http.ResponseWriter, r *http.Request) {
	var wg sync.WaitGroup
	wg.Go(func() {}) // want goroutine: handler
	result := make(chan error, 1)
	go func() { result <- nil }() // want goroutine: handler
}

func Gin(*gin.Context) {
	go audit() // want goroutine: handler
}

func Echo(echo.Context) error {
	return send(context.Background()) // want context: handler
}

type UnimplementedShopServer struct{}

func (UnimplementedShopServer) Buy(context.Context) error { return nil }

type shop struct{ UnimplementedShopServer }

func (*shop) Buy(context.Context) error {
	go audit() // want goroutine: handler
	return nil
}

func (*shop) Open() { go audit() }

type TillServer interface{ Pay(context.Context) error }

func RegisterTillServer(any, TillServer) {}

type till struct{}

func (till) Pay(context.Context) error {
	return send(context.Background()) // want context: handler
}

func init() { RegisterTillServer(nil, till{}) }

func GinKept(c *gin.Context) {
	_ = context.WithoutCancel(c) // want context: gin reuses
}
