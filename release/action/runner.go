package action

import (
	"context"
	"errors"
	"slices"
	"strings"
	"sync"
	"sync/atomic"

	"go.uber.org/fx"
	"go.uber.org/zap"

	"github.com/lastcall/lastcall/ctx"
	"github.com/lastcall/lastcall/internal/store"
	"github.com/lastcall/lastcall/internal/valid"
	"github.com/lastcall/lastcall/release"
	"github.com/lastcall/lastcall/shutdown"
)

// Runner runs the actions of an app, and shows those of the whole service. Its
// methods are safe from any goroutine.
type Runner struct {
	*Ledger
	replica    *store.Replica
	sd         *shutdown.Coordinator
	log        *zap.Logger // the author's, for the actions themselves
	kinds      []*kind     // fixed by the start
	nudged     chan struct{}
	submitting atomic.Int64

	mu              sync.Mutex
	observers       []ctx.Observer
	started, active bool
	held            map[claimKey]*claim // until the store has its end
	ended           []*claim            // those whose end it has yet to get
	joined          *store.Lease        // the last under which the kinds were published
	unanswered      *store.Lease        // the last under which a claim went unanswered
	lost            []*store.Lease      // earlier ones, whose ends have yet to be uncounted
	uncountAt       store.Time          // no sooner than this
	look, sweep     bool                // what the next round must do
	culprit         bool                // an operation has reached the limit of crashes, and the others have yet to gain by that
	rewind          bool                // the next scan reads each queue from its start
	scanAt          store.Time          // no sooner than this
	refused         int                 // results that came too late for the store, during the shutdown
	mustNotify      bool
	batch           int // the most claims or ends in one statement
}

// kind is what a kind was registered with, and its state.
type kind struct {
	*Runner
	options
	name string
	work *shutdown.Work
	run  func(c context.Context, input string) (result string, err error)

	// Guarded by the Runner's lock.
	busy     int        // places taken by runs, and by claims on their way
	due      store.Time // of the first pending operation, or 0
	from     store.Time // its queue is read from here
	claimed  store.Time // when one was last claimed
	granted  int        // how many its last claim got
	suspects bool       // one of them is due
}

type params struct {
	fx.In
	Kinds    []registered `group:"lastcall.actions"`
	Replica  *store.Replica
	State    *release.State
	Shutdown *shutdown.Coordinator
	Log      *zap.Logger
}

func newRunner(p params) *Runner {
	if len(p.Kinds) == 0 {
		return nil
	}
	r := &Runner{
		Ledger:  &Ledger{p.Replica.DB, p.Replica.Service, p.Replica.Wake},
		replica: p.Replica, sd: p.Shutdown, log: p.Log.WithOptions(p.Shutdown.OnFatal()),
		nudged: make(chan struct{}, 1), held: map[claimKey]*claim{}, batch: firstBatch,
	}
	p.State.Follow(r.become)

	// The loop outlives the workers stage, since it hands back what that cancels.
	c, cancel := context.WithCancel(context.Background())
	closing, beginClose := context.WithCancel(c)
	var loops sync.WaitGroup
	r.sd.AfterStart(func() {
		r.mu.Lock()
		defer r.mu.Unlock()
		if r.started = closing.Err() == nil; r.started {
			loops.Go(func() { r.loop(c, closing) })
			loops.Go(func() { r.tidy(closing) })
		}
	})
	r.sd.CloseLast("actions", func(c context.Context) error {
		c, stop := r.replica.Parting(c)
		defer stop()
		defer cancel()
		context.AfterFunc(c, cancel)
		r.mu.Lock()
		beginClose()
		r.mu.Unlock()
		loops.Wait()
		r.mu.Lock()
		defer r.mu.Unlock()
		return store.Unrecorded(len(r.ended) + r.refused)
	})
	return r
}

func newKind(r *Runner, name string, opts []Option) (*kind, error) {
	switch {
	case r == nil:
		return nil, errNoStore
	case name == "" || name != strings.TrimSpace(name) || !valid.Line(name, 200):
		return nil, errors.New("want a name of one line and 1 to 200 bytes, without space around it")
	case slices.ContainsFunc(r.kinds, func(k *kind) bool { return k.name == name }):
		return nil, errors.New("the name is taken")
	}
	k := &kind{Runner: r, options: defaults, name: name, work: shutdown.NewWork(shutdown.Action, name)}
	for _, apply := range opts {
		if apply == nil {
			continue
		}
		if err := apply(&k.options); err != nil {
			return nil, err
		}
	}
	r.kinds = append(r.kinds, k)
	return k, nil
}

// Observe has o told of every attempt that begins from now on. Its ctx.Run has
// the Kind "action", and the kind's name as its Name.
func (r *Runner) Observe(o ctx.Observer) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.observers = append(slices.Clip(r.observers), o)
}

func (r *Runner) become(role release.Role) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.active, r.look = role == release.Active, true
	for _, cl := range r.held {
		if !r.active && cl.running != nil {
			cl.running.Cancel(ctx.ErrDemoted)
		}
	}
	r.nudge()
}

// mayRun reports whether an operation may start under the lease. r.mu is held.
func (r *Runner) mayRun(lease *store.Lease) bool {
	return r.started && r.active && lease == r.joined && lease.Valid() && r.sd.Stage() < shutdown.Notice && r.replica.MayStart(0)
}

func (k *kind) free() int                   { return k.concurrency - k.busy }
func (k *kind) waiting(now store.Time) bool { return k.due != 0 && k.due <= now }

func (r *Runner) nudge() { store.Signal(r.nudged) }

// loop does rounds, one at a time. Whatever happens during one is the batch of
// the next, so nothing waits for a batch to fill.
func (r *Runner) loop(c, closing context.Context) {
	work, cancels := r.replica.Subscribe(workTopic), r.replica.Subscribe(cancelTopic)
	var outage store.Outage
	var look, sweep bool
	for closing.Err() == nil {
		round := r.plan(look || signalled(work), sweep || signalled(cancels))
		look, sweep = false, false
		if len(round.stmts) > 0 {
			err := round.run(c)
			if c.Err() == nil {
				outage.Note(r.sd.Log(), "claim and end operations", err)
			}
			if err != nil {
				store.Sleep(closing, store.RetryEvery, nil)
			}
			continue
		}
		select {
		case <-closing.Done():
		case <-r.nudged:
		case <-work:
			look = true
		case <-cancels:
			sweep = true
		case <-round.alarm():
		}
	}
	r.part(c)
}

func signalled(wake <-chan struct{}) bool {
	select {
	case <-wake:
		return true
	default:
		return false
	}
}

// part writes the last ends, and says of whatever is still held that this
// process did not crash.
func (r *Runner) part(c context.Context) {
	var outage store.Outage
	for c.Err() == nil {
		switch round := r.planParting(); {
		case len(round.stmts) > 0:
			err := round.run(c)
			if outage.Note(r.sd.Log(), "hand operations back", err); err != nil {
				store.Sleep(c, store.RetryEvery, nil)
			}
		case round.next != 0:
			store.Sleep(c, contended, nil)
		default:
			return
		}
	}
}
