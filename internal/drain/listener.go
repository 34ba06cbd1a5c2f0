package drain

import (
	"context"
	"fmt"
	"net"
	"time"

	"github.com/lastcall/lastcall/internal/work"
)

// listener takes, before it closes, the connections that the
// kernel has already accepted. Closing would reset them.
type listener struct {
	net.Listener
	server *Server
	queue  *queue // set once the server is stopping
	taken  []net.Conn
	shut   bool
}

func newListener(s *Server, l net.Listener) *listener {
	context.AfterFunc(s.stopping, func() {
		if tcp, ok := l.(*net.TCPListener); ok {
			// Accept closes it. A Close from here would take effect only when
			// Accept had woken, and more connections could queue meanwhile.
			_ = tcp.SetDeadline(longAgo)
		} else {
			_ = l.Close()
		}
	})
	return &listener{Listener: l, server: s}
}

func (l *listener) Accept() (net.Conn, error) {
	if l.queue == nil {
		nc, err := l.Listener.Accept()
		if err == nil {
			return l.server.track(nc), nil
		}
		tcp, ok := l.Listener.(*net.TCPListener)
		if !ok || l.server.stopping.Err() == nil {
			return nil, err
		}
		l.queue = &queue{listener: tcp}
	}
	for len(l.taken) == 0 {
		if l.shut {
			return nil, net.ErrClosed
		}
		l.take()
	}
	nc := l.taken[0]
	l.taken = l.taken[1:]
	return l.server.track(nc), nil
}

// take closes the listener if it can take all that is queued. If descriptors have
// run out it stays open, since connections that end will free some.
func (l *listener) take() {
	var err error
	l.taken, err = l.queue.take()
	l.server.beginClosing()
	if l.shut = err == nil; l.shut || len(l.taken) > 0 {
		return
	}
	if !work.Sleep(l.server.cutting, 10*time.Millisecond, nil) {
		l.queue.close()
		l.shut, l.server.unserved = true, fmt.Errorf("queued connections could not be accepted: %w", err)
	}
}
