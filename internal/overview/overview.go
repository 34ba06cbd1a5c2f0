// Package overview joins what this process knows of its work with what the
// store knows of the fleet, for the status page and the metrics.
package overview

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"go.uber.org/fx"

	"github.com/lastcall/lastcall/ctx"
	"github.com/lastcall/lastcall/internal/store"
	"github.com/lastcall/lastcall/internal/wiring"
	"github.com/lastcall/lastcall/internal/work"
	"github.com/lastcall/lastcall/periodic"
	"github.com/lastcall/lastcall/release"
	"github.com/lastcall/lastcall/release/action"
	"github.com/lastcall/lastcall/shutdown"
)

// storeTimeout is how long one overview waits for the store, in all.
const storeTimeout = time.Second

// Source is the parts of a service that an overview is taken from.
type Source struct {
	fx.In
	Shutdown  *shutdown.Coordinator
	Release   *release.State
	Scheduler *periodic.Scheduler
	// Only with a store.
	Replica *store.Replica `optional:"true"`
	Actions *action.Runner `optional:"true"`
}

// Overview is a service at one moment. Where the store was not asked or did not
// answer, it has this process's view alone.
type Overview struct {
	Tasks    []Task               // by name
	Kinds    []action.KindSummary // empty unless there are actions and the store answered
	Latest   []action.Operation
	Fleet    bool // the store answered
	StoreErr error
}

// Take reads every task, the stored history of those that pick returns, and the
// actions with that many of their latest operations. It leaves the store alone
// unless the service is ready.
func (s Source) Take(c context.Context, operations int, pick func([]Task) []*Task) Overview {
	local := s.Scheduler.Tasks()
	o := Overview{Tasks: make([]Task, len(local)), Fleet: s.Replica != nil && s.Shutdown.Stage() == shutdown.Ready}
	for i := range local {
		o.Tasks[i].Status = &local[i]
	}

	c, cancel := s.UntilNotice(c, storeTimeout)
	defer cancel()
	ask := func(read func() error) {
		if !o.Fleet {
			return
		}
		if err := read(); err != nil {
			o.Fleet, o.StoreErr = false, s.explain(c, err)
		}
	}
	ask(func() error { return s.addNotable(c, o.Tasks) })
	picked := pick(o.Tasks)
	ask(func() error { return s.addHistory(c, picked) })
	ask(func() (err error) { o.Kinds, err = s.Actions.Summary(c); return err })
	if len(o.Kinds) > 0 && operations > 0 {
		ask(func() (err error) { o.Latest, err = s.Actions.List(c, action.Filter{Limit: operations}); return err })
	}
	return o
}

// UntilNotice returns a context for a call to the store. It ends when the
// shutdown begins, so that the call cannot keep the store from closing.
func (s Source) UntilNotice(parent context.Context, limit time.Duration) (context.Context, context.CancelFunc) {
	c, cancel := context.WithTimeout(parent, limit)
	stop := context.AfterFunc(s.Engine().Notice, cancel)
	return c, func() { stop(); cancel() }
}

// Engine returns the service's engine.
func (s Source) Engine() *work.Engine { return wiring.Of(s.Shutdown).Engine }

func (s Source) explain(c context.Context, err error) error {
	switch {
	case s.Shutdown.Stage() > shutdown.Ready:
		return nil
	case errors.Is(c.Err(), context.DeadlineExceeded):
		return fmt.Errorf("no answer within %v", storeTimeout)
	}
	return err
}

func (s Source) addNotable(c context.Context, tasks []Task) error {
	all, err := s.Replica.Notable(c)
	if err != nil {
		return err
	}
	notable := map[string]store.Notable{}
	for _, n := range all {
		notable[n.Name] = n
	}
	for i := range tasks {
		t := &tasks[i]
		if t.EveryReplica {
			continue
		}
		n, found := notable[t.Name]
		t.Shared, t.Paused = true, n.Paused
		if n.Running { // a run here that has outlived its claim stays in sight too
			t.Running, t.Replica, t.Started = true, n.Replica, n.Started.Time()
		}
		if found {
			t.Outcome = ctx.Outcome(n.Outcome)
		} else if t.Failing() {
			t.Outcome = "" // another replica has run it since
		}
	}
	return nil
}

func (s Source) addHistory(c context.Context, tasks []*Task) error {
	shared := map[string]*Task{}
	for _, t := range tasks {
		if t.Shared {
			shared[t.Name] = t
		}
	}
	if len(shared) == 0 {
		return nil
	}
	runs, err := s.Replica.Recent(c, slices.Collect(maps.Keys(shared)))
	if err != nil {
		return err
	}
	for _, run := range runs {
		shared[run.Task].learn(run)
	}
	return nil
}
