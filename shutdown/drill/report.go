package drill

import (
	"fmt"
	"slices"

	"github.com/lastcall/lastcall/internal/load"
	"github.com/lastcall/lastcall/internal/proc"
)

// Report is the outcome of a drill.
type Report struct {
	Passed   bool     `json:"passed"`
	Checks   []Check  `json:"checks"`
	ExitCode int      `json:"exit_code"` // 128 + the signal's number if a signal ended the process
	Seconds  float64  `json:"seconds"`   // from SIGTERM to the exit
	Load     Load     `json:"load"`
	Timeline []Lane   `json:"timeline"`
	Summary  *Summary `json:"summary,omitempty"` // of a lastcall service
	Output   string   `json:"-"`                 // of a long one, the first megabyte and the last eight
}

// Check is the verdict on one promise.
type Check struct {
	Name    string  `json:"name"` // slow, keep-alive, drain, port or exit
	Verdict Verdict `json:"verdict"`
	Detail  string  `json:"detail"`
	Fix     string  `json:"fix,omitempty"`
}

// Verdict is the outcome of a check.
type Verdict string

// A Note does not fail the drill.
const (
	Pass Verdict = "pass"
	Note Verdict = "note"
	Fail Verdict = "fail"
)

// Load counts the quick requests of the whole drill.
type Load struct {
	Request     string      `json:"request"`
	Connections int         `json:"connections"`
	Answered    int         `json:"answered"`
	Lost        int         `json:"lost"`
	Statuses    map[int]int `json:"statuses"`
}

func (r *record) report(log []proc.Line, output string) (Report, error) {
	// A request that ended just before the signal may have been recorded just after it.
	if err := r.baseline(); err != nil {
		return Report{}, err
	}
	if len(r.load) >= mostRequests {
		return Report{}, fmt.Errorf("the load reached its limit of %d requests before the shutdown ended: use fewer clients", mostRequests)
	}
	report := Report{ExitCode: r.exit.Code, Seconds: r.seconds(r.exit.At), Load: r.countLoad()}
	if summary, ok := FindSummary(output); ok {
		report.Summary = &summary
	}
	p := r.port()
	report.Checks = []Check{
		r.checkSlow().named("slow"),
		r.checkKeepAlive(p, report.Load).named("keep-alive"),
		r.checkDrain(p).named("drain"),
	}
	port, exit := r.checkPort(p).named("port"), r.checkExit(report.Summary).named("exit")
	if r.killed() { // the cause goes first, and its effects need no advice
		for i := range report.Checks {
			report.Checks[i].Fix = ""
		}
		report.Checks = slices.Concat([]Check{exit}, report.Checks, []Check{port})
	} else {
		report.Checks = append(report.Checks, port, exit)
	}
	report.Passed = !slices.ContainsFunc(report.Checks, func(c Check) bool { return c.Verdict == Fail })
	report.Timeline = append(r.lanes(p), r.stages(log, report.Summary)...)
	return report, nil
}

func (r *record) countLoad() Load {
	l := Load{Request: r.loadName, Statuses: map[int]int{}}
	for _, s := range r.load {
		switch s.Outcome {
		case load.Answered:
			l.Answered++
			l.Statuses[s.Status]++
		case load.Lost:
			l.Lost++
		default:
			continue
		}
		if s.Dialled {
			l.Connections++
		}
	}
	return l
}
