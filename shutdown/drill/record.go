package drill

import (
	"errors"
	"fmt"
	"io"
	"net"
	"slices"
	"sync"
	"time"

	"github.com/lastcall/lastcall/internal/load"
	"github.com/lastcall/lastcall/internal/proc"
)

// record is all that a drill saw. The verdicts and the timeline follow from it alone.
type record struct {
	mu                 sync.Mutex
	probes, slow, load []load.Sample // each in the order of their ends

	slowName, loadName string
	loadIsProbe        bool // the load asks for the readiness probe itself
	grace              time.Duration
	signal             time.Time
	exit               proc.Exit
	outlived           bool // the port was still open after the exit
}

func (r *record) add(lane *[]load.Sample, s load.Sample) {
	r.mu.Lock()
	defer r.mu.Unlock()
	*lane = append(*lane, s)
}

// loaded reports whether the load has had n answers, or a failure.
func (r *record) loaded(n int) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	return len(r.load) >= n || slices.ContainsFunc(r.load, func(s load.Sample) bool { return s.Outcome != load.Answered })
}

// arm notes the time of the signal, and refuses one that would prove nothing.
func (r *record) arm() error {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.signal = time.Now()
	return r.baseline()
}

// baseline checks that all was well, and under way, when the signal was sent.
func (r *record) baseline() error {
	for _, s := range r.slow {
		if s.End.Before(r.signal) {
			return fmt.Errorf("the slow request ended before the signal: %s %s after %v; name one that takes a second or more and answers 2xx",
				r.slowName, describe(s), brief(s.End.Sub(s.Start)))
		}
	}
	for _, s := range r.probes {
		if s.End.Before(r.signal) && !isReady(s) {
			return fmt.Errorf("the service stopped being ready before the signal: its probe %s", describe(s))
		}
	}
	served := 0
	for _, s := range r.load {
		if !s.End.Before(r.signal) {
			continue
		}
		if !s.OK() {
			return fmt.Errorf("the load failed before the signal: %s %s", r.loadName, describe(s))
		}
		served++
	}
	if served == 0 {
		return fmt.Errorf("the load never ran: %s was not answered before the signal", r.loadName)
	}
	return nil
}

// port is what new connections showed after the signal. A zero time stands for never.
type port struct {
	denied   time.Time // readiness was first denied
	lastOpen time.Time // the last probe to be answered was sent
	refused  time.Time // a connection was first refused
	reopened bool      // one was accepted after that
}

func (r *record) port() port {
	p := port{lastOpen: r.signal}
	lanes := [][]load.Sample{r.probes, r.slow, r.load}
	for _, lane := range lanes {
		for _, s := range lane {
			if s.Outcome == load.Refused && (p.refused.IsZero() || s.End.Before(p.refused)) {
				p.refused = s.End
			}
		}
	}
	for _, s := range r.probes {
		switch {
		case s.Outcome != load.Answered || s.End.Before(r.signal):
		case !p.refused.IsZero() && s.Start.After(p.refused):
			p.reopened = true
		default:
			if s.Start.After(p.lastOpen) {
				p.lastOpen = s.Start
			}
			if p.denied.IsZero() && !isReady(s) {
				p.denied = s.End
			}
		}
	}
	return p
}

// since returns the time from the signal to t, rounded for reading.
func (r *record) since(t time.Time) time.Duration { return brief(t.Sub(r.signal)) }

func brief(d time.Duration) time.Duration {
	if d >= time.Second {
		return d.Round(10 * time.Millisecond)
	}
	return max(d.Round(time.Millisecond), time.Millisecond)
}

// isReady judges a probe as Kubernetes does.
func isReady(s load.Sample) bool { return s.Outcome == load.Answered && s.Status < 400 }

// describe completes a sentence that begins with the request's name.
func describe(s load.Sample) string {
	cause := s.Err
	if op, ok := errors.AsType[*net.OpError](cause); ok {
		cause = op.Err // without the addresses
	}
	switch {
	case s.Outcome == load.Answered:
		return fmt.Sprintf("answered %d", s.Status)
	case s.Outcome == load.Refused:
		return "was refused"
	case s.Outcome == load.Unreachable:
		return fmt.Sprintf("could not connect (%v)", cause)
	case s.Status != 0:
		return "was cut off in the middle of its answer"
	case errors.Is(cause, io.ErrUnexpectedEOF):
		return "got no answer (connection closed)"
	default:
		return fmt.Sprintf("got no answer (%v)", cause)
	}
}
