package drill

import (
	"encoding/json"
	"math"
	"slices"
	"time"

	"github.com/lastcall/lastcall/internal/load"
	"github.com/lastcall/lastcall/internal/proc"
)

// Lane is a row of the timeline: readiness, load, slow, process, or a stage of a
// lastcall service.
type Lane struct {
	Name  string `json:"name"`
	Spans []Span `json:"spans"` // they may overlap
}

// Span is a stretch of a lane, in seconds from the signal.
type Span struct {
	State State   `json:"state"`
	From  float64 `json:"from"`
	To    float64 `json:"to"`
}

// State is what a span shows.
type State string

// The states of a span.
const (
	OK      State = "ok"      // ready, answered or running
	Denied  State = "denied"  // not ready, with the port open
	Refused State = "refused" // the port is closed
	Failed  State = "failed"  // lost, answered with an error, or an unclean exit
	Stage   State = "stage"   // a stage of the shutdown is under way
)

func (r *record) seconds(t time.Time) float64 {
	return float64(t.Sub(r.signal).Microseconds()) / 1e6
}

// extend adds a stretch to the lane, as part of the last one in that state if they nearly touch.
func (l *Lane) extend(state State, from, to float64) {
	for i, last := range slices.Backward(l.Spans) {
		if last.State == state {
			if from-last.To > (5 * tick).Seconds() {
				break
			}
			l.Spans[i].From, l.Spans[i].To = min(last.From, from), max(last.To, to)
			return
		}
	}
	l.Spans = append(l.Spans, Span{state, from, to})
}

func (r *record) lanes(p port) []Lane {
	begin, exit := r.seconds(r.load[0].Start), r.seconds(r.exit.At)

	readiness := Lane{"readiness", []Span{{OK, begin, 0}}}
	for _, s := range r.probes {
		switch {
		case isReady(s):
			readiness.extend(OK, r.seconds(s.Start), r.seconds(s.End))
		case s.Outcome == load.Answered:
			readiness.extend(Denied, r.seconds(s.Start), r.seconds(s.End))
		case s.Outcome == load.Refused:
			readiness.extend(Refused, r.seconds(s.Start), r.seconds(s.End))
		}
	}
	if !p.refused.IsZero() && !p.reopened {
		readiness.extend(Refused, r.seconds(p.refused), max(exit, r.seconds(p.refused)))
	}

	requests := func(name string, samples []load.Sample, failed func(load.Sample) bool) Lane {
		lane := Lane{Name: name}
		for _, s := range samples {
			if s.Outcome == load.Refused {
				continue
			}
			lane.extend(OK, r.seconds(s.Start), r.seconds(s.End))
			if failed(s) {
				lane.extend(Failed, r.seconds(s.End), r.seconds(s.End))
			}
		}
		return lane
	}

	process := Lane{"process", []Span{{OK, begin, exit}}}
	if r.exit.Code != 0 {
		process.extend(Failed, exit, exit)
	}
	return []Lane{
		readiness,
		requests("load", r.load, r.failed),
		requests("slow", r.slow, func(s load.Sample) bool { return !s.OK() }),
		process,
	}
}

// stages returns a lane for each stage in the log. A stage begins when its line was
// read, and lasts as long as the summary says, or else until the next one.
func (r *record) stages(log []proc.Line, summary *Summary) []Lane {
	var lanes []Lane
	exit := r.seconds(r.exit.At)
	for _, line := range log {
		var entry struct{ Stage string }
		if msg, fields := line.Entry(); msg != "shutdown stage" || json.Unmarshal(fields, &entry) != nil ||
			slices.ContainsFunc(lanes, func(l Lane) bool { return l.Name == entry.Stage }) {
			continue
		}
		from := min(r.seconds(line.At), exit)
		if len(lanes) > 0 {
			lanes[len(lanes)-1].Spans[0].To = from
		}
		lanes = append(lanes, Lane{entry.Stage, []Span{{Stage, from, exit}}})
	}
	if summary != nil {
		for _, lane := range lanes {
			if took, err := time.ParseDuration(summary.Stages[lane.Name]); err == nil {
				lane.Spans[0].To = math.Round((lane.Spans[0].From+took.Seconds())*1e6) / 1e6
			}
		}
	}
	return lanes
}
