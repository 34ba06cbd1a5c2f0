package worker

import (
	"time"

	"github.com/lastcall/lastcall/shutdown"
)

// backoff is a wait that doubles from first to longest.
type backoff struct{ first, longest, last time.Duration }

func (b *backoff) next() time.Duration {
	b.last = max(b.first, b.last+min(b.last, b.longest-b.last))
	return b.last
}

func (b *backoff) reset() { b.last = 0 }

// pause waits for d or the notice, and reports whether more work may start.
func pause(sd *shutdown.Coordinator, d time.Duration) bool {
	select {
	case <-time.After(d):
	case <-sd.Stopping():
	}
	return !stopping(sd)
}

func stopping(sd *shutdown.Coordinator) bool { return sd.Stage() >= shutdown.Notice }
