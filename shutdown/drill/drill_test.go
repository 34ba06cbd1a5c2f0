//go:build unix

package drill_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/lastcall/lastcall/shutdown/drill"
)

func TestVerdictsOnRealProcesses(t *testing.T) {
	t.Parallel()
	var all sync.WaitGroup // these mostly wait, and t.Parallel allows only one to a core
	defer all.Wait()
	for _, test := range []struct {
		fault   string
		options drill.Options
		want    string // a check's name, its verdict and part of its detail
		others  bool   // other checks may fail too
	}{
		{fault: "none", want: "slow pass: GET /slow answered 201"},
		{fault: "tls", options: drill.Options{URL: "https://localhost:0"}, want: "keep-alive pass: none of"},
		{fault: "none", want: "keep-alive pass: (POST /private)", options: drill.Options{
			Load: "post private", Body: "{}", Header: http.Header{"token": {"sesame"}},
		}},
		{fault: "no drain wait", want: "drain note: no drain wait"},
		{fault: "stays ready", want: "drain note: readiness was never denied"},
		{fault: "drops the slow request", want: "slow fail: got no answer"},
		{fault: "cuts the body", want: "slow fail: cut off in the middle"},
		{fault: "cancels the slow request", want: "slow fail: answered 500"},
		{fault: "http.Server.Shutdown", want: "keep-alive fail: lost on open connections"},
		{fault: "fails once closed", want: "keep-alive fail: answered 503"},
		{fault: "fails while draining", want: "drain fail: answered 503", others: true},
		{fault: "exits 3", want: "exit fail: code 3"},
		{fault: "no handler", want: "exit fail: killed by SIGTERM", others: true},
		{fault: "ignores the signal", options: drill.Options{Grace: 300 * time.Millisecond}, want: "exit fail: still running", others: true},
	} {
		all.Go(func() {
			t.Run(test.fault, func(t *testing.T) {
				test.options.Slow, test.options.Clients = "/slow", 4
				report, err := drill.Run(t.Context(), service(test.fault), test.options)
				if err != nil {
					t.Fatalf("%v\n%s", err, report.Output)
				}
				verdict, detail, _ := strings.Cut(test.want, ": ")
				found := false
				for _, c := range report.Checks {
					if c.Name+" "+string(c.Verdict) == verdict && strings.Contains(c.Detail, detail) {
						found = true
					} else if c.Verdict == drill.Fail && !test.others || c.Verdict == drill.Note && strings.HasSuffix(verdict, "pass") {
						t.Errorf("unexpected: %+v", c)
					}
				}
				if !found || report.Passed == strings.HasSuffix(verdict, "fail") {
					t.Errorf("want %q; passed: %v, checks: %+v", test.want, report.Passed, report.Checks)
				}
			})
		})
	}
}

func TestADrillThatWouldProveNothingIsAnError(t *testing.T) {
	t.Parallel()
	taken := httptest.NewServer(http.NotFoundHandler())
	defer taken.Close()
	free := httptest.NewServer(nil)
	free.Close()
	elsewhere := service("none")
	elsewhere.Env = append(elsewhere.Env, "LASTCALL_ADDR=127.0.0.1:0")
	oneOff := exec.Command("./absent") // it must not be started
	oneOff.Env = []string{"LASTCALL_RUN=report"}
	for _, test := range []struct {
		cmd     *exec.Cmd
		options drill.Options
		want    string
	}{
		{service("none"), drill.Options{Slow: "/slow", Load: "/private"}, "GET /private answered 403; name a request for the load"},
		{service("none"), drill.Options{Slow: "/slow", Ready: "/healthz"}, "GET /healthz answers 404"},
		{service("none"), drill.Options{Slow: "/live"}, "ended before the signal: GET /live answered 200"},
		{service("none"), drill.Options{Slow: "/typo"}, "ended before the signal: GET /typo answered 404"},
		{service("none"), drill.Options{Slow: "/slow", URL: taken.URL}, "answers before the command has started"},
		{service("fails under load"), drill.Options{Slow: "/slow"}, "the load failed before the signal: GET /live answered 503"},
		{service("crashes under load"), drill.Options{Slow: "/slow"}, "ended with code 9 before the signal"},
		{service("never ready"), drill.Options{Slow: "/slow", URL: "127.0.0.1:0", Startup: 300 * time.Millisecond}, "300ms"},
		{exec.Command("sleep", "30"), drill.Options{Slow: "/slow", Startup: time.Millisecond}, "logged no address"},
		{elsewhere, drill.Options{Slow: "/slow", URL: free.URL, Startup: time.Millisecond}, `was refused; LASTCALL_ADDR is set to "127.0.0.1:0"`},
		{oneOff, drill.Options{Slow: "/slow"}, "with LASTCALL_RUN the service runs one task"},
		{exec.Command("true"), drill.Options{Slow: "/slow"}, "ended with code 0 before it was ready"},
		{exec.Command("./absent"), drill.Options{Slow: "/slow"}, "starting the command"},
	} {
		report, err := drill.Run(t.Context(), test.cmd, test.options)
		if err == nil || !strings.Contains(err.Error(), test.want) || report.Passed {
			t.Errorf("got %v, want %q", err, test.want)
		}
	}
}

func TestNoProcessIsLeftBehind(t *testing.T) {
	t.Parallel()
	for _, interrupt := range []bool{false, true} {
		r, w, err := os.Pipe() // at its end once every process that inherited it has gone
		if err != nil {
			t.Fatal(err)
		}
		defer r.Close()
		cmd := exec.Command("sh", "-c", `(sleep 60; echo left behind >&3) & echo >&3; exec "$0"`, os.Args[0])
		cmd.Env, cmd.ExtraFiles = service("none").Env, []*os.File{w}

		c, cancel := context.WithCancel(t.Context())
		defer cancel()
		rest := make(chan []byte)
		go func() {
			if _, _ = r.Read(make([]byte, 1)); interrupt {
				cancel()
			}
			text, _ := io.ReadAll(r)
			rest <- text
		}()
		if _, err := drill.Run(c, cmd, drill.Options{Slow: "/slow"}); errors.Is(err, context.Canceled) != interrupt {
			t.Errorf("interrupt %v: %v", interrupt, err)
		}
		w.Close()
		if text := <-rest; len(text) > 0 {
			t.Errorf("interrupt %v: %s", interrupt, text)
		}
	}
}

func ExampleRun() {
	report, err := drill.Run(context.Background(), service("http.Server.Shutdown"), drill.Options{Slow: "/slow"})
	if err != nil {
		panic(err)
	}
	for _, check := range report.Checks {
		fmt.Println(check.Name, check.Verdict)
	}
	// Output:
	// slow pass
	// keep-alive fail
	// drain note
	// port pass
	// exit pass
}
