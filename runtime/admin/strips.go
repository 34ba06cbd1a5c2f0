package admin

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/lastcall/lastcall/ctx"
	"github.com/lastcall/lastcall/periodic"
)

const (
	stripLength = 20
	sweepSlack  = 256 // strips beyond twice the number of tasks, before a sweep
)

// strips keeps the last runs of each task in this process.
type strips struct {
	tasks func() []periodic.Status

	mu      sync.Mutex
	byTask  map[string][]mark
	sweepAt int // the number of strips at which those of removed tasks are dropped
}

type mark struct {
	started int64 // Unix nanoseconds
	took    time.Duration
	outcome ctx.Outcome
}

func newStrips(s *periodic.Scheduler) *strips {
	st := &strips{tasks: s.Tasks, byTask: map[string][]mark{}, sweepAt: sweepSlack}
	s.Observe(st)
	return st
}

func (s *strips) Observe(c context.Context, run ctx.Run) (context.Context, func(ctx.Outcome, error)) {
	started := time.Now()
	return c, func(outcome ctx.Outcome, _ error) {
		s.add(run.Name, mark{started.UnixNano(), time.Since(started), outcome})
	}
}

func (s *strips) add(task string, m mark) {
	s.mu.Lock()
	defer s.mu.Unlock()
	strip := s.byTask[task]
	switch {
	case len(strip) == stripLength:
		strip = slices.Delete(strip, 0, 1)
	case len(strip) == cap(strip): // append alone would overshoot
		strip = append(make([]mark, 0, min(2*len(strip)+1, stripLength)), strip...)
	}
	s.byTask[task] = append(strip, m)
	if len(s.byTask) >= s.sweepAt {
		s.sweep()
	}
}

// sweep costs time in proportion to the tasks, and as many new names come before the next.
func (s *strips) sweep() {
	tasks, kept := s.tasks(), map[string][]mark{}
	for _, t := range tasks {
		if strip, ok := s.byTask[t.Name]; ok {
			kept[t.Name] = strip
		}
	}
	s.byTask, s.sweepAt = kept, 2*len(tasks)+sweepSlack
}

// of returns a task's runs, oldest first. Any beyond its count of runs were
// those of an earlier task with the same name.
func (s *strips) of(t *periodic.Status) []run {
	s.mu.Lock()
	defer s.mu.Unlock()
	strip := s.byTask[t.Name]
	runs := make([]run, 0, len(strip))
	for _, m := range strip[max(0, len(strip)-t.Runs):] {
		runs = append(runs, run{Started: time.Unix(0, m.started), Seconds: m.took.Seconds(), Outcome: m.outcome})
	}
	return runs
}
