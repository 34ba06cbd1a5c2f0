// Command legacy is a service that does not use lastcall yet.
package main

import (
	"context"
	"log"
	"os"
	"os/signal"

	"github.com/gin-gonic/gin"
)

var stops = []os.Signal{os.Interrupt}

func main() {
	c, _ := signal.NotifyContext(context.Background(), stops...) // want signal: signal.NotifyContext
	go func() {
		err := new(gin.Engine).Run() // want server: Mux.Handle
		log.Fatal(err)               // want exit: goroutine.*worker.Run
	}()
	<-c.Done()
	os.Exit(0)
}
