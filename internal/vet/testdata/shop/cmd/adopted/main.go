package main

import (
	"context"
	"log"
	"net"
	"net/http"
	"os"
	"os/signal"
	"syscall"
	"time"

	"example.com/shop/items"
	"go.uber.org/fx"

	"github.com/lastcall/lastcall/periodic"
	"github.com/lastcall/lastcall/release/action"
	"github.com/lastcall/lastcall/runtime"
	"github.com/lastcall/lastcall/runtime/worker"
	"github.com/lastcall/lastcall/shutdown"
)

func main() {
	if len(os.Args) > 1 {
		log.Fatal("nothing has started yet")
	}
	signals := make(chan os.Signal, 1)
	signal.Notify(signals, syscall.SIGHUP)
	signal.Notify(signals, syscall.SIGHUP, syscall.SIGTERM) // want signal: runtime.Main
	go http.ListenAndServe(":6060", nil)                    // want server: runtime.AddServer

	runtime.Main(
		fx.Provide(newDB),
		periodic.Task("sync", (*items.Items).Sync), // want context: the task uses .*\(at items/items.go:\d+\)
		periodic.Task("commit", (*items.Items).Commit),
		periodic.Func("report", newReport()),
		worker.Func("ticks", ticks),
		worker.Func("batches", batches),
		action.Func("export", func(context.Context) error {
			os.Exit(1) // want exit: os.Exit in this action
			return nil
		}),
	)
}

func newDB() fx.Hook {
	log.Fatal("no database") // want exit: constructor or hook
	return fx.Hook{OnStop: func(context.Context) error {
		os.Exit(0) // want exit: constructor or hook
		return nil
	}}
}

func newReport() func(context.Context) error {
	return func(context.Context) error {
		go println() // want goroutine: the task does not wait
		return nil
	}
}

func ticks(context.Context) {
	for range time.Tick(time.Minute) { // want loop: Every\(time.Minute\)
		println()
	}
}

func batches(c context.Context, rows chan int) {
	flush := time.Tick(time.Second)
	for {
		select {
		case row := <-rows:
			println(row)
		case <-flush:
		case <-c.Done():
			return
		}
	}
}

func listener(s *http.Server) shutdown.Listener {
	return shutdown.Listener{Serve: func(l net.Listener) error { return s.Serve(l) }}
}
