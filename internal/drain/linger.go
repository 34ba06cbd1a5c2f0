package drain

import (
	"context"
	"errors"
	"net"
	"os"
	"time"
)

// largeTraffic is the bytes from which a proxy may hold much of a connection's answers.
const largeTraffic = 64 << 10

// Linger is how an HTTP/2 connection is closed during a shutdown.
//
// Its client acknowledges data as it reads it. If that reaches a closed socket, the
// kernel resets the connection, and drops what has yet to be delivered.
type Linger struct {
	Traffic    int64         // the bytes that the connection has carried
	Silent     time.Duration // how long its client has been
	StallAfter time.Duration
}

// Close ends what nc sends, and closes it once its client has done so, or sooner:
//
//	while                          it closes
//	the kernel has data to send    when none has gone for StallAfter
//	it has none, after much        when the client has been silent for a fifth of StallAfter,
//	traffic                        or StallAfter later, since pings look no different
//	it has none, after little      at once
//
// It reports whether it left data unsent, and whether that was because c ended.
func (l Linger) Close(c context.Context, nc net.Conn) (left, cut bool) {
	defer nc.Close()
	if half, ok := nc.(interface{ CloseWrite() error }); !ok || half.CloseWrite() != nil {
		return false, false
	}
	queued, moved, heard := unsent(nc), time.Now(), time.Now().Add(-l.Silent)
	for discard := make([]byte, 512); ; {
		if now := unsent(nc); now < queued {
			queued, moved = now, time.Now()
		}
		delivered := queued == 0 && (l.Traffic < largeTraffic || time.Since(heard) >= l.StallAfter/5)
		if delivered || time.Since(moved) >= l.StallAfter || c.Err() != nil {
			return queued > 0, queued > 0 && c.Err() != nil
		}
		_ = nc.SetReadDeadline(time.Now().Add(20 * time.Millisecond))
		if _, err := nc.Read(discard); err == nil {
			heard = time.Now()
		} else if !errors.Is(err, os.ErrDeadlineExceeded) {
			return false, false
		}
	}
}
