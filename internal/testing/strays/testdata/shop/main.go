// Command shop leaves strays behind: in main, in its module and in a sibling.
package main

import (
	"flag"
	"io"
	"net/http"
	"time"

	"go.uber.org/fx"

	"example.com/mail"
	"github.com/lastcall/lastcall/runtime"
	"shop/orders"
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
