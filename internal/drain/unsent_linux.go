package drain

import (
	"net"
	"syscall"

	"golang.org/x/sys/unix"
)

// unsent returns the bytes that the peer of a half-closed connection has yet to get.
func unsent(nc net.Conn) (n int) {
	if socket, ok := nc.(syscall.Conn); ok {
		if raw, err := socket.SyscallConn(); err == nil {
			_ = raw.Control(func(fd uintptr) { n, _ = unix.IoctlGetInt(int(fd), unix.SIOCOUTQ) })
		}
	}
	return max(0, n-1) // the close counts as a byte
}
