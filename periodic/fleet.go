package periodic

import (
	"context"
	"time"

	"go.uber.org/zap"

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

	waiting queue // by when each task next needs the store
	views   map[*task]*view
	paused  map[*task]bool       // as of the last poll
	running map[string]int64     // tokens, by task
	ends    map[string]store.End // until the store shows the claim as freed

	since   store.Time // a RunAtStart run counts if this release began it after this
	poll    bool       // the next round also reads whatever needs attention
	burst   int        // rounds in a row that left the ends out
	closing bool
}

const (
	roundSize  = 500 // ends, and due tasks, in one round
	busyPace   = 10 * time.Millisecond
	firstRetry = 10 * time.Millisecond
	lastRetry  = 250 * time.Millisecond
)

func newFleet(s *Scheduler, r *store.Replica) *fleet {
	return &fleet{
		Scheduler: s, replica: r, kick: make(chan struct{}, 1),
		views: map[*task]*view{}, paused: map[*task]bool{}, running: map[string]int64{}, ends: map[string]store.End{},
	}
}

// open starts the rounds. They outlast the runs, whose ends they have to record.
func (f *fleet) open() {
	c, cancel := context.WithCancel(context.Background())
	done := make(chan struct{})
	changes := f.replica.Subscribe(store.TasksTopic)
	f.poll = true
	go func() {
		defer close(done)
		f.loop(c, changes)
	}()
	f.sd.CloseLast("claims", func(c context.Context) error {
		f.mu.Lock()
		f.closing = true
		f.mu.Unlock()
		f.nudge()
		c, stop := store.Parting(c)
		defer stop()
		context.AfterFunc(c, cancel)
		<-done
		f.mu.Lock()
		defer f.mu.Unlock()
		if len(f.ends) > 0 {
			f.sd.Log().Warn("the store did not take the end of some runs, so they count as lost", zap.Int("runs", len(f.ends)))
		}
		return nil
	})
}

func (f *fleet) loop(c context.Context, changes <-chan struct{}) {
	var outage store.Outage
	for changed := false; c.Err() == nil; {
		lease := f.replica.Lease()
		f.mu.Lock()
		f.poll = f.poll || changed && len(f.views) > 0 && !f.closing
		round, asked := f.plan(lease)
		idle, closing := len(round.Look) == 0 && !round.Poll, f.closing
		wait := f.untilDue(lease)
		f.mu.Unlock()

		if idle && closing {
			return
		}
		if !idle {
			began := time.Now()
			answer, err := f.replica.Exchange(c, round)
			if c.Err() == nil {
				outage.Note(f.sd.Log(), "claim tasks", err)
			}
			switch stuck := f.settle(lease, round, asked, answer, err); {
			case err != nil, stuck && lease == nil:
				wait = lastRetry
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

func (f *fleet) nudge() {
	select {
	case f.kick <- struct{}{}:
	default:
	}
}

func (f *fleet) storeNow() instant { return fromStore(f.replica.Now()) }

func (f *fleet) mayClaim(lease *store.Lease) bool {
	return lease != nil && f.active && f.sd.Stage() < shutdown.Notice
}

func (f *fleet) untilDue(lease *store.Lease) time.Duration {
	if !f.mayClaim(lease) {
		return longestSleep
	}
	return min(f.waiting.first().sub(f.storeNow()), longestSleep)
}

// plan makes the next round, and returns the tasks that it took from the queue.
func (f *fleet) plan(lease *store.Lease) (round store.Round, asked []*task) {
	if lease != nil {
		round.Lease, round.Poll, f.poll = lease.ID, f.poll, false
	}
	if f.mayClaim(lease) {
		asked = f.takeDue(&round)
	}
	// In a burst of claims, ends wait a round or two so as not to make them late.
	if f.burst++; len(round.Claims) > roundSize/5 && f.burst <= 2 {
		return round, asked
	}
	f.burst = 0
	for _, end := range f.ends {
		if len(round.Ends) == roundSize {
			break
		}
		round.Ends, round.Look = append(round.Ends, end), append(round.Look, end.Key)
	}
	return round, asked
}

func (f *fleet) takeDue(round *store.Round) (asked []*task) {
	for now := f.storeNow(); f.waiting.first() <= now && len(asked) < roundSize; {
		t := f.waiting.head()
		if t.run != nil {
			f.overrun(t, now)
			continue
		}
		f.waiting.set(t, never)
		v, key := f.views[t], f.key(t.work.Name())
		asked, round.Look = append(asked, t), append(round.Look, key)
		if !v.registered {
			round.Register = append(round.Register, f.registration(t, now))
		} else if slot, at := f.due(t, now); v.Holder == "" && at <= now {
			round.Claims = append(round.Claims, store.Claim{
				Key: key, Token: v.Token, Mark: v.Mark, Slot: slot.store(), At: at.store(), Once: t.once,
			})
		}
	}
	return asked
}

// settle acts on a round's answer, and reports whether an end was passed over.
func (f *fleet) settle(lease *store.Lease, round store.Round, asked []*task, answer store.Answer, err error) (stuck bool) {
	f.mu.Lock()
	defer f.mu.Unlock()
	now := f.storeNow()
	if err != nil {
		f.poll = f.poll || round.Poll || len(round.Claims) > 0 // they may have been granted
		for _, t := range asked {
			f.requeue(t, now)
		}
		return false
	}
	f.since = max(f.since, answer.UpSince)

	// What is not read back was deleted, or else was resumed.
	unread := make(map[string]bool, len(round.Look))
	for _, key := range round.Look {
		unread[key.Name] = true
	}
	for _, r := range round.Register {
		if v := f.views[f.tasks[r.Name]]; v != nil {
			v.announced = true
		}
	}
	var resumed map[*task]bool
	if round.Poll {
		resumed, f.paused = f.paused, map[*task]bool{}
	}
	for _, row := range answer.Tasks {
		delete(unread, row.Name)
		delete(resumed, f.tasks[row.Name])
		f.learn(row, lease, now)
	}
	for name := range unread {
		delete(f.ends, name)
		if v := f.views[f.tasks[name]]; v != nil {
			v.Task, v.announced, v.registered = store.Task{}, false, false
		}
	}
	for t := range resumed {
		if v := f.views[t]; v != nil {
			v.Paused, t.paused = false, false
			f.requeue(t, now)
		}
	}
	for _, t := range asked {
		if v := f.views[t]; v != nil {
			v.tries = min(v.tries+1, 8)
			f.requeue(t, now)
		}
	}
	for _, end := range round.Ends {
		stuck = stuck || f.ends[end.Name] == end
	}
	return stuck
}

func (f *fleet) key(name string) store.Key { return store.Key{Service: f.replica.Service, Name: name} }

func fromStore(t store.Time) instant { return instant(t) * instant(time.Microsecond) }

func (i instant) store() store.Time { return store.At(i.time()) }
