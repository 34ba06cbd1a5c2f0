package store

import (
	"context"
	"fmt"
	"sync"
	"time"
)

// A crash is counted against every run that the process held, since the store
// cannot know which one caused it. Trials then tell the culprit from the rest:
//
//	crashes in a row   the next run
//	0 to 2             starts as any other
//	3                  is on trial: a replica has one trial at a time
//	4                  is on trial alone: the replica hands back its other runs, and starts none
//	5                  does not happen: the work is given up
//
// A run that outlives the one that crashed is cleared, and its count is 0 again.
const (
	SuspectAt  = 3
	AloneAt    = 4
	CrashLimit = 5

	// longestTrial bounds how long a suspect keeps others waiting.
	longestTrial = time.Minute
)

// Crashes is how often in a row a process has died while it ran a piece of work.
type Crashes struct {
	Count int
	Age   time.Duration // how long the last of those runs lasted, at most
}

// clearedAfter is how long a run has to last to be cleared.
func (c Crashes) clearedAfter() time.Duration { return 2*max(c.Age, 0) + time.Second }

func (c Crashes) trial() time.Duration { return min(c.clearedAfter(), longestTrial) }

// ErrMakeWay is the context.Cause of a run that is handed back for a trial.
var ErrMakeWay = fmt.Errorf("work that has crashed its process is to run alone here%.0w", context.Canceled)

// holds are the runs in flight under this replica's leases.
type holds struct {
	mu      sync.Mutex
	running int
	trial   *Hold
	// The parent of the runs that make way, until they have to.
	lease   *Lease
	shared  context.Context
	makeWay context.CancelCauseFunc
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
	return hs.trial == nil || crashes < SuspectAt && hs.trial.crashes.Count < AloneAt
}

// under reports whether a lease has a run in flight.
func (hs *holds) under(l *Lease) bool {
	hs.mu.Lock()
	defer hs.mu.Unlock()
	return l.running > 0
}

// Hold admits a run, or returns nil if a trial keeps it out. A run that must not
// be cut short is not asked to make way. Call Begin before it, and Done after.
func (r *Replica) Hold(l *Lease, crashes Crashes, makesWay bool) *Hold {
	hs := &r.holds
	hs.mu.Lock()
	defer hs.mu.Unlock()
	if !hs.admit(crashes.Count) {
		return nil
	}
	hs.running++
	l.running++
	h := &Hold{replica: r, lease: l, c: l.c, crashes: crashes}
	if crashes.Count > 0 {
		h.alone, h.progress = make(chan struct{}, 1), make(chan struct{}, 1)
	}
	if crashes.Count >= SuspectAt {
		hs.trial = h
	}
	switch {
	case crashes.Count >= AloneAt && hs.lease != nil:
		hs.makeWay(ErrMakeWay)
		hs.lease = nil
	case crashes.Count < AloneAt && makesWay:
		if hs.lease != l {
			hs.lease = l
			hs.shared, hs.makeWay = context.WithCancelCause(l.c)
		}
		h.c = hs.shared
	}
	hs.signalIfAlone()
	return h
}

func (hs *holds) signalIfAlone() {
	if hs.trial != nil && hs.running == 1 {
		Signal(hs.trial.alone)
	}
}

// Context is the parent of the run's context.
func (h *Hold) Context() context.Context { return h.c }

// Crashed reports whether the work has a crash against it, and so needs Begin.
func (h *Hold) Crashed() bool { return h.crashes.Count > 0 }

// Begin is called on the run's goroutine, before work that has crashed. If that is
// to run alone, Begin waits for the others and then writes begun: until then a
// crash must not count against it. It writes cleared when the run has lasted
// long enough. It fails only if c ends.
func (h *Hold) Begin(c context.Context, begun, cleared Stmt) error {
	if h.crashes.Count >= AloneAt {
		Sleep(c, h.crashes.trial(), h.alone)
		if err := h.write(c, begun); err != nil {
			return err
		}
	}
	c, cancel := context.WithCancel(c)
	done := make(chan struct{})
	h.stop = func() { cancel(); <-done }
	go func() {
		defer close(done)
		defer h.endTrial()
		if !Sleep(c, h.crashes.trial(), nil) {
			return
		}
		if rest := h.crashes.clearedAfter() - h.crashes.trial(); rest > 0 {
			h.endTrial()
			select { // progress during the trial says nothing: the culprit may make some, too
			case <-h.progress:
			default:
			}
			Sleep(c, rest, h.progress)
		}
		_ = h.write(c, cleared)
	}()
	return nil
}

func (h *Hold) write(c context.Context, s Stmt) error {
	for c.Err() == nil {
		if h.replica.Round(c, s) == nil {
			return nil
		}
		Sleep(c, RetryEvery, nil)
	}
	return context.Cause(c)
}

// Progressed tells of a new checkpoint, which clears a run that has outlasted its trial.
func (h *Hold) Progressed() { Signal(h.progress) }

func (h *Hold) endTrial() {
	hs := &h.replica.holds
	hs.mu.Lock()
	defer hs.mu.Unlock()
	if hs.trial == h {
		hs.trial = nil
		h.replica.Wake(everyTopic)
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
