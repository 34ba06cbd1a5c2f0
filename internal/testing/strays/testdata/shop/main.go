// Command shop leaves strays behind: in main, in its module and in a sibling.
package main

import (
	"flag"
	"io"
	"net/http"
	"shop/orders"
	"time"

	"example.com/mail"
	"go.uber.org/fx"

	"github.com/lastcall/lastcall/runtime"
)

var crowd = flag.Int("crowd", 0, "goroutines that a constructor starts")

func main() {
	flag.Parse()
	runtime.Main(
		fx.Invoke(func() {
			for range *crowd {
				go func() { select {} }()
			}
		}),
		fx.Invoke(func(m *runtime.Mux, s fx.Shutdowner) {
			m.Handle("/", time.Second, http.HandlerFunc(func(http.ResponseWriter, *http.Request) {
				r, _ := io.Pipe()
				go io.ReadAll(r)
				orders.Place()
				mail.Queue()
				s.Shutdown()
			}))
		}),
	)
}
