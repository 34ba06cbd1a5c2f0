package store

import (
	"context"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/lastcall/lastcall/internal/work"
)

// Loop talks to the store about one sort of claims, those of tasks or of actions,
// in rounds. Whatever happens during one round is the batch of the next.
//
//	after a round that   the next begins
//	failed               after RetryEvery
//	asked the store      after its Wait, or at a notification
//	was idle             after its Wait, at a notification, or at a Wake
//
// It outlasts the runs, since it has their ends to record. Once it is closed it
// does the last rounds, until one is idle and has nothing to wait for.
type Loop struct {
	Doing string                  // what fails when a round does, for the log
	Wake  chan struct{}           // signal it when there is something to say
	Flags map[string]*atomic.Bool // by topic; set when a Subscribe would be signalled

	AwaitStart func() bool // whether it is to run at all; it must return before the closer is called
	Round      func(c context.Context, last bool) (Next, error)
	Tidy       func(c context.Context) // runs beside the rounds; c ends before the last ones
	Unrecorded func() int              // after the last round: ends of runs that the store lacks
}

// Next is what a round says of the one after it.
type Next struct {
	Idle bool // this one had nothing to ask
	Wait time.Duration
}

// RunLoop starts l, and returns its closer.
func (r *Replica) RunLoop(l Loop) (closer func(context.Context) error) {
	notified := make(chan struct{}, 1)
	for topic, flag := range l.Flags {
		r.topics.subscribe(topic, true, func() { flag.Store(true); work.Signal(notified); work.Signal(l.Wake) })
	}
	c, cancel := context.WithCancel(context.Background())
	open, beginLast := context.WithCancel(c)
	var running sync.WaitGroup
	running.Go(func() {
		if !l.AwaitStart() {
			return
		}
		running.Go(func() { l.Tidy(open) })
		for outage := new(Outage); c.Err() == nil; {
			last, phase := false, open // a wait ends with the phase
			if open.Err() != nil {
				last, phase = true, c
			}
			next, err := l.Round(c, last)
			if !next.Idle {
				outage.Note(c, r.Log, l.Doing, err)
			}
			switch {
			case err != nil:
				work.Sleep(phase, RetryEvery, nil)
			case !next.Idle:
				work.Sleep(phase, next.Wait, notified)
			case last && next.Wait == 0:
				return
			default:
				work.Sleep(phase, next.Wait, l.Wake)
			}
		}
	})
	return func(limit context.Context) error {
		limit, stop := r.lastRounds(limit)
		defer stop()
		context.AfterFunc(limit, cancel)
		beginLast()
		running.Wait()
		if n := l.Unrecorded(); n > 0 {
			return fmt.Errorf("runs whose ends were not recorded in the store, and which may run again unless AtMostOnce: %d", n)
		}
		return nil
	}
}

// lastRounds leaves some of a closer's time for the closers after it, and gives up with the lease.
func (r *Replica) lastRounds(c context.Context) (context.Context, context.CancelFunc) {
	l := r.Lease()
	if l == nil {
		return context.WithTimeout(c, min(r.Term.renewEvery(), half(c)))
	}
	c, cancel := context.WithTimeout(c, half(c)*3/2)
	stop := context.AfterFunc(l.c, cancel)
	return c, func() { stop(); cancel() }
}
