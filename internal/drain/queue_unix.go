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

// queue is the connections that the kernel has accepted for a listener.
type queue struct {
	listener *net.TCPListener
	next     *os.File // accepted, and not yet a net.Conn, which takes a second descriptor
}

// take accepts what is queued, without waiting, and closes the listener. After an
// error, which says what the process has run out of, it can be called again.
func (q *queue) take() (conns []net.Conn, err error) {
	for range longestQueue {
		if q.next == nil {
			q.next, err = q.accept()
		}
		if q.next != nil {
			var nc net.Conn
			if nc, err = net.FileConn(q.next); err == nil {
				conns = append(conns, nc)
			}
		}
		if exhausted(err) {
			return conns, err
		}
		if q.next != nil {
			_ = q.next.Close()
			q.next = nil
		} else if !errors.Is(err, syscall.EINTR) && !errors.Is(err, syscall.ECONNABORTED) {
			break
		}
	}
	q.close()
	return conns, nil
}

func exhausted(err error) bool {
	errno, _ := errors.AsType[syscall.Errno](err)
	return errno == syscall.EMFILE || errno == syscall.ENFILE || errno == syscall.ENOBUFS || errno == syscall.ENOMEM
}

func (q *queue) accept() (f *os.File, err error) {
	raw, err := q.listener.SyscallConn()
	if err != nil {
		return nil, err
	}
	closed := raw.Control(func(socket uintptr) {
		syscall.ForkLock.RLock() // until it is closed on exec
		defer syscall.ForkLock.RUnlock()
		var fd int
		if fd, _, err = syscall.Accept(int(socket)); err == nil {
			syscall.CloseOnExec(fd)
			f = os.NewFile(uintptr(fd), "")
		}
	})
	return f, errors.Join(closed, err)
}

func (q *queue) close() {
	_ = q.listener.Close()
	if q.next != nil {
		_ = q.next.Close()
	}
}
