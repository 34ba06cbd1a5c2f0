package telemetry

import (
	"context"
	"slices"
	"strings"
	"time"

	"github.com/lastcall/lastcall/internal/overview"
)

// likelyStatic lists the tasks with no digit in their names. They get their labels
// first, so that thousands such as "tenant-17" do not crowd them out.
func (k *collector) likelyStatic() (names []string) {
	for _, t := range k.Scheduler.Tasks() {
		if !strings.ContainsAny(t.Name, "0123456789") {
			names = append(names, t.Name)
		}
	}
	return names
}

func (k *collector) collectWork(s scrape) {
	var named []*overview.Task
	states, troubled, now := map[overview.State]int{}, 0, time.Now()
	o := k.Take(context.Background(), 0, func(all []overview.Task) []*overview.Task {
		for i := range all {
			t, state := &all[i], all[i].State(now)
			states[state]++
			if k.tasks.of(t.Name) != other {
				named = append(named, t)
			} else if state == overview.Failing || state == overview.Overrunning {
				troubled++
			}
		}
		return named
	})
	for _, state := range overview.States {
		s.value(taskStates, float64(states[state]), string(state))
	}
	s.value(otherTrouble, float64(troubled))
	if o.Fleet || o.StoreErr != nil {
		s.flag(storeUp, o.Fleet)
	}
	for _, t := range named {
		k.tasks.series(t.Name)
		s.flag(paused, t.Paused, t.Name)
		s.time(lastSuccess, t.LastSuccess, t.Name)
		s.time(lastFailure, t.LastFailure, t.Name)
		if t.Running {
			s.time(runningSince, t.Started, t.Name)
		}
		switch {
		case t.Paused, k.Replica != nil && !o.Fleet && !t.EveryReplica: // another replica may have run it
		case t.State(now) == overview.Overrunning:
			s.time(nextRun, now, t.Name)
		default:
			s.time(nextRun, t.Next, t.Name)
		}
	}
	k.collectSkips(s, o.Tasks, named)
	k.collectActions(s, o.Kinds)
}

func (k *collector) collectSkips(s scrape, all []overview.Task, named []*overview.Task) {
	k.mu.Lock()
	defer k.mu.Unlock()
	if slices.ContainsFunc(all, func(t overview.Task) bool { return t.Skipped != k.skips[t.Name] }) {
		k.addSkips()
	}
	for _, t := range named {
		k.skipped[t.Name] += 0
	}
	for label, n := range k.skipped {
		s.value(skipped, float64(n), label)
	}
}

// addSkips adds what each task has skipped since the last call, so that a counter
// does not fall when a task is removed. It reads the tasks anew, under the lock,
// since a slow scrape's own counts can be older than the last.
func (k *collector) addSkips() {
	last := k.skips
	k.skips = map[string]int{}
	for _, t := range k.Scheduler.Tasks() {
		if t.Skipped > 0 {
			k.skips[t.Name] = t.Skipped
			if t.Skipped >= last[t.Name] { // otherwise it is a new task of that name
				t.Skipped -= last[t.Name]
			}
			k.skipped[k.tasks.of(t.Name)] += t.Skipped
		}
	}
}
