//go:build !unix

package drain

import "net"

// closeAfterQueue only closes l, since there is no accept here that does not wait.
func closeAfterQueue(l *net.TCPListener) []net.Conn {
	_ = l.Close()
	return nil
}
