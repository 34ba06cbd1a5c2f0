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

// round is a store.Round, with what is needed to act on its answer.
type round struct {
	store.Round
	lease    *store.Lease
	asked    []*task // those that it took from the queue
	controls int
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
		f.poll = (f.poll || changed && len(f.tasks) > 0) && !f.closing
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

func (f *fleet) plan(lease *store.Lease) round {
	r := round{lease: lease, controls: f.controls}
	if lease != nil {
		r.Lease, r.Poll, r.Held, f.poll = lease.ID, f.poll, f.unanswered == lease, false
	}
	for _, kept := range f.keptPauses {
		r.Register, r.Look = append(r.Register, kept), append(r.Look, kept.Key)
	}
	if f.keptPauses = nil; f.mayClaim(lease) {
		f.takeDue(&r)
	}
	// In a burst of claims, ends wait a round or two so as not to make them late.
	if f.burst++; len(r.Claims) > roundSize/5 && f.burst <= 2 && len(f.ends) < 4*roundSize {
		return r
	}
	f.burst = 0
	for _, end := range f.ends {
		if len(r.Ends) == roundSize {
			break
		}
		r.Ends, r.Look = append(r.Ends, end.End), append(r.Look, end.Key)
		if end.lease != nil && !end.lease.Valid() {
			r.Survived = append(r.Survived, end.End)
		}
	}
	for name := range f.removing {
		if len(r.Remove) == roundSize {
			break
		}
		r.Remove, r.Look = append(r.Remove, f.key(name)), append(r.Look, f.key(name))
	}
	return r
}

func (f *fleet) takeDue(r *round) {
	suspect := false // one is asked for
	for now := f.storeNow(); f.waiting.first() <= now && len(r.asked) < roundSize; {
		t := f.waiting.head()
		v, key := f.views[t], f.key(t.work.Name())
		switch {
		case t.run != nil:
			f.overrun(t, now)
			continue
		case f.removing[key.Name]: // its predecessor goes first
			f.waiting.set(t, now.add(firstRetry))
			continue
		case v.Crashes.Count >= store.SuspectAt && v.Holder == "":
			if suspect || !f.replica.MayStart(v.Crashes.Count) {
				f.waiting.set(t, now.add(lookAgain))
				continue
			}
			suspect = true
		}
		f.waiting.set(t, never)
		r.asked, r.Look = append(r.asked, t), append(r.Look, key)
		if !v.registered {
			r.Register = append(r.Register, f.registration(t, now))
		} else if slot, at := f.due(t, now); v.Holder == "" && at <= now {
			r.Claims = append(r.Claims, store.Claim{
				Key: key, Token: v.Token, Mark: v.Mark, Slot: slot.store(), At: at.store(), Once: t.once, Alone: v.Crashes.Count >= store.AloneAt,
			})
		}
	}
}

// settle acts on a round's answer, and reports whether an end or a removal was passed over.
func (f *fleet) settle(r round, answer store.Answer, err error) (stuck bool) {
	f.mu.Lock()
	defer f.mu.Unlock()
	now := f.storeNow()
	if err != nil {
		if f.poll = f.poll || r.Poll; len(r.Claims) > 0 {
			f.poll, f.unanswered = true, r.lease
		}
		for _, t := range r.asked {
			f.requeue(t, now)
		}
		return false
	}
	f.since = max(f.since, answer.UpSince)
	for _, registration := range r.Register {
		if v := f.views[f.tasks[registration.Name]]; v != nil && !f.removing[registration.Name] {
			v.announced = true
		}
	}

	rows := make(map[string]*store.Task, len(answer.Tasks))
	for i, row := range answer.Tasks {
		rows[row.Name] = &answer.Tasks[i]
	}
	for _, key := range r.Remove {
		if row := rows[key.Name]; row != nil && !row.Removed() {
			stuck = true
		} else {
			delete(f.removing, key.Name)
			store.Signal(f.removals)
		}
	}
	for i, row := range answer.Tasks {
		if rows[row.Name] == &answer.Tasks[i] { // its later reading stands
			f.learn(row, r.lease, now)
		}
	}
	for _, key := range r.Look {
		if rows[key.Name] == nil { // it was deleted
			delete(f.ends, key.Name)
			if v := f.views[f.tasks[key.Name]]; v != nil {
				v.unregister(r.lease)
			}
		}
	}
	if r.Poll && r.controls == f.controls { // otherwise it may be from before the control, and another is due
		f.followPauses(rows)
	}
	for _, t := range r.asked {
		if v := f.views[t]; v != nil {
			v.tries = min(v.tries+1, 8)
			f.requeue(t, now)
		}
	}
	for _, end := range r.Ends {
		stuck = stuck || f.ends[end.Name].End == end
	}
	return stuck
}

func (f *fleet) key(name string) store.Key { return store.Key{Service: f.replica.Service, Name: name} }

func fromStore(t store.Time) instant { return instant(t) * instant(time.Microsecond) }

func (i instant) store() store.Time { return store.At(i.time()) }
