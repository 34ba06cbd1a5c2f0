package telemetry

import (
	"cmp"
	"context"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/lastcall/lastcall/ctx"
	"github.com/lastcall/lastcall/internal/work"
)

var outcomes = []ctx.Outcome{ctx.Succeeded, ctx.Failed, ctx.TimedOut, ctx.Cancelled}

// runsByKind has the metrics of each kind of work, by its noun.
type runsByKind map[string]*runs

func newRunsByKind() runsByKind {
	labels, all := map[string]string{"task": "task", "action": "kind"}, runsByKind{}
	for _, noun := range work.Observed() {
		all[noun] = newRuns(noun, cmp.Or(labels[noun], "name"))
	}
	return all
}

// runs counts and times the runs of one kind.
type runs struct {
	labels
	total              *prometheus.CounterVec
	duration, lateness *prometheus.HistogramVec
	known              sync.Map // *series, by label
}

type series struct {
	total              map[ctx.Outcome]prometheus.Counter
	duration, lateness prometheus.Observer
}

func newRuns(noun, label string) *runs {
	histogram := func(name, help string, buckets ...float64) *prometheus.HistogramVec {
		return prometheus.NewHistogramVec(prometheus.HistogramOpts{
			Name: "lastcall_" + noun + name, Help: help, Buckets: buckets,
		}, []string{label})
	}
	return &runs{
		total: prometheus.NewCounterVec(prometheus.CounterOpts{
			Name: "lastcall_" + noun + "_runs_total", Help: "Runs that ended in this process.",
		}, []string{label, "outcome"}),
		duration: histogram("_run_duration_seconds", "How long runs took.", .005, .025, .1, .5, 1, 5, 15, 60, 300, 900, 3600),
		lateness: histogram("_run_lateness_seconds", "How long after they were due runs began.", .001, .01, .1, 1, 10, 60, 600),
	}
}

// series has every outcome at zero from the start, or increase() would miss the
// first failure.
func (r *runs) series(label string) *series {
	if s, ok := r.known.Load(label); ok {
		return s.(*series)
	}
	s := &series{map[ctx.Outcome]prometheus.Counter{}, r.duration.WithLabelValues(label), r.lateness.WithLabelValues(label)}
	for _, o := range outcomes {
		s.total[o] = r.total.WithLabelValues(label, string(o))
	}
	r.known.Store(label, s)
	return s
}

func (all runsByKind) Observe(c context.Context, run ctx.Run) (context.Context, func(ctx.Outcome, error)) {
	r := all[run.Kind]
	s, began := r.series(r.of(run.Name)), time.Now()
	s.lateness.Observe(max(0, began.Sub(run.Slot).Seconds()))
	return c, func(outcome ctx.Outcome, _ error) {
		s.duration.Observe(time.Since(began).Seconds())
		s.total[outcome].Inc()
	}
}

func (all runsByKind) vectors() (vectors []prometheus.Collector) {
	for _, r := range all {
		vectors = append(vectors, r.total, r.duration, r.lateness)
	}
	return vectors
}
