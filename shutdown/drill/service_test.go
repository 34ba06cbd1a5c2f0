//go:build unix

package drill_test

import (
	"context"
	"crypto/tls"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"os/signal"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"
)

func TestMain(m *testing.M) {
	if fault, ok := os.LookupEnv("DRILL_FAULT"); ok {
		os.Exit((&fake{fault: fault}).run())
	}
	os.Exit(m.Run())
}

// service returns a command that runs this binary as a service with one fault, or none.
func service(fault string) *exec.Cmd {
	cmd := exec.Command(os.Args[0])
	cmd.Env = append(os.Environ(), "DRILL_FAULT="+fault, "GORACE=atexit_sleep_ms=0")
	return cmd
}

// fake is a service on plain net/http. It moves on when it has seen the drill's
// requests, never after a time alone, so that a busy machine changes no verdict.
type fake struct {
	fault            string
	stopping, closed atomic.Bool
	probes, quick    atomic.Int64
	release          chan struct{} // ends the slow requests
	open             sync.WaitGroup
}

func (f *fake) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	status, stopping := http.StatusOK, f.stopping.Load()
	switch r.URL.Path {
	case "/ready":
		f.probes.Add(1)
		if stopping && f.fault != "stays ready" || f.fault == "never ready" {
			status = http.StatusServiceUnavailable
		}
	case "/slow":
		if f.fault == "cuts the body" {
			_ = http.NewResponseController(w).Flush()
		}
		<-f.release
		switch status = http.StatusCreated; f.fault {
		case "cuts the body", "drops the slow request":
			panic(http.ErrAbortHandler)
		case "cancels the slow request":
			status = http.StatusInternalServerError
		}
	case "/live":
		n := f.quick.Add(1)
		switch {
		case f.fault == "fails while draining" && stopping,
			f.fault == "fails once closed" && f.closed.Load(),
			f.fault == "fails under load" && n > 1:
			status = http.StatusServiceUnavailable
		case f.fault == "crashes under load" && n > 1:
			os.Exit(9)
		}
	case "/private":
		f.quick.Add(1)
		body, _ := io.ReadAll(r.Body)
		if r.Method+r.Header.Get("Token")+r.Header.Get("Content-Type")+string(body) != "POSTsesameapplication/json{}" {
			status = http.StatusForbidden
		}
	default:
		status = http.StatusNotFound
	}
	if f.closed.Load() {
		w.Header().Set("Connection", "close")
	}
	w.WriteHeader(status)
}

func (f *fake) run() int {
	term := make(chan os.Signal, 1)
	if f.fault != "no handler" {
		signal.Notify(term, syscall.SIGTERM)
	}
	listener, err := net.Listen("tcp", os.Getenv("LASTCALL_ADDR"))
	if err != nil {
		panic(err)
	}
	fmt.Printf(`{"msg":"listening","listener":"http","addr":"%s"}`+"\n", listener.Addr())
	if f.fault == "tls" {
		certified := httptest.NewTLSServer(nil)
		certified.Close()
		listener = tls.NewListener(listener, certified.TLS)
	}
	f.release = make(chan struct{})
	server := &http.Server{Handler: f, ConnState: func(_ net.Conn, state http.ConnState) {
		switch state {
		case http.StateNew:
			f.open.Add(1)
		case http.StateClosed:
			f.open.Done()
		}
	}}
	served := make(chan error)
	go func() { served <- server.Serve(listener) }()

	<-term
	switch f.fault {
	case "ignores the signal":
		select {}
	case "http.Server.Shutdown":
		time.AfterFunc(time.Second, func() { close(f.release) })
		_ = server.Shutdown(context.Background())
		return 0
	case "no drain wait":
	default:
		f.stopping.Store(true)
		for range 2 {
			for probes, quick := f.probes.Load(), f.quick.Load(); f.probes.Load() < probes+3 || f.quick.Load() < quick+30; {
				time.Sleep(time.Millisecond)
			}
			time.Sleep(100 * time.Millisecond)
		}
	}
	_ = listener.Close()
	<-served
	f.closed.Store(true)
	time.Sleep(time.Second)
	close(f.release)
	f.open.Wait()
	if f.fault == "exits 3" {
		return 3
	}
	return 0
}
