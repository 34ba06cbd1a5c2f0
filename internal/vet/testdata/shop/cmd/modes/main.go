// Command modes is either a service or a tool.
package main

import (
	"os"
	"os/signal"

	"github.com/lastcall/lastcall/runtime"
)

func serve() { runtime.Main() }

func main() {
	if len(os.Args) == 1 {
		serve()
	}
	signal.Notify(make(chan os.Signal, 1), os.Interrupt)
}
