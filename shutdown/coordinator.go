// Package shutdown stops a service in stages and reports what was left undone.
//
// Unlike a list of stop hooks, it knows what is running: every request, task
// and job passes one gate and is tracked until it returns. So each stage ends
// the moment its work does, and whatever overruns is named. The sequence is
// Coordinator.stop, in stages.go.
//
// Most services need only [Coordinator.CloseLast] and [Coordinator.Incomplete].
// A server other than net/http's joins in by [Coordinator.AddListener] and
// [Coordinator.Admit].
package shutdown

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"go.uber.org/zap"

	"github.com/lastcall/lastcall/internal/wiring"
	"github.com/lastcall/lastcall/internal/work"
)

// Coordinator runs one service from its start to its report. Its methods are
// safe to call from any goroutine.
type Coordinator struct {
	private
	engine  *work.Engine
	hurried chan struct{} // wakes the sequence when the timeline moves
	running atomic.Bool   // Run has been called
	stage   atomic.Int32
	log     atomic.Pointer[zap.Logger]
	relay   relay

	mu             sync.Mutex // taken before the engine's
	settings       Settings
	timeline       timeline
	listeners      []*listener
	opening        bool        // the list of listeners is final
	opened         []*listener // that list, if the start succeeded
	afterStart     []func()
	hooks, closers []closer
	atExit         []func(context.Context)
	exiting        bool // that list is final

	// What the report will say.
	cause                 string
	exitCode              int // the exit code that was asked for
	failure               error
	entered               [Close + 1]time.Time
	unfinished, abandoned ledger
}

// New returns a Coordinator that has not started. The runtime provides one, so
// this is for a test of a constructor, or a program without the runtime.
func New(s Settings, log *zap.Logger) *Coordinator {
	sd := &Coordinator{engine: work.NewEngine(), hurried: make(chan struct{}, 1)}
	*wiring.Of(sd) = controls{Engine: sd.engine, sd: sd}
	wiring.Of(sd).Configure(s, log)
	return sd
}

// Log returns the service's logger in a form that a stuck output cannot hold
// up. Whatever a stage waits for should log through it.
func (sd *Coordinator) Log() *zap.Logger { return sd.log.Load() }

// Stage returns the present stage.
func (sd *Coordinator) Stage() Stage { return Stage(sd.stage.Load()) }

// Started is closed when the hooks have run and background work may begin. It
// stays open if the start fails or is cancelled, so select on Stopping too.
func (sd *Coordinator) Started() <-chan struct{} { return sd.engine.Started }

// Stopping is closed at the notice, when the shutdown begins.
func (sd *Coordinator) Stopping() <-chan struct{} { return sd.engine.Notice.Done() }

// Run calls start, opens the listeners, waits for a shutdown to begin, carries
// it out and logs the report. A shutdown cancels start's context. Call it once,
// and only on a Coordinator from [New].
//
// If terminationLog names a file that exists, a short report is written there.
func (sd *Coordinator) Run(start func(context.Context) error, terminationLog string) Report {
	sd.running.Store(true)
	if run, err := sd.engine.Admit(context.Background(), work.Work{Kind: work.Start}); err == nil {
		go sd.start(run, start)
	}
	<-sd.Stopping()
	sd.stop()
	sd.requireOneOff()
	sd.exit()
	return sd.publish(terminationLog)
}

// requireOneOff fails a process that was started for one run, and would exit 0 without it.
func (sd *Coordinator) requireOneOff() {
	if sd.engine.OneOff == "" || wiring.Of(sd).OneOffSucceeded.Load() {
		return
	}
	if r := sd.report(); r.ExitCode == ExitClean {
		sd.Fail("start", fmt.Errorf("task %q did not run: the shutdown began first, by %s", sd.engine.OneOff, r.Cause))
	}
}

func (sd *Coordinator) start(run *work.Run, start func(context.Context) error) {
	defer run.Done()
	defer sd.closeUnserved()
	run.Execute(&work.Plan{}, func(c context.Context) error {
		if err := start(c); err != nil {
			return err
		}
		return sd.open(c)
	}, func(r work.Result) {
		// After Hurry, the report has the cause already.
		if r.Failed() || r.Err != nil && !errors.Is(r.Err, context.Canceled) && !sd.times().hurried {
			sd.Fail("start", r.Err)
		}
	})
}

// Stop begins the shutdown, unless it has begun, and returns at once. When it
// has returned, the gate is closed to new background work.
func (sd *Coordinator) Stop(cause string) { wiring.Of(sd).Exit(cause, 0) }

// Fail logs that a component failed and begins the shutdown, which ends in exit
// code 3 at best.
func (sd *Coordinator) Fail(component string, err error) {
	err = work.Readable(err)
	sd.Log().Error(component+" failed", ErrorFields(err)...)
	sd.mu.Lock()
	defer sd.mu.Unlock()
	if sd.failure == nil {
		sd.failure = fmt.Errorf("%s failed: %w", component, err)
	}
	sd.notice(component + " failed")
}
