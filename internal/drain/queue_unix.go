//go:build unix

package drain

import (
	"errors"
	"net"
	"os"
	"syscall"
)

// longestQueue ends the loop if clients dial faster than it can accept.
const longestQueue = 1 << 16

// closeAfterQueue accepts what is queued on l, without waiting, and closes it.
func closeAfterQueue(l *net.TCPListener) (conns []net.Conn) {
	var fds []int
	if raw, err := l.SyscallConn(); err == nil {
		_ = raw.Control(func(socket uintptr) {
			syscall.ForkLock.RLock() // until they are closed on exec
			defer syscall.ForkLock.RUnlock()
			for range longestQueue {
				fd, _, err := syscall.Accept(int(socket))
				if err == nil {
					syscall.CloseOnExec(fd)
					fds = append(fds, fd)
				} else if !errors.Is(err, syscall.EINTR) && !errors.Is(err, syscall.ECONNABORTED) {
					return
				}
			}
		})
	}
	_ = l.Close()

	for _, fd := range fds {
		f := os.NewFile(uintptr(fd), "")
		if nc, err := net.FileConn(f); err == nil {
			conns = append(conns, nc)
		}
		_ = f.Close()
	}
	return conns
}
