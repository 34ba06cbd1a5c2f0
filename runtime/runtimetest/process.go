package runtimetest

import (
	"context"
	"encoding/json"
	"fmt"
	"net"
	"os"
	"os/exec"
	"slices"
	"testing"
	"time"

	"github.com/lastcall/lastcall/internal/proc"
	"github.com/lastcall/lastcall/shutdown/drill"
)

// longestWait bounds each wait for a process, so that a hang fails with the output.
const longestWait = time.Minute

// Process is a service running as a real process. Its methods fail the test
// rather than return an error, so call them from the test's goroutine. None
// waits longer than a minute.
type Process struct {
	t    testing.TB
	proc *proc.Process
}

// Entry is a line of a process's output.
type Entry struct {
	At     time.Time         // when it was read
	Msg    string            // the whole line, if it is not a log entry
	Fields map[string]string // a value that is not a string is given as JSON
}

// Exit is how a process ended.
type Exit struct {
	Code          int       // 128 + the signal's number if a signal killed it
	At            time.Time // when it ended
	drill.Summary           // the last log line; zero if the process never wrote it
}

// Exec starts cmd and returns at once. LASTCALL_ADDR and LASTCALL_ADMIN_ADDR
// default to free loopback ports. Whichever of cmd.Stdout and cmd.Stderr is nil is
// collected, and shown if the test fails. When the test ends, the process and
// its children are killed.
func Exec(t testing.TB, cmd *exec.Cmd) *Process {
	t.Helper()
	defaultEnv(cmd, "LASTCALL_ADDR=127.0.0.1:0")
	started, err := proc.Start(cmd)
	if err != nil {
		t.Fatalf("starting %s: %v", cmd.Path, err)
	}
	t.Cleanup(func() {
		if exit := started.Kill(); t.Failed() {
			t.Logf("%s ended with code %d; its output:\n%s", cmd, exit.Code, started.Text())
		}
	})
	return &Process{t, started}
}

// defaultEnv puts defaults ahead of cmd's environment, where the last value wins.
func defaultEnv(cmd *exec.Cmd, more ...string) {
	cmd.Env = slices.Concat([]string{
		"LASTCALL_ADMIN_ADDR=127.0.0.1:0",
		"GORACE=atexit_sleep_ms=0", // the race detector would hold up a clean exit for a second
	}, more, cmd.Environ())
}

// Ready waits until the service has started, and returns p.
func (p *Process) Ready() *Process {
	p.t.Helper()
	p.Await("ready")
	return p
}

// Addr waits for the named listener, such as "http" or "admin", and returns its host and port.
func (p *Process) Addr(listener string) string {
	p.t.Helper()
	addr := p.Await("listening", "listener", listener).Fields["addr"]
	if host, port, _ := net.SplitHostPort(addr); net.ParseIP(host).IsUnspecified() {
		return net.JoinHostPort("127.0.0.1", port)
	}
	return addr
}

// URL returns the URL of a path, such as "/items", on the service's listener.
func (p *Process) URL(path string) string {
	p.t.Helper()
	return "http://" + p.Addr("http") + path
}

// Signal sends sig to the process, and not to its children.
func (p *Process) Signal(sig os.Signal) {
	p.t.Helper()
	if err := p.proc.Signal(sig); err != nil {
		p.t.Fatalf("sending signal %q: %v", sig, err)
	}
}

// Await returns the first entry, past or future, that has this message and these
// fields, given as names and values: Await("shutdown stage", "stage", "drain").
func (p *Process) Await(msg string, fields ...string) Entry {
	p.t.Helper()
	if len(fields)%2 != 0 {
		p.t.Fatalf("awaiting %q: the field %q has no value", msg, fields[len(fields)-1])
	}
	c, cancel := context.WithTimeoutCause(context.Background(), longestWait, fmt.Errorf("not logged in %v", longestWait))
	defer cancel()
	line, err := p.proc.Await(c, func(line proc.Line) bool {
		e := entryOf(line)
		for pair := range slices.Chunk(fields, 2) {
			if e.Fields[pair[0]] != pair[1] {
				return false
			}
		}
		return e.Msg == msg
	})
	if err != nil {
		p.t.Fatalf("awaiting %q %q: %v", msg, fields, err)
	}
	return entryOf(line)
}

// Log returns the output so far, an entry to a line.
func (p *Process) Log() []Entry {
	var log []Entry
	for _, line := range p.proc.Lines() {
		log = append(log, entryOf(line))
	}
	return log
}

// Output returns the output so far. Of a long one, it has the first megabyte and the last eight.
func (p *Process) Output() string { return p.proc.Text() }

// Wait blocks until the process has ended.
func (p *Process) Wait() Exit {
	p.t.Helper()
	select {
	case <-p.proc.Done():
	case <-time.After(longestWait):
		p.t.Fatalf("the process is still running after %v", longestWait)
	}
	exit := p.proc.Wait()
	summary, _ := drill.FindSummary(p.Output())
	return Exit{exit.Code, exit.At, summary}
}

func entryOf(line proc.Line) Entry {
	msg, object := line.Entry()
	var values map[string]json.RawMessage
	_ = json.Unmarshal(object, &values) // Entry returns a valid object
	e := Entry{At: line.At, Msg: msg, Fields: make(map[string]string, len(values))}
	for name, value := range values {
		text := string(value)
		_ = json.Unmarshal(value, &text) // unquotes a string, and leaves the rest
		e.Fields[name] = text
	}
	return e
}
