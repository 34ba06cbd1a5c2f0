package runtime_test

import (
	"context"
	"errors"
	"io"
	"maps"
	"net/http"
	"os"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"go.uber.org/fx"
	"go.uber.org/fx/fxevent"
	"go.uber.org/zap"
	"go.uber.org/zap/zaptest/observer"

	"github.com/lastcall/lastcall/ctx"
	"github.com/lastcall/lastcall/periodic"
	"github.com/lastcall/lastcall/release"
	"github.com/lastcall/lastcall/release/action"
	"github.com/lastcall/lastcall/runtime"
	"github.com/lastcall/lastcall/runtime/admin"
	"github.com/lastcall/lastcall/runtime/runtimetest"
	"github.com/lastcall/lastcall/shutdown"
)

var errBoom = errors.New("boom")

// trail is what happened, in order.
type trail struct {
	mu     sync.Mutex
	events []string
}

func (tr *trail) add(event string) {
	tr.mu.Lock()
	defer tr.mu.Unlock()
	tr.events = append(tr.events, event)
}

func (tr *trail) step(event string) func(context.Context) error {
	return func(c context.Context) error { tr.add(event); return c.Err() }
}

func (tr *trail) hook(name string) fx.Option {
	return fx.Invoke(func(lc fx.Lifecycle) { lc.Append(fx.Hook{OnStart: tr.step("+" + name), OnStop: tr.step("-" + name)}) })
}

func (tr *trail) pool() fx.Option {
	return fx.Invoke(func(sd *shutdown.Coordinator) { sd.CloseLast("pool", tr.step("-pool")) })
}

func (tr *trail) want(t *testing.T, events string) {
	t.Helper()
	tr.mu.Lock()
	defer tr.mu.Unlock()
	if got := strings.Join(tr.events, " "); got != events {
		t.Errorf("got %q, want %q", got, events)
	}
}

func want(t *testing.T, r shutdown.Report, code int, texts ...string) {
	t.Helper()
	if r.ExitCode != code || slices.ContainsFunc(texts, func(s string) bool { return !strings.Contains(r.String(), s) }) {
		t.Errorf("want exit %d and %q, got: %v", code, texts, r)
	}
}

// hang blocks until the test ends, whatever its context says.
func hang(t *testing.T) func(context.Context) error {
	free := make(chan struct{})
	t.Cleanup(func() { close(free) })
	return func(context.Context) error { <-free; return nil }
}

func launch(t *testing.T, opts ...fx.Option) *runtimetest.Service {
	return runtimetest.Env{}.Launch(t, opts...)
}

func onStop(fn func(context.Context) error) fx.Option {
	return fx.Invoke(func(lc fx.Lifecycle) { lc.Append(fx.Hook{OnStop: fn}) })
}

func onStart(fn func(context.Context) error) fx.Option {
	return fx.Invoke(func(lc fx.Lifecycle) { lc.Append(fx.Hook{OnStart: fn}) })
}

type client struct{}

func newClient() *client              { return &client{} }
func failingClient() (*client, error) { return nil, errBoom }

func TestAHookThatHangsFailsOrPanicsDoesNotSkipTheNext(t *testing.T) {
	for reason, bad := range map[string]func(*testing.T) func(context.Context) error{
		"did not finish in time": hang,
		"boom":                   func(*testing.T) func(context.Context) error { return func(context.Context) error { return errBoom } },
		"panic: boom":            func(*testing.T) func(context.Context) error { return func(context.Context) error { panic("boom") } },
	} {
		synctest.Test(t, func(t *testing.T) {
			var tr trail
			svc := runtimetest.Start(t, tr.pool(), tr.hook("a"), fx.Module("m", tr.hook("m"), onStop(bad(t))), tr.hook("b"))
			want(t, svc.Stop(), 1, "hook runtime_test.onStop.func1: "+reason)
			tr.want(t, "+m +a +b -b -a -m -pool")
		})
	}
}

func TestAnAnnotatedHookIsNamedAfterItsConstructor(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		svc := runtimetest.Start(t, fx.Provide(fx.Annotate(newClient, fx.OnStop(hang(t)))), fx.Invoke(func(*client) {}))
		want(t, svc.Stop(), 1, "hook runtime_test.newClient: did not finish in time")
	})
}

func TestTheOrderOfOptionsNeverChangesTheStages(t *testing.T) {
	for rotation := range 4 {
		synctest.Test(t, func(t *testing.T) {
			var tr trail
			opts := []fx.Option{
				tr.pool(),
				fx.Module("m", tr.hook("hook")),
				periodic.Func("t", periodic.Delay(time.Hour), func(c context.Context) error { tr.add("+task"); <-c.Done(); tr.add("-task"); return nil }),
				runtime.RouteFunc("/", 10*time.Second, func(http.ResponseWriter, *http.Request) { time.Sleep(5 * time.Second); tr.add("-request") }),
			}
			svc := runtimetest.Start(t, slices.Concat(opts[rotation:], opts[:rotation])...)
			go svc.Call("GET", "/", "")
			svc.Advance(0)
			want(t, svc.Stop(), 0)
			tr.want(t, "+hook +task -request -task -hook -pool")
		})
	}
}

func TestAnExitCodeAskedForWhileStoppingCounts(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		svc := runtimetest.Start(t, fx.Module("m", fx.Invoke(func(lc fx.Lifecycle, s fx.Shutdowner) {
			lc.Append(fx.StopHook(func() error { return s.Shutdown(fx.ExitCode(9)) }))
		})))
		want(t, svc.Stop(), 9)
	})
}

func TestAFailedStartClosesWhatWasOpened(t *testing.T) {
	for name, tc := range map[string]struct {
		fault       func(*testing.T) fx.Option
		code        int
		says, trail string
	}{
		"constructor": {
			func(*testing.T) fx.Option { return fx.Options(fx.Provide(failingClient), fx.Invoke(func(*client) {})) },
			3, "start failed: runtime_test.failingClient: boom", "-opened -pool",
		},
		"missing type": {func(*testing.T) fx.Option { return fx.Invoke(func(*client) {}) }, 3, "missing type: *runtime_test.client", "-opened -pool"},
		"panic":        {func(*testing.T) fx.Option { return fx.Invoke(func() { panic("boom") }) }, 3, "panic: boom", "-opened -pool"},
		"hook": {
			func(*testing.T) fx.Option { return onStart(func(context.Context) error { return errBoom }) },
			3, "OnStart hook of runtime_test.onStart.func1: boom", "+a -a -opened -pool",
		},
		"timeout": {
			func(*testing.T) fx.Option {
				return onStart(func(c context.Context) error { <-c.Done(); return c.Err() })
			},
			3, "start timeout of 2s", "+a -a -opened -pool",
		},
		"timeout ignored": {func(t *testing.T) fx.Option { return onStart(hang(t)) }, 1, "start timeout of 2s", "+a -a -opened -pool"},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				var tr trail
				began := time.Now()
				svc := launch(t, fx.StartTimeout(2*time.Second), tr.pool(), onStop(tr.step("-opened")), tr.hook("a"),
					periodic.Func("t", periodic.Delay(time.Second), tr.step("ran")), tc.fault(t), tr.hook("b"))
				want(t, svc.Wait(), tc.code, tc.says)
				tr.want(t, tc.trail)
				if n := len(svc.Log("start failed")); n != 1 || time.Since(began) > 3*time.Second {
					t.Errorf("%d messages, after %v", n, time.Since(began))
				}
			})
		})
	}
}

func TestASignalCancelsTheStart(t *testing.T) {
	for name, tc := range map[string]struct {
		slow  func(*trail) fx.Option
		trail string
	}{
		"in a constructor": {func(tr *trail) fx.Option {
			return fx.Invoke(func(sd *shutdown.Coordinator) { time.Sleep(2 * time.Second); sd.CloseLast("late", tr.step("-late")) })
		}, "-late -pool"},
		"in a hook": {func(*trail) fx.Option {
			return onStart(func(c context.Context) error { <-c.Done(); return c.Err() })
		}, "built +a -a -pool"},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				var tr trail
				svc := launch(t, tr.pool(), tr.hook("a"), tc.slow(&tr), fx.Invoke(func() { tr.add("built") }), tr.hook("b"))
				svc.Advance(time.Second)
				r := svc.Stop()
				want(t, r, 0)
				tr.want(t, tc.trail)
				if r.Stages[shutdown.Drain] != 0 || len(svc.Log("ready")) != 0 {
					t.Error("it waited for balancers, or became ready")
				}
			})
		})
	}
}

func TestSecondSignals(t *testing.T) {
	for name, tc := range map[string]struct {
		sig   os.Signal
		after time.Duration
		code  int
	}{
		"SIGTERM":        {syscall.SIGTERM, 2 * time.Second, 0},
		"SIGINT at once": {os.Interrupt, 999 * time.Millisecond, 0},
		"SIGINT":         {os.Interrupt, time.Second, 1},
	} {
		synctest.Test(t, func(t *testing.T) {
			var tr trail
			svc := runtimetest.Start(t, tr.pool(), periodic.Func("batch", periodic.Delay(time.Hour), func(c context.Context) error {
				select {
				case <-time.After(10 * time.Second):
				case <-c.Done():
				}
				return nil
			}, periodic.Finish()))
			svc.Advance(0)
			svc.Signal(tc.sig)
			svc.Advance(tc.after)
			svc.Signal(tc.sig)
			if r := svc.Wait(); r.ExitCode != tc.code {
				t.Errorf("%s: %v", name, r)
			}
			tr.want(t, "-pool")
		})
	}
}

func TestAuthorsBringTheirOwnLogger(t *testing.T) {
	for name, option := range map[string]func(*zap.Logger, *trail) fx.Option{
		"replace": func(log *zap.Logger, tr *trail) fx.Option {
			return fx.Options(fx.Replace(log), onStop(tr.step("-log")))
		},
		"decorate": func(log *zap.Logger, tr *trail) fx.Option {
			return fx.Decorate(func(_ *zap.Logger, lc fx.Lifecycle) *zap.Logger {
				lc.Append(fx.Hook{OnStop: tr.step("-log")})
				return log
			})
		},
	} {
		synctest.Test(t, func(t *testing.T) {
			var tr trail
			core, logs := observer.New(zap.DebugLevel)
			svc := runtimetest.Start(t, option(zap.New(core), &tr), fx.StopTimeout(time.Second),
				runtime.RouteFunc("/", time.Second, func(_ http.ResponseWriter, r *http.Request) { ctx.Logger(r.Context()).Info("handled") }))
			svc.Call("GET", "/", "")
			svc.Stop()
			tr.want(t, "-log")
			for _, msg := range []string{"provided", "handled", "fx.StopTimeout gives way", "shutdown complete"} {
				if logs.FilterMessageSnippet(msg).Len() == 0 || svc.Output() != "" {
					t.Errorf("%s: %q is missing; the default logger has %q", name, msg, svc.Output())
				}
			}
		})
	}
}

func TestWorkLogsThroughTheLoggerOfItsModule(t *testing.T) {
	say := func(c context.Context) error { ctx.Logger(c).Info("said"); return nil }
	synctest.Test(t, func(t *testing.T) {
		var kind *action.Kind[int, int]
		svc := runtimetest.Env{"LASTCALL_SERVICE": "shop"}.Start(t, tempStore(t), fx.Populate(&kind),
			periodic.Func("outside", periodic.Delay(time.Hour), say),
			fx.Module("billing", fx.Provide(newClient),
				fx.Decorate(func(log *zap.Logger) *zap.Logger { return log.Named("billing") }),
				runtime.RouteFunc("/", time.Second, func(_ http.ResponseWriter, r *http.Request) { _ = say(r.Context()) }),
				periodic.Func("func", periodic.Delay(time.Hour), say),
				periodic.Task("method", periodic.Delay(time.Hour), func(_ *client, c context.Context) error { return say(c) }),
				action.Func("export", func(c context.Context, n int) (int, error) { return n, say(c) })))
		if _, err := kind.Submit(t.Context(), 1); err != nil {
			t.Fatal(err)
		}
		svc.Call("GET", "/", "")
		svc.Advance(time.Second)
		got := map[string]string{}
		for _, e := range svc.Log("said") {
			got[e.Fields["task"]+e.Fields["action"]+e.Fields["route"]] = e.Fields["logger"]
		}
		if !maps.Equal(got, map[string]string{"outside": "", "func": "billing", "method": "billing", "export": "billing", "/": "billing"}) {
			t.Error(got)
		}
	})
}

func TestAnOptionWithNoEffectIsWarnedOf(t *testing.T) {
	fake := new(strings.Builder)
	app := fx.Options(fx.Provide(func() io.Writer { return io.Discard }), fx.Invoke(func(io.Writer) {}))
	same := func(log *zap.Logger) *zap.Logger { return log }
	for name, tc := range map[string]struct {
		option fx.Option
		says   string
	}{
		"a fake for an interface":    {fx.Replace(fake), "fx.As(new(Interface))"},
		"a fake as that interface":   {fx.Replace(fx.Annotate(fake, fx.As(new(io.Writer)))), ""},
		"a decorator of a fake":      {fx.Decorate(func() *strings.Builder { return fake }), "have the function return the interface"},
		"a decorator of a type":      {fx.Decorate(fx.Annotate(func() *strings.Builder { return fake }, fx.As(new(io.Writer)))), ""},
		"a logger in its own module": {fx.Module("logging", fx.Decorate(same)), "move it out of fx.Module"},
		"a logger for the app":       {fx.Options(fx.Decorate(same)), ""},
		"a module's fx logger":       {fx.Module("m", fx.NopLogger), "pass it to runtime.Main"},
		"the app's fx logger":        {fx.NopLogger, ""},
	} {
		synctest.Test(t, func(t *testing.T) {
			out := runtimetest.Start(t, app, tc.option).Output()
			if n := strings.Count(out, "has no effect"); n != min(len(tc.says), 1) || !strings.Contains(out, tc.says) {
				t.Errorf("%s: %d warnings, want %q", name, n, tc.says)
			}
		})
	}
}

func TestValidateKnowsTheRuntimesTypesAndCallsNothing(t *testing.T) {
	app := fx.Options(admin.Module, tempStore(t), runtime.RouteFunc("/", time.Second, http.NotFound),
		periodic.Task("t", periodic.Every(time.Hour), func(*client, context.Context) error { return nil }),
		action.Func("export", func(context.Context, int) (int, error) { return 0, nil }))
	if err := runtime.Validate(app, fx.Provide(failingClient)); err != nil {
		t.Error(err)
	}
	if err := runtime.Validate(app); err == nil || !strings.Contains(err.Error(), "missing type: *runtime_test.client") {
		t.Error(err)
	}
}

func TestFxIsQuietAtInfoLevel(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		svc := runtimetest.Start(t, fx.Provide(newClient), fx.Invoke(func(*client) {}), new(trail).hook("a"))
		svc.Advance(0)
		var got []string
		for _, e := range svc.Log("") {
			got = append(got, e.Msg)
		}
		if !slices.Equal(got, []string{"starting", "listening", "ready"}) {
			t.Error(got)
		}
	})
}

func TestAnErrorOfTheStartCountsEvenOnceAShutdownHasBegun(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		want(t, launch(t, fx.Invoke(func(s fx.Shutdowner) error { return errors.Join(s.Shutdown(), errBoom) })).Wait(),
			3, "start failed: runtime_test.TestAnErrorOfTheStart", "boom")
	})
}

type eventCount struct{ atomic.Int32 }

func (e *eventCount) LogEvent(fxevent.Event) { e.Add(1) }

func TestAnAuthorsFxLoggerGetsItsEventsAndChangesNothing(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var events eventCount
		svc := launch(t, fx.WithLogger(func() fxevent.Logger { return &events }), fx.Provide(failingClient), fx.Invoke(func(*client) {}))
		if want(t, svc.Wait(), 3, "runtime_test.failingClient: boom"); events.Load() == 0 {
			t.Error("it got no events")
		}
	})
}

func TestEveryContextHasALogger(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		say := func(msg string) func(context.Context) error {
			return func(c context.Context) error { ctx.Logger(c).Info(msg); return nil }
		}
		svc := runtimetest.Start(t, onStart(say("on start")), onStop(say("on stop")), fx.Invoke(func(p *runtime.Probes) error { return p.Check("db", say("check")) }))
		svc.Advance(0)
		svc.Stop()
		for _, msg := range []string{"on start", "on stop", "check"} {
			if len(svc.Log(msg)) != 1 {
				t.Errorf("%q was not logged", msg)
			}
		}
	})
}

func TestAFollowerThatPanicsFailsTheService(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		began := time.Now()
		source := release.Poll(time.Second, func(context.Context) (release.Role, error) {
			if time.Since(began) > 0 {
				return "", errBoom
			}
			return release.Active, nil
		})
		var state *release.State
		svc := runtimetest.Start(t, fx.Provide(func() release.Source { return source }), fx.Populate(&state))
		state.Follow(func(role release.Role) {
			if role == release.Standby {
				panic("boom")
			}
		})
		want(t, svc.Wait(), 3, "role follower failed: panic: boom")
	})
}
