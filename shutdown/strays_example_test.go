package shutdown_test

import (
	"net/http"
	"sync"
	"time"

	"github.com/lastcall/lastcall/shutdown"
)

func ExampleGoExempt() {
	var rates sync.Map
	startRefreshing := sync.OnceFunc(func() {
		shutdown.GoExempt(func() { // with a go statement, a shutdown would wait for it
			for range time.Tick(time.Minute) {
				rates.Clear()
			}
		})
	})
	http.HandleFunc("GET /rates", func(http.ResponseWriter, *http.Request) { startRefreshing() })
}
