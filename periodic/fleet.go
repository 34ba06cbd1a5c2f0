package periodic

import (
	"context"
	"sync"
	"time"

	"github.com/lastcall/lastcall/internal/store"
	"github.com/lastcall/lastcall/shutdown"
)

// fleet is the dispatcher of tasks that need a claim. One goroutine talks to the
// store, in rounds: each sends the ends and claims that have piled up, and reads
// those tasks back. What happens to a task next follows from its row alone, so
// an answer that is lost costs only time. The scheduler's lock guards the fields.
//
// Its instants are on the store's clock.
type fleet struct {
	*Scheduler
	replica *store.Replica
	kick    chan struct{}

	waiting    queue // by when each task next needs the store
	views      map[*task]*view
	paused     map[string]bool      // by name, as of the last poll
	running    map[string]int64     // tokens, by task
	ends       map[string]ending    // until the store shows the claim as freed
	removing   map[string]bool      // until the store shows the task as removed
	keptPauses []store.Registration // for the next round

	removals, promotions chan struct{} // each calls for a sweep

	since      store.Time   // a RunAtStart run counts if this release began it after this
	poll       bool         // the next round also reads whatever needs attention
	unanswered *store.Lease // the last under which a claim got no answer, and so may yet be granted
	controls   int          // how many pauses and resumes have been made here
	burst      int          // rounds in a row that left the ends out
	closing    bool
	refused    int // ends that came too late for the store, during the shutdown
}

// ending is an end on its way to the store.
type ending struct {
	store.End
	lease *store.Lease // that of the run; nil if it was another replica's
}

const (
	roundSize  = 500 // ends, and due tasks, in one round
	busyPace   = 10 * time.Millisecond
	firstRetry = 10 * time.Millisecond
)

func newFleet(s *Scheduler, r *store.Replica) *fleet {
	return &fleet{
		Scheduler: s, replica: r, kick: make(chan struct{}, 1),
		views: map[*task]*view{}, paused: map[string]bool{}, running: map[string]int64{}, ends: map[string]ending{},
		removing: map[string]bool{}, removals: make(chan struct{}, 1), promotions: make(chan struct{}, 1),
	}
}

// open starts the rounds. They outlast the runs, whose ends they have to record.
func (f *fleet) open() {
	c, cancel := context.WithCancel(context.Background())
	sweeping, stopSweeping := context.WithCancel(c)
	changes := f.replica.Subscribe(store.TasksTopic)
	f.poll = true
	var loops sync.WaitGroup
	loops.Go(func() { f.loop(c, changes) })
	loops.Go(func() { f.sweep(sweeping) })
	f.sd.CloseLast("claims", func(c context.Context) error {
		stopSweeping()
		f.mu.Lock()
		f.closing = true
		f.mu.Unlock()
		f.nudge()
		c, stop := f.replica.Parting(c)
		defer stop()
		context.AfterFunc(c, cancel)
		loops.Wait()
		return f.part(c)
	})
}

// part tells the store that the runs which are left behind did not crash the
// process, and returns an error if the ends of others are not recorded.
func (f *fleet) part(c context.Context) error {
	var left store.Round
	f.mu.Lock()
	for name, token := range f.running {
		left.Survived = append(left.Survived, store.End{Key: f.key(name), Token: token})
	}
	unrecorded := f.refused
	for _, end := range f.ends {
		if end.lease != nil {
			unrecorded++
		}
	}
	f.mu.Unlock()
	if len(left.Survived) > 0 {
		_, _ = f.replica.Exchange(c, left) // the report names them either way
	}
	return store.Unrecorded(unrecorded)
}

func (f *fleet) loop(c context.Context, changes <-chan struct{}) {
	var outage store.Outage
	for changed := false; c.Err() == nil; {
		lease := f.replica.Lease()
		f.mu.Lock()
		// The last rounds poll only for a claim that got no answer, to hand it back.
		f.poll = (f.poll || changed && len(f.tasks) > 0) && (!f.closing || f.poll && f.unanswered == lease)
		round := f.plan(lease)
		idle, closing := len(round.Look) == 0 && !round.Poll, f.closing
		wait := f.untilDue(lease)
		f.mu.Unlock()

		if idle && closing {
			return
		}
		if !idle {
			began := time.Now()
			answer, err := f.replica.Exchange(c, round.Round)
			if c.Err() == nil {
				outage.Note(f.sd.Log(), "claim tasks", err)
			}
			switch stuck := f.settle(round, answer, err); {
			case err != nil, stuck && lease == nil:
				wait = store.RetryEvery
			case stuck:
				wait = firstRetry
			default: // a busy replica lets work pile up for a moment, and so makes fewer rounds
				wait = min(time.Duration(len(round.Look))*time.Millisecond, busyPace) - time.Since(began)
			}
		}
		changed = f.wait(c, wait, changes, idle)
	}
}

// wait ends early for a change in the store and, if idle, for one here.
func (f *fleet) wait(c context.Context, d time.Duration, changes <-chan struct{}, idle bool) (changed bool) {
	kick := f.kick
	if !idle {
		kick = nil
	}
	if d > 0 {
		select {
		case <-changes:
			return true
		case <-kick:
		case <-time.After(d):
		case <-c.Done():
		}
	}
	select {
	case <-changes:
		return true
	default:
		return false
	}
}

func (f *fleet) nudge() { store.Signal(f.kick) }

func (f *fleet) storeNow() instant { return fromStore(f.replica.Now()) }

func (f *fleet) mayClaim(lease *store.Lease) bool {
	return lease != nil && f.active && f.sd.Stage() < shutdown.Notice && f.replica.MayStart(0)
}

func (f *fleet) untilDue(lease *store.Lease) time.Duration {
	if !f.mayClaim(lease) {
		return longestSleep
	}
	return min(f.waiting.first().sub(f.storeNow()), longestSleep)
}

func (f *fleet) key(name string) store.Key { return store.Key{Service: f.replica.Service, Name: name} }

func fromStore(t store.Time) instant { return instant(t) * instant(time.Microsecond) }

func (i instant) store() store.Time { return store.At(i.time()) }
