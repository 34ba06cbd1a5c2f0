//go:build unix

package runtime_test

import (
	"context"
	"flag"
	"net"
	"net/http"
	"os"
	"os/exec"
	"os/signal"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"go.uber.org/fx"
	"go.uber.org/zap"

	"github.com/lastcall/lastcall/ctx"
	"github.com/lastcall/lastcall/internal/load"
	"github.com/lastcall/lastcall/periodic"
	"github.com/lastcall/lastcall/runtime"
	"github.com/lastcall/lastcall/runtime/admin"
	"github.com/lastcall/lastcall/runtime/runtimetest"
	"github.com/lastcall/lastcall/runtime/worker"
	"github.com/lastcall/lastcall/shutdown"
	"github.com/lastcall/lastcall/shutdown/drill"
)

// The test binary is also the service, in the variant that VARIANT names.
func TestMain(m *testing.M) {
	if name, ok := os.LookupEnv("VARIANT"); ok {
		runtime.Main(base, variants[name])
	}
	_ = flag.Set("test.parallel", "8") // the parallel tests mostly wait; the command line still wins
	os.Exit(m.Run())
}

var base = fx.Options(
	runtime.RouteFunc("/", 15*time.Second, func(w http.ResponseWriter, r *http.Request) {
		if r.URL.RawQuery != "" {
			ctx.Logger(r.Context()).Info("accepted")
		}
		work(w, r)
	}),
	fx.Invoke(func(sd *shutdown.Coordinator) {
		sd.CloseLast("pool", func(context.Context) error { sd.Log().Info("pool closed"); return nil })
	}),
)

func forever(context.Context) error { time.Sleep(time.Hour); return nil }

func task(run func(context.Context) error) fx.Option {
	return periodic.Func("t", periodic.Delay(time.Hour), func(c context.Context) error {
		ctx.Logger(c).Info("running")
		return run(c)
	})
}

var variants = map[string]fx.Option{
	"plain": fx.Options(),
	"busy": fx.Options(
		task(func(c context.Context) error { <-c.Done(); ctx.Logger(c).Info("cancelled"); return c.Err() }),
		periodic.Func("tick", periodic.Every(time.Millisecond), func(c context.Context) error {
			run, _ := ctx.RunOf(c)
			ctx.Logger(c).Info("tick", zap.Time("slot", run.Slot))
			return nil
		}),
		fx.Invoke(func(lc fx.Lifecycle, log *zap.Logger) { lc.Append(fx.StopHook(func() { log.Info("hook") })) }),
	),
	"admin":       fx.Options(admin.Module, task(func(context.Context) error { return nil })),
	"stuck task":  task(forever),
	"stuck hook":  fx.Options(task(func(context.Context) error { return nil }), onStop(forever)),
	"failed hook": fx.Options(task(func(context.Context) error { return nil }), onStop(func(context.Context) error { return errBoom })),
	"incomplete":  fx.Invoke(func(sd *shutdown.Coordinator) { sd.Incomplete("lost"); sd.Log().Info("running") }),
	"constructor": fx.Options(fx.Provide(failingClient), fx.Invoke(func(*client) {})),
	"worker":      worker.Func("w", func(context.Context) error { return errBoom }),
	"asked":       fx.Invoke(func(s fx.Shutdowner) error { return s.Shutdown(fx.ExitCode(42)) }),
	"fatal":       fx.Invoke(func(log *zap.Logger) { log.Fatal("disk on fire") }),
	"crash":       fx.Invoke(func() { go func() { panic("boom") }() }),
	"slow start":  fx.Invoke(func(sd *shutdown.Coordinator) { sd.Log().Info("running"); <-sd.Stopping() }),
	"flood": fx.Invoke(func(r worker.Runner, log *zap.Logger) error {
		return r.Go("flood", func(c context.Context) error {
			_, _ = os.Stderr.WriteString("running\n")
			for log.Info(strings.Repeat("x", 1<<20)); c.Err() == nil; time.Sleep(time.Millisecond) {
				log.Info("more")
			}
			return nil
		})
	}),
}

func command(variant string, env ...string) *exec.Cmd {
	cmd := exec.Command(os.Args[0])
	cmd.Env = append(append(os.Environ(), "VARIANT="+variant, "LASTCALL_DRAIN=0s", "GORACE=atexit_sleep_ms=0"), env...)
	return cmd
}

func send(tb testing.TB, method, url string) load.Sample {
	client, err := load.NewClient(load.Request{Method: method, URL: url})
	if err != nil {
		tb.Error(err)
		return load.Sample{}
	}
	defer client.Close()
	return client.Do()
}

func slowRequest(tb testing.TB, p *runtimetest.Process, takes string) <-chan load.Sample {
	answer, url := make(chan load.Sample, 1), p.URL("/?for="+takes)
	go func() { answer <- send(tb, "POST", url) }()
	p.Await("accepted")
	return answer
}

func TestSIGTERM(t *testing.T) {
	t.Parallel()
	p := runtimetest.Exec(t, command("busy", "LASTCALL_DRAIN=3s")).Ready()
	p.Await("tick")
	if s := send(t, "GET", p.URL("/ready")); s.Status != 200 {
		t.Errorf("before the signal: %+v", s)
	}
	slow := slowRequest(t, p, "5s")
	p.Signal(syscall.SIGTERM)

	notice := p.Await("shutdown stage", "stage", "notice", "cause", "SIGTERM")
	if ready, other := send(t, "GET", p.URL("/ready")), send(t, "POST", p.URL("/")); ready.Status != 503 || other.Status != 201 {
		t.Errorf("during the drain wait: %+v, %+v", ready, other)
	}
	p.Await("shutdown stage", "stage", "listeners")
	for send(t, "POST", p.URL("/")).Outcome != load.Refused {
		time.Sleep(time.Millisecond)
	}
	refused := time.Now()
	if s := <-slow; s.Status != 201 || s.End.Before(refused) {
		t.Errorf("the slow request: %+v; connections were refused at %v", s, refused)
	}
	if exit := p.Wait(); exit.Code != 0 {
		t.Errorf("%+v", exit)
	}

	var order []string
	for _, e := range p.Log() {
		switch e.Msg {
		case "tick":
			slot, _ := time.Parse(time.RFC3339Nano, e.Fields["slot"])
			if gate, _ := time.Parse(time.RFC3339Nano, notice.Fields["ts"]); slot.IsZero() || slot.After(gate) {
				t.Errorf("a run for %v started after the notice at %v", slot, gate)
			}
		case "shutdown stage":
			order = append(order, e.Fields["stage"])
		case "cancelled", "hook", "pool closed", "shutdown complete":
			order = append(order, e.Msg)
		}
	}
	if !slices.Equal(order, []string{"notice", "drain", "listeners", "workers", "cancelled", "close", "hook", "pool closed", "shutdown complete"}) {
		t.Error(order)
	}
}

func TestSIGHUPLosesNothing(t *testing.T) {
	t.Parallel()
	const logged = "SIGHUP does not stop the service: send SIGTERM for that"
	for mode, cause := range map[string]string{"production": "SIGTERM", "development": "SIGHUP"} {
		t.Run(mode, func(t *testing.T) {
			t.Parallel()
			if signal.Ignored(syscall.SIGHUP) {
				t.Skip("under nohup the service would ignore it too")
			}
			p := runtimetest.Exec(t, command("plain", "LASTCALL_ENV="+mode)).Ready()
			slow := slowRequest(t, p, "300ms")
			if p.Signal(syscall.SIGHUP); mode == "production" {
				p.Await(logged)
				p.Signal(syscall.SIGTERM)
			}
			if s, exit := <-slow, p.Wait(); s.Status != 201 || exit.Code != 0 {
				t.Errorf("%+v, %+v", s, exit)
			}
			p.Await("shutdown complete", "cause", cause)
		})
	}
}

func TestAOneOffRunBesideTheLiveService(t *testing.T) {
	t.Parallel()
	live := runtimetest.Exec(t, command("admin")).Ready()
	p := runtimetest.Exec(t, command("admin", "LASTCALL_RUN=t", "LASTCALL_DRAIN=1h", "LASTCALL_ADDR="+live.Addr("http"), "LASTCALL_ADMIN_ADDR="+live.Addr("admin")))
	if exit := p.Wait(); exit.Code != 0 || strings.Count(p.Output(), `"running"`) != 1 {
		t.Errorf("%+v", exit)
	}
}

func TestTheDrillSaysWhyItHasNothingToLoad(t *testing.T) {
	t.Parallel()
	for _, setting := range []string{"LASTCALL_ADDR=off", "LASTCALL_RUN=t"} {
		cmd := exec.Command("env", setting, os.Args[0]) // as a start script would set it
		cmd.Env = command("busy").Env
		name, _, _ := strings.Cut(setting, "=")
		if _, err := drill.Run(t.Context(), cmd, drill.Options{Slow: "/"}); err == nil || !strings.Contains(err.Error(), "with "+name) {
			t.Errorf("%s: %v", setting, err)
		}
	}
}

func TestImmediateFailsTheSlowRequest(t *testing.T) {
	t.Parallel()
	p := runtimetest.Exec(t, command("plain", "LASTCALL_SHUTDOWN=immediate", "LASTCALL_DRAIN=1h")).Ready()
	slow := slowRequest(t, p, "14s")
	p.Signal(syscall.SIGTERM)
	if s, exit := <-slow, p.Wait(); s.OK() || exit.Code != 1 {
		t.Errorf("%+v, %+v", s, exit)
	}
}

func TestExitCodes(t *testing.T) {
	t.Parallel()
	taken, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = taken.Close() })
	const short = "LASTCALL_BUDGET=100ms"
	for _, tc := range []struct {
		variant, env string
		sig          os.Signal // sent once it logs "running"
		code         int
		says         string
	}{
		{"busy", "", syscall.SIGINT, 0, `"cause":"SIGINT"`},
		{"busy", "LASTCALL_RUN=t", syscall.SIGTERM, 1, `"component":"task t","reason":"was cut short`},
		{"slow start", "LASTCALL_RUN=t", syscall.SIGTERM, 3, "did not run"},
		{"slow start", "", syscall.SIGTERM, 0, "pool closed"},
		{"stuck task", short, syscall.SIGTERM, 1, `"msg":"workers did not finish in time","workers":["task t"]`},
		{"stuck hook", short, syscall.SIGTERM, 1, `"reason":"did not finish in time"`},
		{"failed hook", "", syscall.SIGTERM, 1, `"reason":"boom"`},
		{"incomplete", "", syscall.SIGTERM, 1, `"reason":"lost"`},
		{"fatal", "", nil, 1, `"reason":"disk on fire"`},
		{"crash", "", nil, 2, "panic: boom"},
		{"constructor", "", nil, 3, `"error":"runtime_test.failingClient: boom"`},
		{"plain", "LASTCALL_ADDR=" + taken.Addr().String(), nil, 3, "address already in use"},
		{"plain", "LASTCALL_BUDGET=20", nil, 3, "LASTCALL_BUDGET"},
		{"asked", "LASTCALL_BUGDET=5s", nil, 42, `"variable":"LASTCALL_BUGDET","nearest":"LASTCALL_BUDGET"`},
		{"worker", "", nil, 3, `"cause":"worker w failed"`},
		{"asked", "", nil, 42, `"exit_code":42`},
	} {
		t.Run(tc.variant, func(t *testing.T) {
			t.Parallel()
			p := runtimetest.Exec(t, command(tc.variant, tc.env))
			if tc.sig != nil {
				p.Await("running")
				p.Signal(tc.sig)
			}
			if exit := p.Wait(); exit.Code != tc.code || !strings.Contains(p.Output(), tc.says) {
				t.Errorf("want exit %d and %s, got %+v", tc.code, tc.says, exit)
			}
			log := p.Log()
			last := log[len(log)-1]
			if got := last.Fields["level"] + " " + last.Msg; tc.code != 2 && got != map[bool]string{true: "error shutdown incomplete", false: "info shutdown complete"}[tc.code == 1] {
				t.Error("the last line is", got)
			}
		})
	}
}

func TestAFullOrClosedStdoutCannotStopTheExit(t *testing.T) {
	t.Parallel()
	for state, code := range map[string]int{"full": 1, "closed": 0} {
		t.Run(state, func(t *testing.T) {
			t.Parallel()
			r, w, err := os.Pipe()
			if err != nil {
				t.Fatal(err)
			}
			defer r.Close()
			cmd := command("flood", "LASTCALL_BUDGET=2s")
			cmd.Stdout = w
			p := runtimetest.Exec(t, cmd)
			_ = w.Close()
			if state == "closed" {
				_ = r.Close()
			}
			p.Await("running")
			p.Signal(syscall.SIGTERM)
			if exit := p.Wait(); exit.Code != code {
				t.Errorf("%+v", exit)
			}
		})
	}
}
