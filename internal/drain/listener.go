package drain

import (
	"context"
	"net"
	"time"
)

// listener takes, before it closes, the connections that the
// kernel has already accepted. Closing would reset them.
type listener struct {
	net.Listener
	server *Server
	shut   bool
	queued []net.Conn
}

func newListener(s *Server, l net.Listener) *listener {
	context.AfterFunc(s.stopping, func() {
		if tcp, ok := l.(*net.TCPListener); ok {
			// Accept closes it. A Close from here would take effect only when
			// Accept had woken, and more connections could queue meanwhile.
			_ = tcp.SetDeadline(time.Unix(1, 0))
		} else {
			_ = l.Close()
		}
	})
	return &listener{Listener: l, server: s}
}

func (d *listener) Accept() (net.Conn, error) {
	if !d.shut {
		nc, err := d.Listener.Accept()
		if err == nil {
			return d.server.track(nc), nil
		}
		if d.server.stopping.Err() == nil {
			return nil, err
		}
		d.shut = true
		if tcp, ok := d.Listener.(*net.TCPListener); ok {
			d.queued = closeAfterQueue(tcp)
		}
	}
	if len(d.queued) == 0 {
		return nil, net.ErrClosed
	}
	nc := d.queued[0]
	d.queued = d.queued[1:]
	return d.server.track(nc), nil
}
