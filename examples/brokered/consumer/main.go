// Command consumer handles orders from NATS JetStream. A shutdown under load
// loses none of them, and has none delivered again.
//
//	cd examples/brokered
//	go run ./consumer   # and press Ctrl-C while it works
//
// It embeds a NATS server with a backlog of orders, unless -nats names one.
package main

import (
	"flag"

	"go.uber.org/fx"

	"github.com/lastcall/lastcall/runtime"
	"github.com/lastcall/lastcall/runtime/worker"
)

var natsURL = flag.String("nats", "", "the URL of a NATS server (default: an embedded one)")

func main() {
	flag.Parse()
	runtime.Main(
		fx.Provide(NewJetStream, NewOrders),
		worker.Consume("orders", 16, (*Orders).Fetch, (*Orders).Handle),
	)
}
