// Command tool is no service, so its signals, exits and foreground loops are its own.
package main

import (
	"os"
	"os/signal"
	"time"
)

func main() {
	signals := make(chan os.Signal, 1)
	signal.Notify(signals, os.Interrupt)
	go func() {
		<-signals
		os.Exit(1)
	}()
	for range time.Tick(time.Second) {
		println()
	}
}
