package periodic

import (
	"sync/atomic"
	"time"

	"go.uber.org/fx"

	"github.com/lastcall/lastcall/internal/store"
	"github.com/lastcall/lastcall/internal/valid"
	"github.com/lastcall/lastcall/internal/work"
)

// fleet is the mode in which each run needs a claim in the store. A store.Loop
// does rounds: each sends the ends and claims that have piled up, and reads those
// tasks back. What happens to a task next follows from its row alone, so an answer
// that is lost costs only time. EveryReplica tasks are left to local, but their
// pauses are in the store too.
//
// Its times are store.Times. The scheduler's lock guards the fields.
type fleet struct {
	s       *Scheduler
	local   *alone
	replica *store.Replica
	wake    chan struct{}
	changed atomic.Bool // the store has news of tasks

	waiting    queue[store.Time] // by when each task next needs the store
	views      map[*task]*view
	paused     map[string]bool      // by name, as of the last poll
	running    map[string]int64     // tokens, by task
	ends       map[string]ending    // until the store shows the claim as freed
	removing   map[string]bool      // until the store shows the task as removed
	keptPauses []store.Registration // for the next round

	removals, promotions chan struct{} // each calls for a sweep

	since        store.Time   // a RunAtStart run counts if this release began it after this
	poll         bool         // the next round also reads whatever needs attention
	unanswered   *store.Lease // the last under which a claim got no answer, and so may yet be granted
	pauseChanges int          // how many pauses and resumes have been made here
	endsDeferred int          // rounds in a row that left the ends out
	survivalSent bool         // the store knows that the runs left at the shutdown are no crash
	tooLate      int          // ends that came too late for the store, during the shutdown
}

// ending is an end on its way to the store.
type ending struct {
	store.TaskEnd
	lease *store.Lease // that of the run; nil if it was another replica's
}

func newFleet(local *alone, r *store.Replica, lc fx.Lifecycle) *fleet {
	f := &fleet{
		s: local.s, local: local, replica: r, wake: make(chan struct{}, 1), poll: true,
		views: map[*task]*view{}, paused: map[string]bool{}, running: map[string]int64{}, ends: map[string]ending{},
		removing: map[string]bool{}, removals: make(chan struct{}, 1), promotions: make(chan struct{}, 1),
	}
	r.OneOff = f.s.engine.OneOff != "" // before the hook that joins the store
	lc.Append(fx.StartHook(f.readPauses))
	return f
}

func (f *fleet) start() {
	f.s.sd.CloseLast("claims", f.replica.RunLoop(store.Loop{
		Doing: "claim tasks", Wake: f.wake, Flags: map[string]*atomic.Bool{store.TasksTopic: &f.changed},
		AwaitStart: f.s.engine.AwaitStart, Round: f.round, Tidy: f.sweep, Unrecorded: f.unrecorded,
	}))
}

func (f *fleet) unrecorded() int {
	f.s.mu.Lock()
	defer f.s.mu.Unlock()
	n := f.tooLate
	for _, end := range f.ends {
		if end.lease != nil {
			n++
		}
	}
	return n
}

func (f *fleet) roleChanged() {
	if f.s.active {
		work.Signal(f.promotions)
	} else {
		f.since = f.replica.Now()
	}
}

func (f *fleet) isPaused(name string) bool { return f.paused[name] }

func (f *fleet) arm(t *task, now instant) {
	if t.everyReplica {
		f.local.arm(t, now)
	} else if !t.removed {
		f.views[t] = &view{schedule: valid.Text(describe(t.schedule)), atStart: t.atStart}
		f.requeue(t, f.replica.Now())
		work.Signal(f.wake)
	}
}

// remove tells the store only of a task that could have run here.
func (f *fleet) remove(t *task) {
	if t.everyReplica {
		f.local.remove(t)
	} else {
		f.waiting.set(t, never)
		delete(f.views, t)
	}
	if f.s.mayRun(t) && (!t.everyReplica || t.paused) {
		f.removing[t.work.Name] = true
		delete(f.paused, t.work.Name)
		work.Signal(f.wake)
	}
}

func (f *fleet) ended(t *task, now instant) {
	if t.everyReplica {
		f.local.ended(t, now)
		return
	}
	f.requeue(t, f.replica.Now())
	work.Signal(f.wake)
}

func (f *fleet) next(t *task) time.Time {
	v, now := f.views[t], f.replica.Now()
	switch {
	case t.everyReplica:
		return f.local.next(t)
	case v == nil || !v.registered || !f.s.mayRun(t) || t.paused:
		return time.Time{}
	case v.Holder != "" && !v.HeldByOneOff():
		return f.nextStart(t, now, 0).Time()
	}
	_, at := f.due(t, now)
	return orZero(max(at, now)).Time()
}

func (f *fleet) mayClaim(lease *store.Lease) bool {
	return lease != nil && f.s.active && !f.s.engine.Stopping() && f.replica.MayStart(0)
}

func (f *fleet) key(name string) store.Key { return store.Key{Service: f.replica.Service, Name: name} }
