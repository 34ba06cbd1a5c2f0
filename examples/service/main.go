// Command service shows routes, tasks and a pool that closes last.
//
//	go run ./examples/service
//	curl -d tea localhost:8080/items
//	curl 'localhost:8080/slow?for=8s'   # and press Ctrl-C while it waits
//
// With -stuck it has a task that ignores its cancellation, which the shutdown
// names before it exits 1.
package main

import (
	"context"
	"flag"
	"time"

	"go.uber.org/fx"

	"github.com/lastcall/lastcall/periodic"
	"github.com/lastcall/lastcall/runtime"
)

var app = fx.Options(
	fx.Provide(NewPool, NewItems, NewOutbox),
	runtime.Route("POST /items", 5*time.Second, (*Items).Create),
	runtime.Route("GET /items", 5*time.Second, (*Items).List),
	runtime.Route("/slow", 15*time.Second, (*Items).CreateSlowly),
	runtime.ReadyCheck("pool", (*Pool).Ping),
	periodic.Task("items-sync", periodic.Every(5*time.Second), (*Items).Sync, periodic.RunAtStart()),
	periodic.Task("outbox", periodic.Delay(500*time.Millisecond), (*Outbox).Relay, periodic.Finish()),
)

var stuckTask = periodic.Func("stuck", periodic.Delay(time.Second), func(context.Context) error {
	time.Sleep(time.Hour)
	return nil
})

func main() {
	stuck := flag.Bool("stuck", false, "add a task that ignores its cancellation")
	flag.Parse()
	if *stuck {
		runtime.Main(app, stuckTask)
	}
	runtime.Main(app)
}
