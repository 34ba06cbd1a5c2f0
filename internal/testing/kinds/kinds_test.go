// Package kinds puts every kind of work through every misbehaviour. Beside
// package work, its imports would be in the go.sum of every user.
package kinds

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"net/http"
	"path/filepath"
	goruntime "runtime"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	sdk "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/sdk/trace/tracetest"
	"go.opentelemetry.io/otel/trace"
	"go.uber.org/fx"
	"go.uber.org/zap"

	"github.com/lastcall/lastcall/ctx"
	"github.com/lastcall/lastcall/internal/testing/storetest"
	"github.com/lastcall/lastcall/periodic"
	"github.com/lastcall/lastcall/release/action"
	"github.com/lastcall/lastcall/release/sqlite"
	"github.com/lastcall/lastcall/runtime"
	"github.com/lastcall/lastcall/runtime/runtimetest"
	"github.com/lastcall/lastcall/runtime/telemetry"
	"github.com/lastcall/lastcall/runtime/worker"
	"github.com/lastcall/lastcall/shutdown"
)

// A kind registers fn as work named "it", and makes it run once.
type kind struct {
	app     func(t *testing.T, fn func(context.Context) error) fx.Option
	poke    func(*runtimetest.Service)
	noun    string
	failure string // the message that its failure is logged with
	exit    int    // after that
}

func onStore(t *testing.T) fx.Option {
	return sqlite.Store(filepath.Join(storetest.InMemory(t), "store.db"))
}

var kinds = map[string]kind{
	"request": {noun: "request", failure: "handler panicked",
		app: func(_ *testing.T, fn func(context.Context) error) fx.Option {
			return runtime.RouteFunc("/it", time.Minute, func(_ http.ResponseWriter, r *http.Request) { panic(fn(r.Context())) })
		},
		poke: func(s *runtimetest.Service) { go s.Call(http.MethodGet, "/it", "") },
	},
	"task": {noun: "task", failure: "run failed", app: func(_ *testing.T, fn func(context.Context) error) fx.Option {
		return periodic.Func("it", periodic.Delay(time.Hour), fn)
	}},
	"claimed task": {noun: "task", failure: "run failed", app: func(t *testing.T, fn func(context.Context) error) fx.Option {
		return fx.Options(onStore(t), periodic.Func("it", periodic.Delay(time.Hour), fn))
	}},
	"action": {noun: "action", failure: "action failed", app: func(t *testing.T, fn func(context.Context) error) fx.Option {
		return fx.Options(onStore(t), action.Func("it", func(c context.Context, _ int) (int, error) { return 0, fn(c) }, action.Retry(0, 0)),
			fx.Invoke(func(lc fx.Lifecycle, k *action.Kind[int, int]) {
				lc.Append(fx.StartHook(func(c context.Context) error { _, err := k.Submit(c, 1); return err }))
			}))
	}},
	"worker": {noun: "worker", failure: "worker it failed", exit: 3, app: func(_ *testing.T, fn func(context.Context) error) fx.Option {
		return worker.Func("it", fn)
	}},
	"restarted worker": {noun: "worker", failure: "worker failed", app: func(_ *testing.T, fn func(context.Context) error) fx.Option {
		return worker.Func("it", func(c context.Context) error {
			if run, _ := ctx.RunOf(c); run.Attempt > 1 {
				<-c.Done()
				return nil
			}
			return fn(c)
		}, worker.Restart(time.Millisecond, time.Second))
	}},
	"job": {noun: "job", failure: "job failed", app: func(_ *testing.T, fn func(context.Context) error) fx.Option {
		return fx.Options(worker.JobsFunc("it", 1, 1, func(c context.Context, _ int) error { return fn(c) }),
			fx.Invoke(func(p *worker.Pool[int]) error { return p.Submit(context.Background(), 1) }))
	}},
	"message": {noun: "message", failure: "message failed", app: func(_ *testing.T, fn func(context.Context) error) fx.Option {
		waiting := []int{1}
		return worker.ConsumeFunc("it", 1, func(context.Context, int) (fetched []int, _ error) {
			fetched, waiting = waiting, nil
			return fetched, nil
		}, func(c context.Context, _ int) error { return fn(c) })
	}},
	"hook": {noun: "hook", failure: "could not stop", exit: 1, app: func(_ *testing.T, fn func(context.Context) error) fx.Option {
		return fx.Invoke(func(lc fx.Lifecycle) { lc.Append(fx.Hook{OnStop: fn}) })
	}},
	"closer": {noun: "closer", failure: "could not stop", exit: 1, app: func(_ *testing.T, fn func(context.Context) error) fx.Option {
		return fx.Invoke(func(sd *shutdown.Coordinator) { sd.CloseLast("it", fn) })
	}},
}

// outcome is what a service has shown by its exit.
type outcome struct {
	*runtimetest.Service
	report  shutdown.Report
	spans   []string // "name outcome"
	metrics *prometheus.Registry
}

// everyKind runs a service for each kind with fn as its work, and checks how that went.
func everyKind(t *testing.T, kinds map[string]kind, fn func(context.Context, *testing.T) error, check func(*testing.T, kind, outcome)) {
	for name, k := range kinds {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				spans, o := tracetest.NewSpanRecorder(), outcome{metrics: prometheus.NewRegistry()}
				o.Service = runtimetest.Env{"LASTCALL_SERVICE": "shop"}.Launch(t, telemetry.Module, fx.Supply(o.metrics),
					fx.Provide(func() trace.TracerProvider { return sdk.NewTracerProvider(sdk.WithSpanProcessor(spans)) }),
					k.app(t, func(c context.Context) error { return fn(c, t) }))
				if o.Advance(time.Second); k.poke != nil {
					k.poke(o.Service)
				}
				o.Advance(time.Second)
				o.report = o.Stop()
				for _, s := range spans.Ended() {
					o.spans = append(o.spans, s.Name()+" "+s.Attributes()[len(s.Attributes())-1].Value.AsString())
				}
				check(t, k, o)
			})
		})
	}
}

func (o outcome) failedRuns(t *testing.T, noun string) (n float64) {
	families, err := o.metrics.Gather()
	if err != nil {
		t.Fatal(err)
	}
	for _, f := range families {
		for _, m := range f.GetMetric() {
			if f.GetName() == "lastcall_"+noun+"_runs_total" && strings.Contains(m.String(), `"failed"`) {
				n += m.GetCounter().GetValue()
			}
		}
	}
	return n
}

type panickyError struct{}

func (e panickyError) Error() string { panic(e) }

type loopError struct{}

func (e loopError) Error() string { return "loop: " + e.Unwrap().Error() }
func (e loopError) Unwrap() error { return e }

type panickyIsError struct{}

func (panickyIsError) Error() string { return "odd" }
func (panickyIsError) Is(error) bool { panic("no") }

// verboseError prints 8 MB for %+v, which zap also logs.
type verboseError struct{}

func (verboseError) Error() string { return "short" }

func (verboseError) Format(to fmt.State, _ rune) {
	if _, _ = io.WriteString(to, "short"); to.Flag('+') {
		_, _ = to.Write(make([]byte, 8<<20))
	}
}

func joinedInALoop() (err error) {
	for row := range 1500 {
		err = errors.Join(err, fmt.Errorf("row %d", row))
	}
	return err
}

var nilError *fs.PathError

var misbehaviours = map[string]struct {
	do   func() error
	text string
}{
	"an error":               {func() error { return errors.New("plain") }, "plain"},
	"a nil pointer":          {func() error { return nilError }, "*fs.PathError that panics"},
	"a wrapped nil pointer":  {func() error { return fmt.Errorf("sync: %w", nilError) }, "sync: <nil>"},
	"a joined nil pointer":   {func() error { return errors.Join(errors.New("first"), nilError) }, "first; an error of type *fs.PathError"},
	"an Error that panics":   {func() error { return panickyError{} }, "panickyError that panics"},
	"an Is that panics":      {func() error { return panickyIsError{} }, "odd"},
	"an error in itself":     {func() error { return loopError{} }, "wraps itself"},
	"8 MB, with a cause":     {func() error { return errors.New(strings.Repeat("é\x00\xff", 2<<20) + ": disk full") }, ": disk full"},
	"8 MB of detail":         {func() error { return verboseError{} }, "short"},
	"1,500 joined":           {joinedInALoop, "row 1499"},
	"a panic":                {func() error { panic("plain") }, "panic: plain"},
	"a panic with nil":       {func() error { panic(nil) }, "panic called with nil"},
	"a panic with a pointer": {func() error { panic(nilError) }, "*fs.PathError that panics"},
	"a panic of 8 MB":        {func() error { panic(strings.Repeat("x", 8<<20) + ": disk full") }, ": disk full"},
	"Goexit":                 {func() error { goruntime.Goexit(); return nil }, "exited without returning"},
}

func TestTheStartSurvivesEveryMisbehaviour(t *testing.T) {
	for name, tc := range misbehaviours {
		for place, app := range map[string]fx.Option{
			"constructor": fx.Options(fx.Provide(func() (int, error) { return 0, tc.do() }), fx.Invoke(func(int) {})),
			"invoke":      fx.Invoke(tc.do),
			"OnStart":     fx.Invoke(func(lc fx.Lifecycle) { lc.Append(fx.StartHook(tc.do)) }),
		} {
			s := runtimetest.Env{}.Launch(t, app)
			if report := s.Wait(); report.ExitCode != 3 || !strings.Contains(report.String(), tc.text) || len(s.Output()) > 100<<10 {
				t.Errorf("%s from a %s: %d bytes of log, and %.500v", name, place, len(s.Output()), report)
			}
		}
	}
}

func TestEveryKindOfWorkSurvivesEveryMisbehaviour(t *testing.T) {
	for name, tc := range misbehaviours {
		t.Run(name, func(t *testing.T) {
			everyKind(t, kinds, func(context.Context, *testing.T) error { return tc.do() }, func(t *testing.T, k kind, o outcome) {
				lines := o.Log(k.failure)
				if len(lines) != 1 || !strings.Contains(lines[0].Fields["error"], tc.text) {
					t.Errorf("want one %q with %q, got %.500q", k.failure, tc.text, fmt.Sprint(lines))
				}
				if o.report.ExitCode != k.exit || k.exit != 0 && !strings.Contains(o.report.String(), tc.text) {
					t.Errorf("want exit %d with %q, got %v", k.exit, tc.text, o.report)
				}
				if n := len(o.Output()) + len(o.report.String()); n > 100<<10 {
					t.Errorf("the log and the report have %d bytes", n)
				}
				spanned := slices.ContainsFunc(o.spans, func(s string) bool { return strings.HasPrefix(s, k.noun) && strings.HasSuffix(s, " failed") })
				if observed := k.noun != "request"; spanned != observed || (o.failedRuns(t, k.noun) == 1) != observed {
					t.Errorf("%v failed runs, and the spans %q", o.failedRuns(t, k.noun), o.spans)
				}
			})
		})
	}
}

func stuckHere(_ context.Context, t *testing.T) error {
	<-t.Context().Done()
	return http.ErrAbortHandler
}

func TestEveryKindOfWorkIsNamedWhereItIsStuck(t *testing.T) {
	everyKind(t, kinds, stuckHere, func(t *testing.T, k kind, o outcome) {
		if o.report.ExitCode != 1 || !slices.ContainsFunc(o.report.Unfinished, func(u shutdown.Unfinished) bool {
			return strings.HasPrefix(u.Component, k.noun+" ") && strings.HasPrefix(u.Where, "kinds.stuckHere (kinds_test.go:")
		}) {
			t.Error(o.report)
		}
	})
}

func TestNothingRunsAfterFatal(t *testing.T) {
	var wentOn atomic.Bool
	storeless := maps.Clone(kinds) // no closer runs, so a store would outlast the test
	delete(storeless, "claimed task")
	delete(storeless, "action")
	everyKind(t, storeless, func(c context.Context, _ *testing.T) error {
		wentOn.Store(false)
		var wg sync.WaitGroup
		wg.Go(func() {
			defer wentOn.Store(true)
			ctx.Logger(c).Fatal("disk on fire")
		})
		wg.Wait()
		return http.ErrAbortHandler
	}, func(t *testing.T, _ kind, o outcome) {
		if o.Advance(time.Hour); wentOn.Load() || o.report.ExitCode != 1 || !strings.Contains(o.report.String(), "Fatal: disk on fire") {
			t.Errorf("went on: %v, after %v", wentOn.Load(), o.report)
		}
	})
}

func TestOnlyAnActionCanSave(t *testing.T) {
	var saved error
	everyKind(t, kinds, func(c context.Context, _ *testing.T) error {
		saved = errors.Join(action.Save(c, action.Progress{}, 1), action.Report(c, action.Progress{}))
		return http.ErrAbortHandler
	}, func(t *testing.T, k kind, _ outcome) {
		want := map[bool]int{false: 2}[k.noun == "action"]
		if text := fmt.Sprint(saved); strings.Count(text, "a "+k.noun+" has none") != want || strings.Count(text, "action.Register") != want || want == 0 && saved != nil {
			t.Error(saved)
		}
	})
	if err := action.Save(ctx.WithRun(t.Context(), zap.NewNop(), ctx.Run{Name: "a unit test"}), action.Progress{}, 1); err != nil {
		t.Error(err)
	}
}
