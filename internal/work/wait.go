package work

import (
	"context"
	"time"
)

// Backoff is a wait that doubles from First to Longest. It is never below First.
type Backoff struct{ First, Longest time.Duration }

// After returns the wait after so many failures in a row, from 1.
func (b Backoff) After(failures int) time.Duration {
	d := b.First
	for ; failures > 1 && d < b.Longest; failures-- {
		d += min(d, b.Longest-d)
	}
	return d
}

// Sleep waits for d or a wake-up, and is false once c has ended. wake may be nil.
func Sleep(c context.Context, d time.Duration, wake <-chan struct{}) bool {
	if d > 0 {
		select {
		case <-c.Done():
		case <-wake:
		case <-time.After(d):
		}
	}
	return c.Err() == nil
}

// Signal leaves one wake-up in a channel with room for one.
func Signal(wake chan<- struct{}) {
	select {
	case wake <- struct{}{}:
	default:
	}
}

// Closed reports whether done has been closed.
func Closed(done <-chan struct{}) bool {
	select {
	case <-done:
		return true
	default:
		return false
	}
}
