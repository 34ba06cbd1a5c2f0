package release

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"go.uber.org/fx"
	"go.uber.org/zap"

	"github.com/lastcall/lastcall/internal/wiring"
	"github.com/lastcall/lastcall/internal/work"
	"github.com/lastcall/lastcall/shutdown"
)

// Module provides *State from Settings, a *shutdown.Coordinator and, if the app
// has one, a [Source]. The runtime includes it.
var Module = fx.Provide(newState)

const (
	startWait  = time.Second      // how long the start waits to learn the role
	staleAfter = 30 * time.Second // how long an answer outlives its source
)

type params struct {
	fx.In
	Settings  Settings
	Shutdown  *shutdown.Coordinator
	Lifecycle fx.Lifecycle
	Source    Source `optional:"true"`
}

func newState(p params) *State {
	s := &State{settings: p.Settings}
	source := p.Source
	if source != nil && p.Settings.Role != "" {
		p.Shutdown.Log().Warn("LASTCALL_ROLE overrides the role source", zap.String("role", p.Settings.Role))
		source = nil
	}
	if path, ok := p.Settings.RoleFile(); ok {
		source = fileSource(path)
	}
	if source == nil {
		s.active.Store(p.Settings.Role == "" || Role(p.Settings.Role) == Active)
		return s
	}
	w := &watcher{state: s, source: source, sd: p.Shutdown, answered: make(chan struct{}, 1)}
	p.Lifecycle.Append(fx.StartHook(w.start))
	return s
}

// watcher turns a source's reports into changes of role.
//
//	state       the role is      becomes
//	waiting     standby          answering or failing, at the first report
//	answering   the last given   failing, at an error
//	failing     as it was        answering, at a role; after staleAfter the role is standby
type watcher struct {
	state    *State
	source   Source
	sd       *shutdown.Coordinator
	answered chan struct{}

	mu      sync.Mutex
	last    Role        // as the source gave it
	failing *time.Timer // runs from the first of a series of failures
	closed  bool
}

func (w *watcher) start(c context.Context) error {
	watching, cancel := context.WithCancel(context.Background())
	done := make(chan struct{})
	go work.Protect(func() error { w.source.Watch(watching, w.report); return nil }, func(err error) {
		defer close(done)
		if err != nil {
			w.sd.Fail("role source", err)
		}
		w.report("", errors.New("it stopped watching"))
	})
	w.sd.CloseLast("role source", func(context.Context) error {
		w.close()
		cancel()
		<-done
		return nil
	})
	if wiring.Of(w.sd).Engine.OneOff != "" {
		return w.awaitRole(c)
	}
	select {
	case <-w.answered:
	case <-time.After(startWait):
		w.sd.Log().Warn("standby until the role source answers")
	case <-c.Done():
	}
	return nil
}

// awaitRole is for a process that runs one task at once, and so cannot begin as a standby.
func (w *watcher) awaitRole(c context.Context) error {
	for {
		select {
		case <-w.answered:
		case <-c.Done():
			return fmt.Errorf("the role source has given no role: %w", c.Err())
		}
		w.mu.Lock()
		known := w.failing == nil
		w.mu.Unlock()
		if known {
			return nil
		}
	}
}

func (w *watcher) report(role Role, err error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	defer work.Signal(w.answered)
	if w.closed {
		return
	}
	if err != nil {
		w.fail(err)
		return
	}
	if w.failing != nil {
		w.failing.Stop()
		w.failing = nil
		w.sd.Log().Info("the role source answers again")
	}
	if role != w.last && role != "" && !role.known() {
		w.sd.Log().Warn("the role is neither active nor standby, which means standby", zap.String("role", string(role)))
	}
	w.last = role
	w.become(role)
}

func (w *watcher) fail(err error) {
	if w.failing != nil {
		return
	}
	w.sd.Log().Warn("the role source is failing", append(work.ErrorFields(err), zap.String("role", string(w.state.Role())))...)
	var this *time.Timer
	this = time.AfterFunc(staleAfter, func() {
		w.mu.Lock()
		defer w.mu.Unlock()
		if w.failing == this && !w.closed {
			w.sd.Log().Error("standby: the role source has failed for "+staleAfter.String(), work.ErrorFields(err)...)
			w.become(Standby)
		}
	})
	w.failing = this
}

func (w *watcher) become(role Role) {
	if role != Active {
		role = Standby
	}
	if role != w.state.Role() {
		w.sd.Log().Info("role changed", zap.String("role", string(role)))
		if err := work.Recover(func() error { w.state.set(role); return nil }); err != nil {
			w.sd.Fail("role follower", err)
		}
	}
}

func (w *watcher) close() {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.closed = true
	if w.failing != nil {
		w.failing.Stop()
	}
}
