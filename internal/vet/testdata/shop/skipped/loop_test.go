package skipped

import "time"

func inTest() {
	go func() {
		for range time.Tick(time.Second) {
			println()
		}
	}()
}
