package action

import (
	"context"
	"errors"
	"fmt"
	"hash/fnv"
	"sync"
	"time"

	"go.uber.org/zap"

	"github.com/lastcall/lastcall/ctx"
	"github.com/lastcall/lastcall/internal/store"
	"github.com/lastcall/lastcall/internal/work"
)

// claim is this replica's hold on an operation, and the one attempt under it.
//
//	state      it is in             becomes
//	reserved   held                 running, if its submission is stored as claimed; else it is dropped
//	granted    held                 running at begin, or ended if it may not start
//	running    held, with running   ended, when its function returns
//	unknown    the store alone      ended at once, when a check finds it; it has no kind
//	ended      held and ended       forgotten, once the store has its end or never will
type claim struct {
	store.Claimed
	kind  *kind
	lease *store.Lease

	saving sync.Mutex // one write at a time, or a Report could overtake a Save and void it
	saves  int64

	overdue  bool        // reserved for so long that its answer may be lost, so a check takes it for unknown
	running  *work.Run   // set once, under the Runner's lock
	hold     *store.Hold // likewise
	warnAt   store.Time  // that it has not returned
	end      store.ActionEnd
	resendAt store.Time // the end, if its row was locked
}

const warnEvery = 30 * time.Second

// begin starts a claim that has a place, or ends it if it must not run. r.mu is held.
func (r *Runner) begin(cl *claim, launched *sync.WaitGroup) {
	switch {
	case cl.Crashes.Count >= store.CrashLimit:
		cl.end = store.ActionEnd{State: string(Failed), Error: fmt.Sprintf("the process died %d times while running it", cl.Crashes.Count)}
		r.sd.Log().Error("action failed", append(cl.fields(), zap.String("error", cl.end.Error))...)
	case r.mayRun(cl.lease) && r.admit(cl):
		cl.warnAt = r.replica.Now().Add(cl.kind.timeout + min(cl.kind.timeout, warnEvery))
		launched.Add(1)
		go func() { launched.Done(); r.execute(cl) }()
		return
	}
	r.finish(cl)
}

// admit takes a claim past the replica's trials and the shutdown's gate.
func (r *Runner) admit(cl *claim) bool {
	if cl.hold = r.replica.Hold(cl.lease, cl.Crashes, true); cl.hold == nil {
		return false
	}
	var err error
	if cl.running, err = r.engine.Admit(context.WithValue(cl.hold.Context(), claimKey{}, cl), work.Work{Kind: work.Action, Name: cl.kind.name}); err != nil {
		cl.hold.Done()
	}
	return err == nil
}

// finish frees a claim's place and queues its end. r.mu is held.
func (r *Runner) finish(cl *claim) {
	cl.kind.busy--
	r.ended = append(r.ended, cl)
	work.Signal(r.wake)
}

func (r *Runner) execute(cl *claim) {
	defer cl.running.Done()
	var output string
	ended := func(result work.Result) {
		cl.hold.Done()
		cl.end = r.conclude(cl, result, output)
		r.mu.Lock()
		defer r.mu.Unlock()
		r.finish(cl)
	}
	if cl.hold.Crashed() {
		if err := cl.hold.Begin(cl.running.Context(), cl.Trial(), r.sd.Log().With(cl.fields()...)); err != nil {
			ended(work.Result{Outcome: ctx.Cancelled, Err: err})
			return
		}
	}
	plan := &work.Plan{Details: cl.details(), Log: cl.kind.log.WithLazy(zap.String("operation", cl.ID)), Timeout: cl.kind.timeout}
	cl.running.Execute(plan, func(c context.Context) (err error) {
		output, err = cl.kind.run(c, cl.Input)
		return err
	}, ended)
}

// conclude decides from an attempt's result what becomes of the operation.
func (r *Runner) conclude(cl *claim, result work.Result, output string) store.ActionEnd {
	if result.Outcome == ctx.Succeeded {
		if entry := r.sd.Log().Check(zap.DebugLevel, "action succeeded"); entry != nil {
			entry.Write(cl.fields()...)
		}
		return store.ActionEnd{State: string(Succeeded), Counted: 1, Result: output}
	}
	log, fields := r.sd.Log(), append(cl.fields(), work.ErrorFields(result.Err)...)
	switch cause := context.Cause(cl.running.Context()); {
	case result.Outcome == ctx.Cancelled && errors.Is(cause, ErrCancelled):
		log.Info("action cancelled", fields...)
		return store.ActionEnd{State: string(Cancelled)}
	case result.Outcome == ctx.Cancelled:
		log.Info("action handed back", append(fields, zap.NamedError("cause", cause))...)
		return handBack
	case work.IsPermanent(result.Err) || cl.Attempts >= cl.kind.retries:
		log.Error("action failed", fields...)
		return store.ActionEnd{State: string(Failed), Counted: 1, Error: work.Text(result.Err)}
	}
	wait := cl.kind.wait(cl.Attempts + 1)
	log.Warn("action will be retried", append(fields, zap.Duration("after", wait))...)
	return store.ActionEnd{State: string(Pending), Counted: 1, Error: work.Text(result.Err), Wait: max(1, wait.Microseconds())}
}

func (cl *claim) details() ctx.Run {
	h := fnv.New64a()
	_, _ = h.Write([]byte(cl.ID))
	return ctx.Run{Kind: work.Action.String(), Name: cl.kind.name, ID: ctx.ID(h.Sum64()), Slot: cl.Due.Time(), Attempt: cl.Attempts + 1, Token: cl.Token}
}

func (cl *claim) fields() []zap.Field {
	return append(cl.details().Fields(), zap.String("operation", cl.ID), zap.Int("attempt", cl.Attempts+1))
}
