package telemetry

import (
	"strings"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/lastcall/lastcall/internal/overview"
	"github.com/lastcall/lastcall/internal/wiring"
	"github.com/lastcall/lastcall/internal/work"
	"github.com/lastcall/lastcall/release"
	"github.com/lastcall/lastcall/release/action"
	"github.com/lastcall/lastcall/runtime"
	"github.com/lastcall/lastcall/shutdown"
)

// A metric is one that is read at each scrape.
type metric struct {
	*prometheus.Desc
	kind prometheus.ValueType
}

var described []*prometheus.Desc

func newMetric(name, help string, labels ...string) metric {
	m := metric{prometheus.NewDesc("lastcall_"+name, help, labels, nil), prometheus.GaugeValue}
	if strings.HasSuffix(name, "_total") {
		m.kind = prometheus.CounterValue
	}
	described = append(described, m.Desc)
	return m
}

var (
	info       = newMetric("info", "Always 1.", "release")
	role       = newMetric("role", "1 for the present role.", "role")
	stage      = newMetric("stage", "1 for the present stage.", "stage")
	unfinished = newMetric("unfinished", "Faults so far that will make the exit code 1.")
	storeUp    = newMetric("store_up", "Whether the store answered this scrape.")

	inFlight = newMetric("requests_in_flight", "Requests being served.", "route")
	exceeded = newMetric("request_deadlines_exceeded_total", "Requests that reached their deadline.", "route")

	taskStates   = newMetric("tasks", "Tasks in each state.", "state")
	otherTrouble = newMetric("other_tasks_troubled", "Failing or overrunning tasks that have no label of their own.")
	skipped      = newMetric("task_skipped_slots_total", "Slots that came during a run.", "task")
	paused       = newMetric("task_paused", "Whether the task is paused.", "task")
	lastSuccess  = newMetric("task_last_success_timestamp_seconds", "When a run last succeeded.", "task")
	lastFailure  = newMetric("task_last_failure_timestamp_seconds", "When a run last failed.", "task")
	runningSince = newMetric("task_running_since_timestamp_seconds", "When the present run began.", "task")
	nextRun      = newMetric("task_next_run_timestamp_seconds", "When the next run is due.", "task")

	operations = newMetric("actions", "Stored operations in each state.", "kind", "state")
	stranded   = newMetric("actions_stranded", "Pending operations of a kind that the active release does not know.", "kind")
)

// scrape is where a scrape's metrics go.
type scrape chan<- prometheus.Metric

func (s scrape) value(m metric, v float64, labels ...string) {
	s <- prometheus.MustNewConstMetric(m.Desc, m.kind, v, labels...)
}

func (s scrape) flag(m metric, on bool, labels ...string) {
	if on {
		s.value(m, 1, labels...)
	} else {
		s.value(m, 0, labels...)
	}
}

// time leaves out what has not happened, where 0 would read as long ago.
func (s scrape) time(m metric, t time.Time, labels ...string) {
	if !t.IsZero() {
		s.value(m, float64(t.UnixMilli())/1e3, labels...)
	}
}

type collector struct {
	overview.Source
	mux            *runtime.Mux
	runs           runsByKind
	tasks, actions *runs
	routes         labels

	mu      sync.Mutex
	skips   map[string]int // by task, as last scraped
	skipped map[string]int // by label; it keeps what removed tasks had
}

func newCollector(source overview.Source, mux *runtime.Mux) *collector {
	k := &collector{Source: source, mux: mux, runs: newRunsByKind(), skipped: map[string]int{}}
	k.tasks, k.actions = k.runs[work.Task.String()], k.runs[work.Action.String()]
	k.tasks.reserve = k.likelyStatic
	source.Engine().Observe(k.runs)
	return k
}

func (k *collector) Describe(to chan<- *prometheus.Desc) {
	for _, d := range described {
		to <- d
	}
	for _, vector := range k.runs.vectors() {
		vector.Describe(to)
	}
}

func (k *collector) Collect(to chan<- prometheus.Metric) {
	s, p := scrape(to), wiring.Of(k.Shutdown).Progress()
	s.value(info, 1, strings.ToValidUTF8(k.Release.Name(), "\uFFFD"))
	active := k.Release.Role() == release.Active
	s.flag(role, active, string(release.Active))
	s.flag(role, !active, string(release.Standby))
	for each := shutdown.Starting; each <= shutdown.Close; each++ {
		s.flag(stage, each == p.Stage, each.String())
	}
	s.value(unfinished, float64(len(p.Unfinished)))
	k.collectRoutes(s)
	if p.Stage > shutdown.Starting {
		k.collectWork(s)
	}
	for _, vector := range k.runs.vectors() {
		vector.Collect(to)
	}
}

func (k *collector) collectRoutes(s scrape) {
	serving, expired := map[string]int64{}, map[string]int64{}
	for _, r := range k.mux.Routes() {
		label := k.routes.of(r.Pattern)
		serving[label] += r.InFlight
		expired[label] += r.Expired
	}
	for label := range serving {
		s.value(inFlight, float64(serving[label]), label)
		s.value(exceeded, float64(expired[label]), label)
	}
}

func (k *collector) collectActions(s scrape, kinds []action.KindSummary) {
	counts, waiting := map[[2]string]int64{}, map[string]int64{}
	for _, kind := range kinds {
		label := k.actions.of(kind.Kind)
		k.actions.series(label)
		for state, n := range map[action.State]int64{
			action.Pending: kind.Pending, action.Running: kind.Running,
			action.Succeeded: kind.Succeeded, action.Failed: kind.Failed, action.Cancelled: kind.Cancelled,
		} {
			counts[[2]string{label, string(state)}] += n
		}
		if kind.Known {
			kind.Pending = 0
		}
		waiting[label] += kind.Pending
	}
	for labels, n := range counts {
		s.value(operations, float64(n), labels[:]...)
	}
	for label, n := range waiting {
		s.value(stranded, float64(n), label)
	}
}
