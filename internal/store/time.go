package store

import (
	"sync"
	"time"
)

// Time is microseconds since the Unix epoch, by the store's clock. 0 is never.
type Time int64

// At returns the first Time that is not before t, and 0 for the zero time.
func At(t time.Time) Time {
	if t.IsZero() {
		return 0
	}
	return Time(t.Add(time.Microsecond - 1).UnixMicro())
}

// Time returns t in the local zone, and the zero time for 0.
func (t Time) Time() time.Time {
	if t == 0 {
		return time.Time{}
	}
	return time.UnixMicro(int64(t))
}

// Add returns t+d.
func (t Time) Add(d time.Duration) Time { return t + Time(d.Microseconds()) }

// Sub returns t-u.
func (t Time) Sub(u Time) time.Duration { return t.Time().Sub(u.Time()) }

// clock follows the store's clock on the monotonic one, and never runs ahead of it.
type clock struct {
	mu   sync.Mutex
	read Time
	at   time.Time
}

// observe takes a reading that was asked for at sent and has just arrived. One
// that was slow to arrive does not replace a better one, unless it proves that
// the store's clock was set back.
func (k *clock) observe(read Time, sent time.Time) {
	k.mu.Lock()
	defer k.mu.Unlock()
	now := time.Now()
	if k.read == 0 || read > k.read.Add(now.Sub(k.at)) || read < k.read.Add(sent.Sub(k.at)) {
		k.read, k.at = read, now
	}
}

func (k *clock) now() Time {
	k.mu.Lock()
	defer k.mu.Unlock()
	if k.read == 0 {
		return 0
	}
	return k.read.Add(time.Since(k.at))
}
