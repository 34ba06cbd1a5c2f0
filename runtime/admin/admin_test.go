package admin_test

import (
	"context"
	"fmt"
	"net"
	"net/http"
	"os/exec"
	"regexp"
	"strings"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"go.uber.org/fx"
	"go.uber.org/goleak"

	"github.com/lastcall/lastcall/internal/testing/admintest"
	"github.com/lastcall/lastcall/runtime/admin"
	"github.com/lastcall/lastcall/runtime/runtimetest"
	"github.com/lastcall/lastcall/shutdown"
)

func TestUpDuringASlowStart(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := runtimetest.Env{}.Launch(t,
			fx.Module("slow", fx.Invoke(func(lc fx.Lifecycle) {
				time.Sleep(2 * time.Second)
				lc.Append(fx.StartHook(func() { time.Sleep(2 * time.Second) }))
			})),
			admin.Module)
		s.Advance(time.Second)
		expect(t, s, ask(200, "GET /live"), ask(503, "GET /ready"), ask(200, "GET /"), ask(503, "GET /status"))
		s.Advance(2 * time.Second)
		equal(t, read(t, s, "").Stage, "starting")
		s.Advance(2 * time.Second)
		expect(t, s, ask(200, "GET /ready"))
	})
}

func TestUpThroughAStuckShutdown(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		hang := func(context.Context) error { <-t.Context().Done(); return nil }
		s := runtimetest.Start(t, admin.Module, hourly("stuck", hang),
			fx.Invoke(func(sd *shutdown.Coordinator) { sd.CloseLast("pool", hang) }))
		s.Advance(time.Hour)
		s.Signal(syscall.SIGTERM)
		for _, step := range []struct {
			wait time.Duration
			want string
		}{
			{time.Second, "drain {SIGTERM {[]}} {[]}"},
			{9 * time.Second, "workers {SIGTERM {[{task stuck}]}} {[]}"},
			{15800 * time.Millisecond, "close {SIGTERM {[{closer pool}]}} {[{task stuck}]}"},
		} {
			s.Advance(step.wait)
			st := read(t, s, "")
			equal(t, fmt.Sprint(st.Stage, " ", st.Shutdown, st.Unfinished), step.want)
			expect(t, s, ask(200, "GET /live"), ask(503, "GET /ready"), ask(503, "POST /pause?task=stuck"))
		}
		equal(t, s.Wait().ExitCode, 1)
	})
}

func TestRequestsDoNotHoldUpTheExit(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := runtimetest.Start(t, admin.Module, fx.Invoke(func(s *admin.Server) {
			s.Handle("/endless", http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) { <-r.Context().Done() }))
		}))
		for _, text := range []string{"GET /endless HTTP/1.1\r\nHost: localhost\r\n\r\n", "GET /page.js HTTP/1.1\r\nHost: localhost\r\n\r\n", "GET /sta"} {
			conn, _ := s.Admin.Transport.(*http.Transport).DialContext(t.Context(), "", "")
			defer conn.Close()
			_, _ = conn.Write([]byte(text)) // and never reads
		}
		began := time.Now()
		report := s.Stop()
		equal(t, fmt.Sprint(report.ExitCode, report.Requests, time.Since(began)), "0 0 3s")
	})
}

func TestLeavesNothingBehind(t *testing.T) {
	defer goleak.VerifyNone(t, goleak.IgnoreCurrent())
	env := runtimetest.Env{"LASTCALL_ADMIN_ADDR": "127.0.0.1:0", "LASTCALL_DRAIN": "0s"}
	s := env.Start(t, admin.Module)
	addr := s.Log("listening")[0].Fields["addr"]
	conn, err := net.Dial("tcp", addr)
	if err != nil {
		t.Fatal(err)
	}
	defer conn.Close()

	taken := runtimetest.Env{"LASTCALL_ADMIN_ADDR": addr}.Launch(t, admin.Module).Wait()
	if taken.ExitCode != 3 || !strings.Contains(taken.String(), "LASTCALL_ADMIN_ADDR") {
		t.Errorf("with the port taken: %v", taken)
	}
	equal(t, s.Stop().ExitCode, 0)
	equal(t, env.Launch(t, admin.Module, fx.Invoke(func() error { return context.Canceled })).Wait().ExitCode, 3)
}

func TestNoTokenOffLoopbackFailsTheStart(t *testing.T) {
	s := runtimetest.Env{}.Launch(t, admin.Module, admin.Defaults(func(s *admin.Settings) { s.Addr = ":8081" }), hourly("a", admintest.Nothing))
	if r := s.Wait(); r.ExitCode != 3 || !strings.Contains(r.String(), "needs LASTCALL_ADMIN_TOKEN") || len(s.Log("listening")) > 0 {
		t.Error(r)
	}
}

func TestLinksNoClientOrDriver(t *testing.T) {
	for pkg, banned := range map[string]string{".": "prometheus|opentelemetry|pgx|sqlite", "../telemetry": "pgx|sqlite"} {
		out, err := exec.Command("go", "list", "-deps", pkg).Output()
		if found := regexp.MustCompile(".*(" + banned + ").*").Find(out); err != nil || found != nil {
			t.Errorf("%s links %s (%v)", pkg, found, err)
		}
	}
}
