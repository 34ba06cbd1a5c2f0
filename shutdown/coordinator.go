// Package shutdown stops a service in stages and reports what was left undone.
//
// Unlike a list of stop hooks, it knows what is running: every request, task
// and job passes one gate and is tracked until it returns. So each stage ends
// the moment its work does, and whatever overruns is named. The sequence is
// Coordinator.stop, in stages.go.
//
// Service authors need CloseLast, Incomplete and AddListener. The rest is for
// the runtime and for packages that run work of their own.
package shutdown

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"time"

	"go.uber.org/zap"
)

// Coordinator runs one service from its start to its report. Its methods are
// safe to call from any goroutine.
type Coordinator struct {
	started, stopping chan struct{}
	hurried           chan struct{} // wakes the sequence when the timeline moves
	stage             atomic.Int32
	log               atomic.Pointer[zap.Logger]
	relay             relay
	born              time.Time

	mu sync.Mutex
	tracker
	ledger
	settings       Settings
	timeline       timeline
	listeners      []*listener
	opening        bool        // the list of listeners is final
	serves         []*listener // that list, if the start succeeded
	afterStart     []func()
	hooks, closers []closer
	atExit         []func(context.Context)
	exiting        bool // that list is final
}

// New returns a Coordinator that has not started.
func New(s Settings, log *zap.Logger) *Coordinator {
	sd := &Coordinator{
		started:  make(chan struct{}),
		stopping: make(chan struct{}),
		hurried:  make(chan struct{}, 1),
		born:     time.Now(),
	}
	sd.init()
	sd.Configure(s, log)
	return sd
}

// Configure replaces the settings and the logger, for a Coordinator that had to
// exist before they were known. A shutdown under way keeps its timings.
func (sd *Coordinator) Configure(s Settings, log *zap.Logger) {
	sd.log.Store(sd.relay.wrap(log.WithOptions(sd.OnFatal())))
	sd.mu.Lock()
	defer sd.mu.Unlock()
	sd.settings = s
}

// Settings returns the timings in force.
func (sd *Coordinator) Settings() Settings {
	sd.mu.Lock()
	defer sd.mu.Unlock()
	return sd.settings
}

// Log returns the service's logger in a form that a stuck output cannot hold
// up. Whatever a stage waits for should log through it.
func (sd *Coordinator) Log() *zap.Logger { return sd.log.Load() }

// Stage returns the present stage.
func (sd *Coordinator) Stage() Stage { return Stage(sd.stage.Load()) }

// Started is closed when the hooks have run and background work may begin. It
// stays open if the start fails or is cancelled, so select on Stopping too.
func (sd *Coordinator) Started() <-chan struct{} { return sd.started }

// AwaitStart waits for Started or Stopping, and reports whether the service started.
func (sd *Coordinator) AwaitStart() bool {
	if sd.Stage() == Starting {
		select {
		case <-sd.started:
		case <-sd.stopping:
		}
	}
	select {
	case <-sd.started:
		return true
	default:
		return false
	}
}

// AfterStart has fn called when the hooks have run and the sockets are open, just
// before the service is ready; or at once, if that has happened. It must not block.
func (sd *Coordinator) AfterStart(fn func()) {
	sd.mu.Lock()
	late := sd.opening
	if !late {
		sd.afterStart = append(sd.afterStart, fn)
	}
	sd.mu.Unlock()
	if late {
		fn()
	}
}

// Stopping is closed at the notice, when the shutdown begins.
func (sd *Coordinator) Stopping() <-chan struct{} { return sd.stopping }

// Run calls start, opens the listeners, waits for a shutdown to begin, carries
// it out and logs the report. A shutdown cancels start's context. Call it once.
//
// If terminationLog names a file that exists, a short report is written there.
func (sd *Coordinator) Run(start func(context.Context) error, terminationLog string) Report {
	if run, err := sd.Admit(context.Background(), NewWork(starting, "")); err == nil {
		go func() {
			defer run.Done()
			defer sd.closeUnserved()
			run.doOrFail(func(c context.Context) error {
				if err := start(c); err != nil {
					return err
				}
				return sd.open(c)
			}, func(err error) bool {
				// In a hurry the cause is in the report already.
				return run.c.Err() != nil && (errors.Is(err, context.Canceled) || sd.plan().hurried)
			})
		}()
	}
	<-sd.stopping
	sd.stop()
	sd.exit()
	return sd.announce(terminationLog)
}

// Stop begins the shutdown, unless it has begun, and returns at once. When it
// has returned, the gate is closed to new background work.
func (sd *Coordinator) Stop(cause string) {
	sd.mu.Lock()
	defer sd.mu.Unlock()
	sd.notice(cause)
}

// Exit is Stop with an exit code. The first code other than 0 stands, unless the
// shutdown is incomplete or a component failed. One outside 0–255 becomes 3.
func (sd *Coordinator) Exit(cause string, code int) {
	if code < 0 || code > 255 {
		code = ExitFailed
	}
	sd.mu.Lock()
	defer sd.mu.Unlock()
	if sd.asked == 0 {
		sd.asked = code
	}
	sd.notice(cause)
}

// Fail logs that a component failed and begins the shutdown, which ends in exit
// code 3 at best.
func (sd *Coordinator) Fail(component string, err error) {
	sd.Log().Error(component+" failed", ErrorFields(err)...)
	sd.mu.Lock()
	defer sd.mu.Unlock()
	if sd.failure == nil {
		sd.failure = &failure{component, err}
	}
	sd.notice(component + " failed")
}

// Hurry gives up waiting, and begins the shutdown if need be: the drain wait and
// the budget end now, and the close grace after grace at most.
func (sd *Coordinator) Hurry(cause string, grace time.Duration) {
	sd.mu.Lock()
	defer sd.mu.Unlock()
	sd.notice(cause)
	sd.timeline.hurry(time.Now(), grace)
	select {
	case sd.hurried <- struct{}{}:
	default:
	}
}
