package action

import (
	"context"
	"errors"
	"fmt"
	"hash/fnv"
	"slices"
	"sync"
	"time"

	"go.uber.org/zap"

	"github.com/lastcall/lastcall/ctx"
	"github.com/lastcall/lastcall/internal/store"
	"github.com/lastcall/lastcall/shutdown"
)

type claimKey struct {
	id    string
	token int64
}

// claim is this replica's hold on an operation, and the one attempt under it.
type claim struct {
	claimKey
	kind              *kind
	lease             *store.Lease
	due               store.Time
	attempts          int // before this one
	crashes           store.Crashes
	input, checkpoint string

	saving sync.Mutex // one write at a time, or a Report could overtake a Save and void it
	saves  int64

	running *shutdown.Run // set once, under the Runner's lock
	hold    *store.Hold   // likewise
	overdue store.Time    // when to warn that it has not returned
	outcome ctx.Outcome
	err     error
	ending  ending

	resendAt store.Time // when to write the end again, if its row was locked
}

const remindEvery = 30 * time.Second

var errExited = errors.New("the action's goroutine exited without returning")

// begin starts a claim that has a place, or ends it if it must not run. r.mu is held.
func (r *Runner) begin(cl *claim, launched *sync.WaitGroup) {
	cl.ending.State = Pending
	switch {
	case cl.crashes.Count >= store.CrashLimit:
		cl.ending = ending{State: Failed, Error: fmt.Sprintf("the process died %d times while running it", cl.crashes.Count)}
		r.sd.Log().Error("action failed", append(cl.fields(), zap.String("error", cl.ending.Error))...)
	case r.mayRun(cl.lease) && r.admit(cl):
		cl.overdue = r.replica.Now().Add(cl.kind.timeout + min(cl.kind.timeout, remindEvery))
		launched.Add(1)
		go r.execute(cl, r.observers, launched)
		return
	}
	r.finish(cl)
}

// admit takes a claim past the replica's trials and the shutdown's gate.
func (r *Runner) admit(cl *claim) bool {
	if cl.hold = r.replica.Hold(cl.lease, cl.crashes, true); cl.hold == nil {
		return false
	}
	var err error
	if cl.running, err = r.sd.Admit(cl.hold.Context(), cl.kind.work); err != nil {
		cl.hold.Done()
	}
	return err == nil
}

// finish frees a claim's place and queues its end. r.mu is held.
func (r *Runner) finish(cl *claim) {
	cl.kind.busy--
	r.ended = append(r.ended, cl)
	r.nudge()
}

func (r *Runner) execute(cl *claim, observers []ctx.Observer, launched *sync.WaitGroup) {
	launched.Done()
	cl.outcome, cl.err = ctx.Failed, errExited
	defer func() {
		cl.hold.Done()
		cl.conclude()
		r.mu.Lock()
		r.finish(cl)
		r.mu.Unlock()
		cl.running.Done()
	}()
	if panicked := cl.running.Do(func(c context.Context) error {
		if err := cl.beginTrial(c); err != nil {
			cl.outcome, cl.err = ctx.Cancelled, err
			return nil
		}
		c = ctx.WithRun(context.WithValue(c, claimOf{}, cl), r.log.WithLazy(zap.String("operation", cl.id)), cl.details())
		cl.attempt(c, observers)
		return nil
	}); panicked != nil {
		cl.outcome, cl.err = ctx.OutcomeOf(cl.running.Context(), panicked), panicked // in an observer
	}
}

func (cl *claim) attempt(c context.Context, observers []ctx.Observer) {
	if len(observers) > 0 {
		c, ended := observers[0].Observe(c, cl.details())
		defer func() { ended(cl.outcome, cl.err) }()
		cl.attempt(c, observers[1:])
		return
	}
	c, cancel := context.WithTimeout(c, cl.kind.timeout)
	defer cancel()
	err := shutdown.Recover(func() (err error) {
		cl.ending.Result, err = cl.kind.run(c, cl.input)
		return err
	})
	if cl.outcome, cl.err = ctx.OutcomeOf(c, err), err; cl.outcome == ctx.TimedOut {
		cl.err = fmt.Errorf("timed out after %v: %w", cl.kind.timeout, err)
	}
}

// conclude decides from the attempt's outcome what becomes of the operation.
func (cl *claim) conclude() {
	k, log := cl.kind, cl.kind.sd.Log()
	failure := func() []zap.Field { return append(cl.fields(), shutdown.ErrorFields(cl.err)...) }
	switch cause := context.Cause(cl.running.Context()); {
	case cl.outcome == ctx.Succeeded:
		cl.ending.State, cl.ending.Counted = Succeeded, 1
		if entry := log.Check(zap.DebugLevel, "action succeeded"); entry != nil {
			entry.Write(cl.fields()...)
		}
	case cl.outcome == ctx.Cancelled && errors.Is(cause, ErrCancelled):
		cl.ending = ending{State: Cancelled}
		log.Info("action cancelled", failure()...)
	case cl.outcome == ctx.Cancelled:
		cl.ending = ending{State: Pending}
		log.Info("action handed back", append(failure(), zap.NamedError("cause", cause))...)
	case isPermanent(cl.err) || cl.attempts >= k.retries:
		cl.ending = ending{State: Failed, Counted: 1, Error: store.Text(fmt.Sprint(cl.err))}
		log.Error("action failed", failure()...)
	default:
		wait := k.wait(cl.attempts + 1)
		cl.ending = ending{State: Pending, Counted: 1, Error: store.Text(fmt.Sprint(cl.err)), Wait: max(1, wait.Microseconds())}
		log.Warn("action will be retried", append(failure(), zap.Duration("after", wait))...)
	}
}

// remind warns of runs that keep their places long after their timeout.
func (rd *round) remind() {
	for _, cl := range rd.held {
		if cl.running != nil && cl.overdue < rd.now && !slices.Contains(rd.ended, cl) {
			cl.overdue = rd.now.Add(remindEvery)
			rd.sd.Log().Warn("action is still running after its timeout", cl.fields()...)
		}
	}
}

func (cl *claim) details() ctx.Run {
	h := fnv.New64a()
	_, _ = h.Write([]byte(cl.id))
	return ctx.Run{Kind: "action", Name: cl.kind.name, ID: ctx.ID(h.Sum64()), Slot: cl.due.Time(), Attempt: cl.attempts + 1, Token: cl.token}
}

func (cl *claim) fields() []zap.Field {
	return append(cl.details().Fields(), zap.String("operation", cl.id), zap.Int("attempt", cl.attempts+1))
}
