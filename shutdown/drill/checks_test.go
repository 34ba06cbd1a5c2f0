package drill

import (
	"io"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/lastcall/lastcall/internal/load"
	"github.com/lastcall/lastcall/internal/proc"
)

// at is a time in milliseconds from the signal.
func at(ms int) time.Time { return time.Unix(1e9, int64(ms)*1e6) }

func answered(status, from, to int) load.Sample {
	return load.Sample{Status: status, Start: at(from), End: at(to)}
}

func unanswered(outcome load.Outcome, ms int) load.Sample {
	return load.Sample{Outcome: outcome, Start: at(ms), End: at(ms), Err: io.ErrUnexpectedEOF}
}

// clean is a shutdown with a drain wait of one second, which ends after two.
func clean() *record {
	return &record{
		probes:   []load.Sample{answered(200, -2, -1), answered(503, 1, 2), answered(503, 999, 1000), unanswered(load.Refused, 1010)},
		load:     []load.Sample{answered(200, -500, -499), answered(200, 500, 501), answered(200, 1005, 1006), unanswered(load.Refused, 1012)},
		slow:     []load.Sample{answered(201, -400, 800), answered(201, 800, 2000), unanswered(load.Refused, 2000)},
		slowName: "GET /slow", loadName: "GET /",
		grace: 30 * time.Second, signal: at(0), exit: proc.Exit{At: at(2001)},
	}
}

func TestVerdicts(t *testing.T) {
	for _, test := range []struct {
		name   string
		change func(*record)
		want   string // all that is not a pass, or part of the error
	}{
		{"clean", func(*record) {}, ""},
		{"the slow request outlasts the drain wait only the second time", func(r *record) { r.slow[1].Status = 504 }, "slow fail"},
		{"a slow request cannot connect", func(r *record) { r.slow[2].Outcome = load.Unreachable }, "slow fail"},
		{"one request is lost", func(r *record) { r.load[2] = unanswered(load.Lost, 1006) }, "keep-alive fail"},
		{"one is lost at the exit", func(r *record) { r.load[3] = unanswered(load.Lost, 2005) }, "keep-alive fail"},
		{"no connection is reused", func(r *record) {
			for i := range r.load {
				r.load[i].Dialled = true
			}
		}, "keep-alive note"},
		{"an error while draining", func(r *record) { r.load[1].Status = 503 }, "drain fail"},
		{"requests hang while draining", func(r *record) { r.load[1].End = at(1004) }, "drain fail"},
		{"the load is the probe", func(r *record) { r.load[1].Status, r.loadIsProbe = 503, true }, "drain note"},
		{"the drain wait is an instant", func(r *record) { r.probes[2] = answered(503, 20, 21) }, "drain note"},
		{"the port closes only with the process", func(r *record) { r.probes[3].End, r.load[3].End = at(2001), at(2001) }, "port fail"},
		{"the port never closes", func(r *record) { r.probes, r.load, r.slow = r.probes[:3], r.load[:3], r.slow[:2] }, "port fail"},
		{"the port opens again", func(r *record) { r.probes = append(r.probes, answered(200, 1500, 1501)) }, "port fail"},
		{"the port outlives the process", func(r *record) { r.outlived = true }, "port fail"},
		{"the exit is late", func(r *record) { r.grace = 2 * time.Second }, "exit fail"},
		{"the slow request ends as the signal is sent", func(r *record) { r.slow[0].End = at(-1) }, "error: the slow request ended before"},
		{"the load never ran", func(r *record) { r.load = r.load[1:] }, "error: the load never ran"},
		{"readiness is denied before the signal", func(r *record) { r.probes[0].Status = 503 }, "error: the service stopped being ready"},
	} {
		r := clean()
		test.change(r)
		report, err := r.report(nil, "")
		var got []string
		for _, c := range report.Checks {
			if c.Verdict != Pass {
				got = append(got, c.Name+" "+string(c.Verdict))
			}
		}
		if err != nil && test.want != "" && strings.HasPrefix("error: "+err.Error(), test.want) {
			continue
		}
		if err != nil || strings.Join(got, ", ") != test.want || report.Passed == strings.HasSuffix(test.want, "fail") {
			t.Errorf("%s: want %q, got %v %+v", test.name, test.want, err, report.Checks)
		}
	}
}

func TestAdviceNamesTheCause(t *testing.T) {
	for want, change := range map[string]func(*record){
		"Close the listener first": func(*record) {},
		"not a stream":             func(r *record) { r.slow[0].End = at(1999) },
		"Wait for requests":        func(r *record) { r.slow[1].Outcome = load.Lost },
		"cover the drain wait":     func(r *record) { r.slow[1].Outcome, r.grace = load.Lost, 2*time.Second },
		"shell without exec":       func(r *record) { r.slow[1].Outcome, r.exit.Signal = load.Lost, syscall.SIGTERM },
	} {
		r := clean()
		r.probes[3].End, r.load[3].End = at(2001), at(2001) // the port closes with the process
		change(r)
		report, err := r.report(nil, "")
		advised := slices.DeleteFunc(slices.Clone(report.Checks), func(c Check) bool { return c.Fix == "" })
		first := slices.IndexFunc(report.Checks, func(c Check) bool { return c.Verdict == Fail })
		if err != nil || len(advised) != 1 || first < 0 || !strings.Contains(report.Checks[first].Fix, want) {
			t.Errorf("want only %q, and first: %v %+v", want, err, report.Checks)
		}
	}
}

func TestTheLogOfALastcallService(t *testing.T) {
	log := []proc.Line{
		{At: at(1), Text: `{"msg":"shutdown stage","stage":"drain"}`},
		{At: at(1000), Text: "12:00\tINFO\tshutdown stage\t" + `{"stage": "listeners"}`},
		{At: at(1500), Text: `{"msg":"shutdown stage","stage":"workers"}`},
	}
	report, err := clean().report(log, "12:00\tERROR\tshutdown incomplete\t"+
		`{"exit_code": 1, "stages": {"listeners": "1s"}, "unfinished": [{"component": "task a"}]}`+"\n"+`{"msg":"other","exit_code":0}`)
	if err != nil {
		t.Fatal(err)
	}
	if report.Passed || report.Summary.Unfinished[0].Component != "task a" {
		t.Errorf("a wrapper hid the exit code: %+v", report)
	}
	var got []Span
	for _, lane := range report.Timeline[4:] {
		got = append(got, lane.Spans...)
	}
	if want := []Span{{Stage, 0.001, 1}, {Stage, 1, 2}, {Stage, 1.5, 2.001}}; !slices.Equal(got, want) {
		t.Errorf("stages: got %v, want %v", got, want)
	}
}

func TestOptionsAsPeopleTypeThem(t *testing.T) {
	for _, test := range []struct {
		options Options
		want    string // the slow request, or part of the error
	}{
		{Options{URL: "http://localhost:81/", Slow: "/a?b=c"}, "GET http://localhost:81/a?b=c"},
		{Options{URL: " HTTP://LocalHost:81 ", Slow: " post  a "}, "POST http://localhost:81/a"},
		{Options{URL: ":81", Slow: "http://127.0.0.1:81/a"}, "GET http://127.0.0.1:81/a"},
		{Options{URL: "81", Slow: "/a?to=http://b"}, "GET http://127.0.0.1:81/a?to=http://b"},
		{Options{URL: "0.0.0.0:81/load", Slow: "/a"}, "GET http://127.0.0.1:81/a"},
		{Options{URL: "https://[::1]", Slow: "/a"}, "GET https://[::1]:443/a"},
		{Options{URL: "shop.invalid", Slow: "/a"}, "loopback"},
		{Options{URL: "ftp://localhost", Slow: "/a"}, "want one such as"},
		{Options{URL: ":99999", Slow: "/a"}, "above 65535"},
		{Options{URL: ":81", Slow: "http://127.0.0.1:82/a"}, "the service's own URL"},
		{Options{Slow: "GET /a b"}, "a method and a path"},
		{Options{Slow: "/a b"}, "invalid method"},
		{Options{Slow: " "}, "no slow request"},
		{Options{Slow: "/a", Load: "/%zz"}, "invalid URL escape"},
		{Options{Slow: "/a", Clients: 257}, "want 1 to 256"},
		{Options{Slow: "/a", Grace: -1}, "above zero"},
	} {
		var got string
		if base, err := test.options.settle(); err != nil {
			got = err.Error()
		} else {
			slow, _ := test.options.target(t.Context(), base, test.options.Slow)
			got = slow.Method + " " + slow.URL
		}
		if !strings.Contains(got, test.want) {
			t.Errorf("%+v: got %q, want %q", test.options, got, test.want)
		}
	}
}
