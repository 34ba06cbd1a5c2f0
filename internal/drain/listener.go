package drain

import (
	"context"
	"fmt"
	"net"
	"time"

	"github.com/lastcall/lastcall/internal/work"
)

// Listener takes, before it closes, the connections that the kernel has already
// accepted. Closing would reset them.
type Listener struct {
	net.Listener
	// Closing is called when the socket has closed, or would have if
	// descriptors had not run out. It can be called more than once.
	Closing func()

	stopping, cutting context.Context
	queue             *queue // set once it is stopping
	taken             []net.Conn
	shut              bool
	err               error
}

// Listen returns l such that it closes when stopping ends. If it cannot take all
// that is queued, it goes on trying until cutting ends.
func Listen(stopping, cutting context.Context, l net.Listener) *Listener {
	context.AfterFunc(stopping, func() {
		if tcp, ok := l.(*net.TCPListener); ok {
			// Accept closes it. A Close from here would take effect only when
			// Accept had woken, and more connections could queue meanwhile.
			_ = tcp.SetDeadline(longAgo)
		} else {
			_ = l.Close()
		}
	})
	return &Listener{Listener: l, Closing: func() {}, stopping: stopping, cutting: cutting}
}

// Accept implements net.Listener, for one goroutine.
func (l *Listener) Accept() (net.Conn, error) {
	if l.queue == nil {
		nc, err := l.Listener.Accept()
		tcp, ok := l.Listener.(*net.TCPListener)
		if err == nil || !ok || l.stopping.Err() == nil {
			return nc, err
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
	return nc, nil
}

// take closes the socket if it can take all that is queued. If descriptors have
// run out it stays open, since connections that end will free some.
func (l *Listener) take() {
	var err error
	l.taken, err = l.queue.take()
	l.Closing()
	if l.shut = err == nil; l.shut || len(l.taken) > 0 {
		return
	}
	if !work.Sleep(l.cutting, 10*time.Millisecond, nil) {
		l.queue.close()
		l.shut, l.err = true, fmt.Errorf("queued connections could not be accepted: %w", err)
	}
}

// Err says why connections were left in the queue. Call it after the last Accept.
func (l *Listener) Err() error { return l.err }
