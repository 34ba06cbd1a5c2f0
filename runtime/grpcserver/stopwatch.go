package grpcserver

import (
	"sync/atomic"
	"time"
)

// origin lets a stopwatch keep a monotonic time in one word.
var origin = time.Now()

// stopwatch is safe for concurrent use. Reset it before it is read.
type stopwatch struct{ since atomic.Int64 }

func (w *stopwatch) reset() { w.since.Store(int64(time.Since(origin))) }

func (w *stopwatch) elapsed() time.Duration {
	return time.Since(origin) - time.Duration(w.since.Load())
}
