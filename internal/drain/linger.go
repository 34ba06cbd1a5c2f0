package drain

import (
	"context"
	"net"
	"time"
)

// LingerFrom is the traffic from which an HTTP/2 connection is worth a [Linger].
const LingerFrom = 64 << 10

// Linger ends what nc sends, and closes it only when its client does, when that has
// been silent for first or later for silence, or when c ends.
//
// An HTTP/2 client acknowledges data as it reads it. If that reaches a closed socket,
// the kernel resets the connection, and drops what it has yet to deliver.
func Linger(c context.Context, nc net.Conn, first, silence time.Duration) {
	defer nc.Close()
	if half, ok := nc.(interface{ CloseWrite() error }); !ok || half.CloseWrite() != nil {
		return
	}
	defer context.AfterFunc(c, func() { _ = nc.Close() })()
	discard := make([]byte, 512)
	for wait := first; nc.SetReadDeadline(time.Now().Add(wait)) == nil; wait = silence {
		if _, err := nc.Read(discard); err != nil {
			return
		}
	}
}
