package action

import (
	"context"
	"errors"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"go.uber.org/fx"
	"go.uber.org/zap"

	"github.com/lastcall/lastcall/ctx"
	"github.com/lastcall/lastcall/internal/store"
	"github.com/lastcall/lastcall/internal/valid"
	"github.com/lastcall/lastcall/internal/wiring"
	"github.com/lastcall/lastcall/internal/work"
	"github.com/lastcall/lastcall/release"
	"github.com/lastcall/lastcall/shutdown"
)

// All kinds share one Runner, so none of their options can provide it.
func init() { wiring.Linked = append(wiring.Linked, fx.Provide(newRunner)) }

// The lastcall command uses a Runner that has nothing else set.
type private = wiring.Private[store.Operations]

// Runner runs the actions of an app, and shows those of the whole service. An app
// with a store can inject it. Its methods are safe from any goroutine.
type Runner struct {
	private
	replica    *store.Replica
	sd         *shutdown.Coordinator
	engine     *work.Engine
	kinds      []*kind // fixed by the start
	wake       chan struct{}
	submitting atomic.Int64

	lookWanted, checkWanted atomic.Bool // set by a notification, and after each renewal of the lease

	mu         sync.Mutex
	active     bool
	held       map[store.ActionClaim]*claim // until the store has its end
	ended      []*claim                     // those whose end it has yet to get
	joined     *store.Lease                 // the last under which the kinds were published
	unanswered *store.Lease                 // the last under which a claim went unanswered
	survived   []string                     // earlier leases, whose ends the store may count as crashes
	tooLate    int                          // results that came too late for the store, during the shutdown
	batch      int                          // the most claims or ends in one statement

	// What the next round must do.
	look    bool // find when each kind next has work
	rewind  bool // and read the queues from their start
	check   bool // adopt what the dead held, and verify what this replica holds
	culprit bool // see store.ActionRound
	notify  bool // tell other replicas of work that they could take

	scanAt, survivedAt store.Time // no sooner than this
}

// kind is what a kind was registered with, and its state.
type kind struct {
	options
	runner *Runner
	name   string
	log    *zap.Logger // the author's, as the kind's fx.Module has it
	run    func(c context.Context, input string) (result string, err error)

	// Guarded by the Runner's lock.
	busy     int        // places taken by runs, and by claims on their way
	due      store.Time // of the first pending operation, or 0
	from     store.Time // its queue is read from here
	claimed  store.Time // when one was last claimed
	suspects bool       // one of them is due
}

func (k *kind) free() int                   { return k.concurrency - k.busy }
func (k *kind) waiting(now store.Time) bool { return k.due != 0 && k.due <= now }

func newRunner(replica *store.Replica, state *release.State, sd *shutdown.Coordinator) *Runner {
	r := &Runner{
		replica: replica, sd: sd, engine: wiring.Of(sd).Engine,
		wake: make(chan struct{}, 1), held: map[store.ActionClaim]*claim{}, batch: firstBatch,
	}
	*wiring.Of(r) = store.Operations{DB: replica.DB, Service: replica.Service}
	state.Follow(r.become)
	// This closer comes after the author's later ones, which may let a stuck run end.
	sd.CloseLast("actions", replica.RunLoop(store.Loop{
		Doing:      "claim and end operations",
		Wake:       r.wake,
		Flags:      map[string]*atomic.Bool{store.PendingTopic: &r.lookWanted, store.CancelledTopic: &r.checkWanted},
		AwaitStart: func() bool { return r.engine.AwaitStart() && len(r.kinds) > 0 && r.engine.OneOff == "" },
		Round:      r.round,
		Tidy:       r.tidy,
		Unrecorded: func() int {
			r.mu.Lock()
			defer r.mu.Unlock()
			return len(r.ended) + r.tooLate
		},
	}))
	return r
}

func (r *Runner) tidy(c context.Context) {
	every := 30 * time.Second
	for _, k := range r.kinds {
		every = min(every, max(k.retention, time.Second))
	}
	r.replica.TidyActions(c, every)
}

func newKind(r *Runner, name string, log *zap.Logger, opts []Option) (*kind, error) {
	switch {
	case r == nil:
		return nil, errors.New("it needs a store: add sqlite.Store or postgres.Store")
	case name == "" || name != strings.TrimSpace(name) || !valid.Line(name, 200):
		return nil, errors.New("want a name of one line and 1 to 200 bytes, without space around it")
	case slices.ContainsFunc(r.kinds, func(k *kind) bool { return k.name == name }):
		return nil, errors.New("the name is taken")
	}
	k := &kind{runner: r, options: defaults, name: name, log: log.WithOptions(r.sd.OnFatal())}
	r.kinds = append(r.kinds, k)
	return k, valid.Options(&k.options, opts)
}

// Observe has o told of every attempt that begins from now on. Its ctx.Run has
// the Kind "action", and the kind's name as its Name.
func (r *Runner) Observe(o ctx.Observer) { r.engine.Observe(o, work.Action) }

func (r *Runner) become(role release.Role) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.active, r.look = role == release.Active, true
	for _, cl := range r.held {
		if !r.active && cl.running != nil {
			cl.running.Cancel(ctx.ErrDemoted)
		}
	}
	work.Signal(r.wake)
}

// mayRun reports whether an operation may start under the lease. r.mu is held.
func (r *Runner) mayRun(lease *store.Lease) bool {
	return r.active && lease == r.joined && lease.Valid() && !r.engine.Stopping() && r.replica.MayStart(0)
}
