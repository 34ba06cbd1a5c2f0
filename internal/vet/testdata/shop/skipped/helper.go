package skipped

import (
	"testing"
	"time"
)

func Helper(*testing.T) {
	go func() {
		for range time.Tick(time.Second) {
			println()
		}
	}()
}
