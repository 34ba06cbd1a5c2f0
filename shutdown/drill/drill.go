// Package drill rehearses a shutdown. It starts a service, written in any language,
// sends it SIGTERM under load, and judges what the service's clients saw.
//
// It is the code behind "lastcall drill". In a Go test, use runtimetest.Drill.
package drill

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"os/exec"
	"runtime"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/lastcall/lastcall/internal/load"
	"github.com/lastcall/lastcall/internal/proc"
	"github.com/lastcall/lastcall/internal/work"
)

const (
	tick         = 10 * time.Millisecond  // between probes, and the longest pause of a load client
	probeTimeout = time.Second            // as in Kubernetes
	lead         = 200 * time.Millisecond // between the two slow requests, and from the second to the signal
	linger       = 3 * time.Second        // after the exit, for the port and the last requests
	mostRequests = 5_000_000
)

var (
	errOneOff = errors.New("with LASTCALL_RUN the service runs one task and serves no request, so it cannot be drilled: unset it")
	errOff    = errors.New("with LASTCALL_ADDR=off the service has no listener to drill: unset it, or give the URL of an HTTP server that the service adds")
)

// Run starts cmd and drills it. The error is for a drill that could not be run or
// would prove nothing; the report then holds only the output. When Run returns,
// for whatever reason, the process and its children have been ended.
func Run(c context.Context, cmd *exec.Cmd, o Options) (Report, error) {
	base, err := o.settle()
	if err != nil {
		return Report{}, err
	}
	if runtime.GOOS == "windows" {
		return Report{}, errors.New("the drill needs SIGTERM, which Windows lacks: run it in WSL or a container")
	}
	if t, _ := o.target(c, base, o.Ready); base.Port() != "0" && t.listening() {
		return Report{}, fmt.Errorf("%s answers before the command has started: stop what listens there, or use another port", base.Host)
	}
	cmd.Env = append([]string{"LASTCALL_ADDR=" + base.Host}, cmd.Environ()...) // the last value wins
	if variable(cmd, "LASTCALL_RUN") != "" {
		return Report{}, errOneOff
	}
	process, err := proc.Start(cmd)
	if err != nil {
		return Report{}, fmt.Errorf("starting the command: %w", err)
	}

	d := &drill{Options: o, process: process}
	if addr := variable(cmd, "LASTCALL_ADDR"); addr != base.Host && base.Port() != "0" {
		d.conflict = fmt.Sprintf("; LASTCALL_ADDR is set to %q, which wins over the URL: unset it, or make them agree", addr)
	}
	err = d.run(c, base)
	if c.Err() != nil {
		err = fmt.Errorf("interrupted: %w", context.Cause(c))
	}
	var report Report
	output := process.Text()
	if err == nil {
		report, err = d.seen.report(process.Lines(), output)
	}
	report.Output = output
	return report, err
}

// variable returns a value from the command's environment.
func variable(cmd *exec.Cmd, name string) string {
	for _, entry := range cmd.Environ() { // which has each name once
		if value, ok := strings.CutPrefix(entry, name+"="); ok {
			return strings.TrimSpace(value)
		}
	}
	return ""
}

type drill struct {
	Options
	process           *proc.Process
	ready, slow, load target
	clients           sync.WaitGroup
	requests          atomic.Int64 // of the load
	seen              record
	conflict          string // why nothing may listen at the URL
}

func (d *drill) run(c context.Context, base *url.URL) error {
	c, abort := context.WithCancel(c)
	defer d.clients.Wait()
	defer d.process.Kill()
	defer abort()

	if err := d.awaitReady(c, base); err != nil {
		return err
	}
	d.seen.grace, d.seen.slowName, d.seen.loadName = d.Grace, d.slow.name, d.load.name
	for range d.Clients {
		d.clients.Go(func() { d.keepLoading(c) })
	}
	for limit := time.Now().Add(d.Startup); time.Now().Before(limit) && !d.seen.loaded(4*d.Clients); {
		if !d.sleep(c, tick) {
			break
		}
	}

	// Two slow requests, out of step, so that whenever the port closes one has a while to go.
	for range 2 {
		client := d.slow.client()
		sent := client.Send()
		d.clients.Go(func() { d.keepSlow(client, sent) })
		d.sleep(c, lead)
	}
	// Connections are accepted in order, so an answer here shows that those two were.
	d.seen.add(&d.seen.probes, d.ready.once(d.Startup))
	d.clients.Go(func() {
		for d.sleep(c, tick) {
			d.seen.add(&d.seen.probes, d.ready.once(probeTimeout))
		}
	})

	if d.ended() {
		return d.endedEarly("before the signal")
	}
	if err := d.seen.arm(); err != nil {
		return err
	}
	if err := d.process.Signal(syscall.SIGTERM); err != nil {
		return fmt.Errorf("sending SIGTERM: %w", err)
	}
	d.sleep(c, d.Grace)
	d.seen.exit = d.process.Kill()

	// Each client goes on until it is refused, so no connection left open escapes notice.
	defer time.AfterFunc(linger, abort).Stop()
	for d.ready.listening() { // a child that was just killed may hold the port a moment
		time.Sleep(tick)
	}
	d.seen.outlived = c.Err() != nil
	d.clients.Wait()
	return nil
}

// keepLoading sends quick requests, one at a time, until a dial fails.
func (d *drill) keepLoading(c context.Context) {
	client := d.load.client()
	defer client.Close()
	client.Repeat(c, tick, func() bool { return d.requests.Add(1) <= mostRequests }, func(s load.Sample) { d.seen.add(&d.seen.load, s) })
}

// keepSlow awaits a slow request, and follows it with another for as long as the port
// is open. Otherwise a drain wait that outlasts the request would hide what happens to it.
func (d *drill) keepSlow(client *load.Client, sent load.Sample) {
	for {
		s := client.Receive(sent)
		client.Close()
		d.seen.add(&d.seen.slow, s)
		if !s.OK() || s.End.Sub(s.Start) < lead || d.ended() {
			return
		}
		sent = client.Send()
	}
}

// awaitReady waits for the readiness probe to pass, and settles the three requests.
func (d *drill) awaitReady(abort context.Context, base *url.URL) (err error) {
	c, cancel := context.WithTimeout(abort, d.Startup)
	defer cancel()
	if base.Port() == "0" {
		if base, err = d.awaitAddress(c, base); err != nil {
			return err
		}
	}
	d.ready, _ = d.target(abort, base, d.Ready) // settle has checked these
	d.slow, _ = d.target(abort, base, d.Slow)

	var absent time.Duration // a router may answer 404 for a moment, until its routes are added
	for s := d.ready.once(probeTimeout); !isReady(s); s = d.ready.once(probeTimeout) {
		if s.Status == http.StatusNotFound {
			absent += tick
		}
		switch {
		case absent > 2*time.Second:
			return fmt.Errorf("%s answers 404: name the service's readiness probe", d.ready.name)
		case d.sleep(c, tick):
		case d.ended():
			return d.endedEarly("before it was ready")
		case s.Outcome == load.Refused:
			return fmt.Errorf("not ready after %v: %s on %s was refused%s", d.Startup, d.ready.name, base.Host, d.conflict)
		default:
			return fmt.Errorf("not ready after %v: %s on %s %s", d.Startup, d.ready.name, base.Host, describe(s))
		}
	}

	candidates := []string{d.Load}
	if d.Load == "" && base.RequestURI() == "/" {
		candidates = []string{"/", "/live"}
	} else if d.Load == "" {
		candidates = []string{base.RequestURI()}
	}
	var tried string
	for _, text := range candidates {
		if d.load, err = d.target(abort, base, text); err != nil {
			return err
		}
		s := d.load.once(d.Startup)
		if s.OK() {
			d.seen.loadIsProbe = d.load.name == d.ready.name
			return nil
		}
		tried += fmt.Sprintf("%s %s; ", d.load.name, describe(s))
	}
	return fmt.Errorf("%sname a request for the load that answers 2xx", tried)
}

// awaitAddress reads the address that a lastcall service logs.
func (d *drill) awaitAddress(c context.Context, base *url.URL) (*url.URL, error) {
	var entry struct{ Listener, Addr string }
	var none error // why the service says that it will have none
	_, err := d.process.Await(c, func(line proc.Line) bool {
		msg, fields := line.Entry()
		switch {
		case strings.HasPrefix(msg, "LASTCALL_ADDR=off"):
			none = errOff
		case strings.HasPrefix(msg, "LASTCALL_RUN is set"): // by a script, or the drill would not have begun
			none = errOneOff
		}
		return none != nil || msg == "listening" && json.Unmarshal(fields, &entry) == nil && entry.Listener == "http"
	})
	switch {
	case none != nil:
		return nil, none
	case errors.Is(err, proc.ErrEnded):
		return nil, d.endedEarly("before it was ready")
	case err != nil:
		return nil, fmt.Errorf("the service logged no address in %v: give its URL", d.Startup)
	}
	return parseURL(base.Scheme + "://" + entry.Addr + base.RequestURI())
}

// sleep reports whether the time passed with the process running and c live.
func (d *drill) sleep(c context.Context, t time.Duration) bool {
	return work.Sleep(c, t, d.process.Done()) && !d.ended()
}

func (d *drill) ended() bool { return work.Closed(d.process.Done()) }

func (d *drill) endedEarly(when string) error {
	return fmt.Errorf("the command ended with code %d %s", d.process.Wait().Code, when)
}
