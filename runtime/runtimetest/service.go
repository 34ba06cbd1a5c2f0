// Package runtimetest tests a service built on lastcall, in one of two ways.
//
// [Start] runs it inside the test, on an in-memory network. Under
// testing/synctest, hours of schedule and a whole shutdown then take no time.
//
// [Build] and [Exec] run the real binary, which can be sent the real signal.
package runtimetest

import (
	"bytes"
	"io"
	"net"
	"net/http"
	"os"
	"strings"
	"sync"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"go.uber.org/fx"

	"github.com/lastcall/lastcall/internal/proc"
	"github.com/lastcall/lastcall/internal/wiring"
	"github.com/lastcall/lastcall/internal/work"
	"github.com/lastcall/lastcall/runtime"
	"github.com/lastcall/lastcall/shutdown"
)

// Service is a service running inside the test.
type Service struct {
	// Client reaches the service, whatever the URL's host. Its Transport's
	// DialContext gives raw connections.
	Client *http.Client
	// Admin reaches the listener of admin.Module, as in "http://localhost/status".
	// That too is in memory, unless Env has LASTCALL_ADMIN_ADDR.
	Admin *http.Client

	t       testing.TB
	signals chan os.Signal
	hangups chan os.Signal
	sd      chan *shutdown.Coordinator
	done    chan struct{}
	report  shutdown.Report
	log     logBuffer
	seen    sync.Once // the test has had the report
}

// Env is the environment of a service. That of the test is never read.
type Env map[string]string

func (e Env) list() (entries []string) {
	for name, value := range e {
		entries = append(entries, name+"="+value)
	}
	return entries
}

// Start runs a service with the default settings. See [Env.Start].
func Start(t testing.TB, opts ...fx.Option) *Service {
	t.Helper()
	return Env(nil).Start(t, opts...)
}

// Start runs a service from the options that Main would get, and returns when it
// is ready. If the test does not stop it, it is stopped at the end, and must exit 0.
// Its log is shown if the test fails.
func (e Env) Start(t testing.TB, opts ...fx.Option) *Service {
	t.Helper()
	s := e.Launch(t, opts...)
	select {
	case sd := <-s.sd:
		select {
		case <-sd.Started():
			return s
		case <-s.done:
		}
	case <-s.done:
	}
	t.Fatalf("the service did not start: %v", s.Wait())
	return nil
}

// Launch is Start without the wait, for testing a start that fails or is slow.
func (e Env) Launch(t testing.TB, opts ...fx.Option) *Service {
	network, admin := newNetwork(), newNetwork()
	s := &Service{
		Client:  &http.Client{Transport: &http.Transport{DialContext: network.dial}},
		Admin:   &http.Client{Transport: &http.Transport{DialContext: admin.dial}},
		t:       t,
		signals: make(chan os.Signal),
		hangups: make(chan os.Signal),
		sd:      make(chan *shutdown.Coordinator, 1),
		done:    make(chan struct{}),
	}
	host := runtime.Host{
		Signals: s.signals, Hangups: s.hangups, Listener: network, Output: &s.log,
		Getenv: func(name string) string { return e[name] }, Environ: e.list,
	}
	if e["LASTCALL_ADMIN_ADDR"] == "" {
		opts = append([]fx.Option{fx.Supply(wiring.AdminSocket(func() net.Listener { return admin }))}, opts...)
	}
	testOver := make(chan struct{})
	go func() {
		defer close(s.done)
		defer admin.Close()
		s.report = runtime.Run(host, fx.Supply(wiring.TestOver(testOver)), fx.Options(opts...), fx.Invoke(func(sd *shutdown.Coordinator) { s.sd <- sd }))
	}()
	t.Cleanup(func() {
		defer close(testOver)
		unseen := false
		s.seen.Do(func() { unseen = true })
		if report := s.Stop(); unseen && report.ExitCode != 0 {
			t.Error(report)
		}
		if t.Failed() {
			t.Logf("the service's log:\n%s", s.Output())
		}
	})
	return s
}

// Response is a whole answer.
type Response struct {
	Status int
	Header http.Header
	Body   string
	Err    error // if there was no whole answer
}

// Call sends a request to a path such as "/items". It is safe on any goroutine.
func (s *Service) Call(method, path, body string) Response {
	req, err := http.NewRequestWithContext(s.t.Context(), method, "http://service"+path, strings.NewReader(body))
	if err != nil {
		return Response{Err: err}
	}
	res, err := s.Client.Do(req)
	if err != nil {
		return Response{Err: err}
	}
	defer res.Body.Close()
	text, err := io.ReadAll(res.Body)
	return Response{res.StatusCode, res.Header, string(text), err}
}

// Advance moves virtual time on by d, and waits for what came due. It works only
// under testing/synctest.
func (s *Service) Advance(d time.Duration) {
	s.t.Helper()
	if err := work.Recover(func() error { synctest.Wait(); return nil }); err != nil {
		s.t.Fatalf("Advance needs synctest.Test around Start: %v", err)
	}
	time.Sleep(d)
	synctest.Wait()
}

// Signal delivers sig as Main would get it, unless the service has ended.
func (s *Service) Signal(sig os.Signal) {
	to := s.signals
	if sig == syscall.SIGHUP {
		to = s.hangups
	}
	select {
	case to <- sig:
	case <-s.done:
	}
}

// Stop sends SIGTERM, and waits for the report.
func (s *Service) Stop() shutdown.Report {
	s.Client.CloseIdleConnections()
	s.Signal(syscall.SIGTERM)
	return s.Wait()
}

// Wait blocks until the service has ended, and returns its report.
func (s *Service) Wait() shutdown.Report {
	s.seen.Do(func() {})
	<-s.done
	return s.report
}

// Output returns what the default logger has written.
func (s *Service) Output() string { return s.log.String() }

// Log returns the default logger's entries with this message, or all for "".
func (s *Service) Log(msg string) []Entry {
	var log []Entry
	for line := range strings.Lines(s.Output()) {
		if e := entryOf(proc.Line{Text: strings.TrimSuffix(line, "\n")}); msg == "" || e.Msg == msg {
			log = append(log, e)
		}
	}
	return log
}

type logBuffer struct {
	mu  sync.Mutex
	buf bytes.Buffer
}

func (b *logBuffer) Write(p []byte) (int, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.buf.Write(p)
}

func (b *logBuffer) String() string {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.buf.String()
}
