package testutil

import "time"

func Start() {
	go func() {
		for range time.Tick(time.Second) {
			println()
		}
	}()
}
