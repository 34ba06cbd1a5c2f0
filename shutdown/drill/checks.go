package drill

import (
	"fmt"
	"syscall"
	"time"

	"github.com/lastcall/lastcall/internal/load"
)

// shortestDrain is the least that counts as a drain wait, rather than as the time
// a service takes to act on the signal.
const shortestDrain = 100 * time.Millisecond

func (v Verdict) because(format string, args ...any) Check {
	return Check{Verdict: v, Detail: fmt.Sprintf(format, args...)}
}

func (c Check) fix(fix string) Check    { c.Fix = fix; return c }
func (c Check) named(name string) Check { c.Name = name; return c }

// checkSlow: each slow request that reached the service got its whole answer.
func (r *record) checkSlow() Check {
	var last load.Sample
	for _, s := range r.slow {
		switch {
		case s.OK():
			last = s
		case s.Outcome != load.Refused:
			return Fail.because("%s %s, %v after the signal", r.slowName, describe(s), r.since(s.End)).
				fix("Wait for requests in flight before exiting, and do not cancel them at the signal.")
		}
	}
	return Pass.because("%s %s, %v after the signal", r.slowName, describe(last), r.since(last.End))
}

// failed reports whether a request of the load went wrong. A refused one did not:
// its client knows that nothing was sent.
func (r *record) failed(s load.Sample) bool {
	return !s.OK() && s.Outcome != load.Refused && (s.Outcome != load.Answered || !r.loadIsProbe)
}

// checkKeepAlive: no request on an open connection was lost, or turned away once
// the port had closed.
func (r *record) checkKeepAlive(p port, l Load) Check {
	var lost, turnedAway []load.Sample
	reused := 0
	for _, s := range r.load {
		switch {
		case s.Outcome == load.Lost:
			lost = append(lost, s)
		case r.failed(s) && s.End.After(p.lastOpen):
			turnedAway = append(turnedAway, s)
		}
		if !s.Dialled {
			reused++
		}
	}
	fix := `Answer with "Connection: close", and close a connection only once it has been idle for a while.`
	switch total := l.Answered + l.Lost; {
	case len(lost) > 0:
		if lost[0].Dialled {
			fix = "Accept the connections that are queued before closing the listener, and answer them."
		}
		return Fail.because("%d of %d requests lost on open connections; the first %s, %v after the signal",
			len(lost), total, describe(lost[0]), r.since(lost[0].End)).fix(fix)
	case len(turnedAway) > 0:
		return Fail.because("%d of %d requests failed as the port closed; the first %s",
			len(turnedAway), total, describe(turnedAway[0])).fix("Serve what arrives on an open connection as usual.")
	case reused == 0:
		return Note.because("none of %d requests lost, but the service keeps no connection alive", total)
	default:
		return Pass.because("none of %d requests lost (%s)", total, r.loadName)
	}
}

// checkDrain: requests succeeded for as long as the port was open.
func (r *record) checkDrain(p port) Check {
	var failed []load.Sample
	served := 0
	for _, s := range r.load {
		switch {
		case s.End.After(p.lastOpen):
		case r.failed(s):
			failed = append(failed, s)
		case s.OK() && s.End.After(p.denied):
			served++
		}
	}
	const serve = "Deny only the readiness probe, and serve all else as usual until the port closes."
	switch wait := p.lastOpen.Sub(p.denied); {
	case len(failed) > 0:
		return Fail.because("%d requests failed while the port was open; the first %s, %v after the signal",
			len(failed), describe(failed[0]), r.since(failed[0].End)).fix(serve)
	case p.denied.IsZero() && p.lastOpen.Sub(r.signal) >= shortestDrain:
		return Note.because("no drain wait: the port stayed open for %v, but readiness was never denied", r.since(p.lastOpen)).
			fix("Deny readiness from the signal on, so that balancers which probe it stop sending requests.")
	case p.denied.IsZero() || wait < shortestDrain:
		return Note.because("no drain wait: the service stopped taking connections at the signal").
			fix("Balancers need a few seconds to notice. Deny readiness and keep serving, or add a preStop sleep.")
	case r.loadIsProbe:
		return Note.because("readiness was denied for %v, but the load was the probe itself", brief(wait)).
			fix("Name another request for the load, to see whether it is served meanwhile.")
	case served == 0:
		return Fail.because("no request was served in the %v that readiness was denied", brief(wait)).fix(serve)
	default:
		return Pass.because("%d requests served in the %v that readiness was denied", served, brief(wait))
	}
}

// checkPort: new connections were refused while accepted work went on. Any port
// closes with its process, which shows nothing.
func (r *record) checkPort(p port) Check {
	var busyUntil, previous time.Time // the ends of the last two slow requests
	lost := false
	for _, s := range r.slow {
		if s.Outcome != load.Refused {
			previous, lost = busyUntil, lost || !s.OK()
			if s.End.After(busyUntil) {
				busyUntil = s.End
			}
		}
	}
	switch {
	case r.outlived:
		return Fail.because("the port is still open after the command has ended").
			fix("Something outside its process group listens there, such as a daemon or a container. Stop it, and run the service in the foreground.")
	case p.reopened:
		return Fail.because("new connections were refused %v after the signal, and then accepted again", r.since(p.refused)).
			fix("Do not restart the listener once a shutdown has begun.")
	case !p.refused.IsZero() && busyUntil.Sub(p.refused) >= tick:
		return Pass.because("new connections refused from %v after the signal", r.since(p.refused))
	case r.killed():
		return Note.because("not judged: the process was killed")
	case lost:
		return Note.because("not judged: the slow request failed")
	case busyUntil.Sub(previous) < lead/2 || p.refused.Sub(busyUntil) > lead: // they were sent a lead apart
		return Fail.because("the service ended %s early, so nothing was in flight to judge by when the port closed", r.slowName).
			fix("Name a slow request that ends by itself, not a stream.")
	default:
		return Fail.because("new connections were not refused until the work in flight had ended").
			fix("Close the listener first, and then wait for requests.")
	}
}

// killed reports whether a signal ended the process, which explains what else went wrong.
func (r *record) killed() bool { return r.exit.Signal != nil || r.exit.At.Sub(r.signal) >= r.grace }

// checkExit: the process exited by itself, with 0, within the grace period.
func (r *record) checkExit(summary *Summary) Check {
	switch took := r.since(r.exit.At); {
	case r.exit.At.Sub(r.signal) >= r.grace:
		return Fail.because("still running when the grace period of %v ended", r.grace).
			fix("The grace period must cover the drain wait and the slow request: lengthen it, or shorten the shutdown. If a script starts the service, it must use exec.")
	case r.exit.Signal == syscall.SIGTERM:
		return Fail.because("killed by SIGTERM, which the command does not handle").
			fix("Handle the signal, and start the program itself: go run, or a shell without exec, does not pass it on.")
	case r.exit.Signal != nil:
		return Fail.because("ended by a signal (%v) after %v", r.exit.Signal, took)
	case r.exit.Code != 0:
		return Fail.because("code %d after %v", r.exit.Code, took)
	case summary != nil && summary.ExitCode != 0:
		return Fail.because("code 0, but the service logged code %d", summary.ExitCode).
			fix("What starts the service must pass its exit code on.")
	default:
		return Pass.because("code 0 after %v, of the %v allowed", took, r.grace)
	}
}
