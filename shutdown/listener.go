package shutdown

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"runtime/pprof"
	"sync"
	"sync/atomic"

	"go.uber.org/zap"

	"github.com/lastcall/lastcall/internal/work"
)

// Listener is a server that takes part in the listeners stage.
type Listener struct {
	// Addr is the TCP address to listen on, unless Socket is given.
	Addr   string
	Socket net.Listener
	// Serve blocks until Stop is called. Returning before that fails the service.
	Serve func(net.Listener) error
	// Stop stops accepting and waits for accepted work. Its context is cancelled
	// when the budget ends. An error, or not having returned by then, is reported.
	Stop func(context.Context) error
	// Exact says that Stop returns an error whenever it cuts work, so that it is
	// clean if it returns nil soon after the budget's end.
	Exact bool
	// Close, if set, cuts what is left when Stop has overrun. It is not awaited.
	Close func()
}

type listener struct {
	Listener
	work    work.Work
	served  chan struct{} // closed when Serve has returned
	stopped atomic.Bool   // Stop has returned
	closing sync.Once
}

// AddListener adds a server. Its socket opens after the OnStart hooks, and it
// stops alongside the service's own. Call it from a constructor or OnStart hook.
// Under LASTCALL_RUN it is neither served nor stopped.
func (sd *Coordinator) AddListener(name string, l Listener) error {
	sd.mu.Lock()
	defer sd.mu.Unlock()
	switch {
	case l.Serve == nil || l.Stop == nil || l.Addr == "" && l.Socket == nil:
		return fmt.Errorf("listener %s: set Serve, Stop, and Addr or Socket", name)
	case sd.opening:
		return fmt.Errorf("listener %s: the service has started; add it from a constructor or an OnStart hook", name)
	}
	sd.listeners = append(sd.listeners, &listener{Listener: l, work: work.Work{Kind: work.Listener, Name: name}, served: make(chan struct{})})
	return nil
}

// open ends the start. Every socket is bound before any work begins, so that a
// port in use finds nothing to undo.
func (sd *Coordinator) open(c context.Context) (err error) {
	sd.mu.Lock()
	sd.opening = true
	listeners := sd.listeners
	sd.mu.Unlock()
	if sd.engine.OneOff != "" {
		listeners = nil
	}
	for _, l := range listeners {
		if l.Socket == nil {
			if l.Socket, err = new(net.ListenConfig).Listen(c, "tcp", l.Addr); err != nil {
				return fmt.Errorf("%v: %w", l.work, err)
			}
		}
		sd.Log().Info("listening", l.work.Field(), zap.Stringer("addr", l.Socket.Addr()))
	}
	sd.engine.Survey()
	for _, fn := range sd.afterStart {
		fn()
	}

	sd.mu.Lock()
	if sd.engine.Stopping() {
		sd.mu.Unlock()
		return nil
	}
	sd.opened = listeners
	sd.stage.Store(int32(Ready)) // before anything can ask
	close(sd.engine.Started)
	for _, l := range sd.opened {
		go sd.serve(l)
	}
	sd.mu.Unlock()
	if sd.engine.OneOff == "" {
		sd.Log().Info("ready")
	}
	return nil
}

// closeUnserved closes the sockets of a start that did not get to serve them.
func (sd *Coordinator) closeUnserved() {
	sd.mu.Lock()
	unserved := sd.listeners[len(sd.opened):]
	sd.mu.Unlock()
	for _, l := range unserved {
		if l.Socket != nil {
			_ = l.Socket.Close()
		}
	}
}

func (sd *Coordinator) serve(l *listener) {
	pprof.SetGoroutineLabels(sd.engine.Labelled(context.Background())) // which its handlers inherit
	work.Protect(func() error { return l.Serve(l.Socket) }, func(err error) {
		defer close(l.served)
		if work.IsPanic(err) || sd.Stage() < Listeners {
			sd.Fail(l.work.String(), cmp.Or(err, errors.New("it stopped serving")))
		}
	})
}

func (sd *Coordinator) stopListeners() {
	for _, l := range sd.opened {
		stop := l.stop
		if !l.Exact {
			stop = failsIfLate(stop)
		}
		run, _ := sd.engine.Admit(context.Background(), l.work) // never refused
		go sd.mustSucceed(run, stop, func() { sd.cutConnections(l) })
	}
	sd.engine.PassLabelled(work.ListenersClosed)
}

func (l *listener) stop(c context.Context) error {
	err := l.Stop(c)
	_ = l.Socket.Close()
	<-l.served
	l.stopped.Store(true)
	return err
}

// cutListeners cuts the connections of the listeners that have not stopped.
func (sd *Coordinator) cutListeners() {
	for _, l := range sd.opened {
		if !l.stopped.Load() {
			sd.cutConnections(l)
		}
	}
}

func (sd *Coordinator) cutConnections(l *listener) {
	if l.Close != nil {
		l.closing.Do(func() { sd.goLogged(l.work.String(), l.Close) })
	}
}
