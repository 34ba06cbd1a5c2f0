package store

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"go.uber.org/zap"

	"github.com/lastcall/lastcall/internal/work"
)

// A crash is counted against every run that the process held, since the store
// cannot know which one caused it. Trials then tell the culprit from the rest:
//
//	crashes in a row   the next run
//	0 to 2             starts as any other
//	3                  is on trial: a replica has one trial at a time
//	4                  is on trial alone: the replica hands back or awaits its other runs, and starts none
//	5                  does not happen: an operation fails, and a task gives up the slot
//	6                  does not happen: the task is paused
//
// So only a crash in which it ran alone can be the last.
//
// A run that lasts longer than the one that crashed is cleared of its crashes in a
// row. A slow or erratic culprit would always pass that test, so work with many
// crashes that no other culprit explains is cleared only by a long trial alone.
const (
	SuspectAt  = 3
	AloneAt    = 4
	CrashLimit = 5

	manyUnexplained = 6
	shortTrial      = time.Minute // at most
	longTrial       = time.Hour   // at most

	// aloneRetry is how long a replica tries nothing alone, once its other runs have failed to end.
	aloneRetry = 10 * time.Minute
)

// Crashes is how often a process has died while it ran a piece of work.
type Crashes struct {
	Count       int           // in a row
	Unexplained int           // in all, since a culprit was last found
	Age         time.Duration // the longer of the last two runs, since another culprit may have cut one short
}

func (c Crashes) many() bool { return c.Unexplained >= manyUnexplained }

// trial is how long a run has to last to pass.
func (c Crashes) trial() time.Duration {
	outlives := 2*max(c.Age, 0) + time.Second
	if c.many() && c.Count >= AloneAt {
		return min(max(outlives, shortTrial), longTrial)
	}
	return min(outlives, shortTrial)
}

// TrialWrites record how a run of work that has crashed is going.
type TrialWrites struct {
	Begun     Stmt // it is alone now, so a crash counts against it
	Cleared   Stmt // it has no crashes in a row
	Forgotten Stmt // it has none at all
}

var errNotAlone = errors.New("it is to run alone, and the other runs here have not ended")

// errHandBack is the context.Cause of a run that is handed back for a trial.
var errHandBack = fmt.Errorf("work that has crashed its process is to run alone here%.0w", context.Canceled)

// holds are the runs in flight under this replica's leases.
type holds struct {
	mu             sync.Mutex
	running        int
	trial          *Hold
	noneAloneUntil time.Time // see aloneRetry
	// The parent of the runs that a trial alone hands back.
	lease    *Lease
	shared   context.Context
	handBack context.CancelCauseFunc
}

// Hold is one run under a lease, which is not released while the run lasts.
type Hold struct {
	replica *Replica
	lease   *Lease
	c       context.Context
	crashes Crashes

	// Only for work that has crashed.
	alone    chan struct{} // signalled when no other run is left
	progress chan struct{}
	stop     func()
}

// MayStart reports whether Hold would admit work with so many crashes now.
func (r *Replica) MayStart(crashes int) bool {
	r.holds.mu.Lock()
	defer r.holds.mu.Unlock()
	return r.holds.admit(crashes)
}

func (hs *holds) admit(crashes int) bool {
	if crashes >= AloneAt && time.Now().Before(hs.noneAloneUntil) {
		return false
	}
	return hs.trial == nil || crashes < SuspectAt && hs.trial.crashes.Count < AloneAt
}

// under reports whether a lease has a run in flight.
func (hs *holds) under(l *Lease) bool {
	hs.mu.Lock()
	defer hs.mu.Unlock()
	return l.running > 0
}

// Hold admits a run, or returns nil if a trial keeps it out. A run that must not
// be cut short is not handed back. Call Begin before it, and Done after.
func (r *Replica) Hold(l *Lease, crashes Crashes, mayHandBack bool) *Hold {
	hs := &r.holds
	hs.mu.Lock()
	defer hs.mu.Unlock()
	if !hs.admit(crashes.Count) {
		return nil
	}
	hs.running++
	l.running++
	h := &Hold{replica: r, lease: l, c: l.c, crashes: crashes}
	if h.Crashed() {
		h.alone, h.progress = make(chan struct{}, 1), make(chan struct{}, 1)
	}
	if crashes.Count >= SuspectAt {
		hs.trial = h
	}
	if crashes.Count >= AloneAt && hs.lease != nil {
		hs.handBack(errHandBack)
		hs.lease = nil
	}
	if mayHandBack { // even one that runs alone, since it may outlast its trial
		if hs.lease != l {
			hs.lease = l
			hs.shared, hs.handBack = context.WithCancelCause(l.c)
		}
		h.c = hs.shared
	}
	hs.signalIfAlone()
	return h
}

func (hs *holds) signalIfAlone() {
	if hs.trial != nil && hs.running == 1 {
		work.Signal(hs.trial.alone)
	}
}

// Context is the parent of the run's context.
func (h *Hold) Context() context.Context { return h.c }

// Crashed reports whether the work has a crash against it, and so needs Begin.
func (h *Hold) Crashed() bool { return h.crashes.Count+h.crashes.Unexplained > 0 }

// Begin is called on the run's goroutine, before work that has crashed. If that is
// to run alone, Begin waits for the other runs. After an error, hand the work back.
func (h *Hold) Begin(c context.Context, v TrialWrites, log *zap.Logger) error {
	if h.crashes.Count >= SuspectAt {
		log.Warn("work that may have crashed its process is on trial", zap.Int("crashes", h.crashes.Count),
			zap.Bool("alone", h.crashes.Count >= AloneAt), zap.Duration("for", h.crashes.trial()))
	}
	if h.crashes.Count >= AloneAt {
		if err := h.awaitOthers(c); err != nil {
			return err
		}
		if err := h.write(c, v.Begun); err != nil {
			return err
		}
	}
	c, cancel := context.WithCancel(c)
	var watching sync.WaitGroup
	h.stop = func() { cancel(); watching.Wait() }
	watching.Go(func() { h.watch(c, v) })
	return nil
}

func (h *Hold) awaitOthers(c context.Context) error {
	select {
	case <-h.alone:
		// It waits idle, so that a crash from code without a claim is not counted against it.
		work.Sleep(c, min(h.crashes.Age+time.Second, shortTrial), nil)
		return context.Cause(c)
	case <-c.Done():
		return context.Cause(c)
	case <-time.After(shortTrial):
	}
	hs := &h.replica.holds
	hs.mu.Lock()
	defer hs.mu.Unlock()
	hs.noneAloneUntil = time.Now().Add(aloneRetry)
	return errNotAlone
}

// watch clears a run that lasts its trial, and later forgets all its crashes, at
// a checkpoint or after longTrial. It gives up when c ends.
func (h *Hold) watch(c context.Context, v TrialWrites) {
	trial := h.crashes.trial()
	work.Sleep(c, trial, nil)
	switch {
	case !h.crashes.many():
		_ = h.write(c, v.Cleared)
	case h.crashes.Count >= AloneAt:
		_ = h.write(c, v.Forgotten)
	}
	h.endTrial()

	work.Sleep(c, shortTrial-trial, nil)
	select { // early progress says nothing: a culprit may make some, too
	case <-h.progress:
	default:
	}
	work.Sleep(c, longTrial, h.progress)
	_ = h.write(c, v.Forgotten)
}

// write tries until it succeeds or c ends.
func (h *Hold) write(c context.Context, s Stmt) error {
	for c.Err() == nil {
		if h.replica.Round(c, s) == nil {
			return nil
		}
		work.Sleep(c, RetryEvery, nil)
	}
	return context.Cause(c)
}

// Progressed tells of a new checkpoint, after which a run that has lasted a minute has no crashes.
func (h *Hold) Progressed() { work.Signal(h.progress) }

func (h *Hold) endTrial() {
	hs := &h.replica.holds
	hs.mu.Lock()
	defer hs.mu.Unlock()
	if hs.trial == h {
		hs.trial = nil
		h.replica.topics.wake(everyTopic)
	}
}

// Done ends the hold.
func (h *Hold) Done() {
	if h.stop != nil {
		h.stop()
	}
	if h.Crashed() {
		h.endTrial()
	}
	hs := &h.replica.holds
	hs.mu.Lock()
	defer hs.mu.Unlock()
	hs.running--
	h.lease.running--
	hs.signalIfAlone()
}
