// Command outbox relays events from a SQLite table. A shutdown lets the batch in
// progress commit and begins no other, so a deploy never sends an event twice.
//
//	go run ./examples/outbox
//	curl -d tea localhost:8080/orders   # and press Ctrl-C after "batch begun"
//
// With -db the data outlasts the process. With -to each batch is posted to a
// URL as JSON; without, it is logged after two seconds.
package main

import (
	"flag"
	"time"

	"go.uber.org/fx"

	"github.com/lastcall/lastcall/periodic"
	"github.com/lastcall/lastcall/runtime"
)

var (
	dbPath = flag.String("db", "", "the database file (default: a temporary one)")
	target = flag.String("to", "", "the URL to post batches to (default: the log)")
)

func main() {
	flag.Parse()
	runtime.Main(
		fx.Provide(NewDB, NewOrders, NewOutbox),
		runtime.Route("POST /orders", 5*time.Second, (*Orders).Create),
		// The timeout is within the budget, so a batch ends before the database closes.
		periodic.Task("outbox", periodic.Delay(200*time.Millisecond), (*Outbox).Relay, periodic.Finish(), periodic.Timeout(15*time.Second)),
	)
}
