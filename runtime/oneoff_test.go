package runtime_test

import (
	"context"
	"errors"
	"net"
	"net/http"
	"path/filepath"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"go.uber.org/fx"

	"github.com/lastcall/lastcall/ctx"
	"github.com/lastcall/lastcall/periodic"
	"github.com/lastcall/lastcall/release"
	"github.com/lastcall/lastcall/release/action"
	"github.com/lastcall/lastcall/release/sqlite"
	"github.com/lastcall/lastcall/runtime"
	"github.com/lastcall/lastcall/runtime/runtimetest"
	"github.com/lastcall/lastcall/runtime/worker"
	"github.com/lastcall/lastcall/shutdown"
)

var oneOff = runtimetest.Env{"LASTCALL_RUN": "report", "LASTCALL_SERVICE": "shop"}

func report(run func(context.Context) error, opts ...periodic.Option) fx.Option {
	return periodic.Func("report", periodic.Every(time.Second), run, opts...)
}

func tempStore(t *testing.T) fx.Option { return sqlite.Store(filepath.Join(t.TempDir(), "test.db")) }

// lasts is a run of ten seconds, which returns ifCancelled if it is cancelled before that.
func lasts(ifCancelled error) func(context.Context) error {
	return func(c context.Context) error {
		select {
		case <-time.After(10 * time.Second):
			return nil
		case <-c.Done():
			return ifCancelled
		}
	}
}

// roleAt is a source that takes two seconds to say active, and is standby from a time on.
func roleAt(demotion time.Duration) fx.Option {
	return fx.Provide(func() release.Source {
		began := time.Now()
		return release.Poll(time.Second, func(context.Context) (release.Role, error) {
			switch since := time.Since(began); {
			case since < 2*time.Second:
				return "", errBoom
			case since < demotion:
				return release.Active, nil
			}
			return release.Standby, nil
		})
	})
}

func TestTheExitCodeOfAOneOffRun(t *testing.T) {
	succeeds, fails := lasts(context.Canceled), func(context.Context) error { return errBoom }
	thirdTime := func(c context.Context) error {
		if run, _ := ctx.RunOf(c); run.Attempt < 3 {
			return errBoom
		}
		return nil
	}
	inAHook := func(fn func(*periodic.Scheduler, context.Context) error) fx.Option {
		return fx.Invoke(func(lc fx.Lifecycle, s *periodic.Scheduler) {
			lc.Append(fx.Hook{OnStart: func(c context.Context) error { return fn(s, c) }})
		})
	}
	for name, tc := range map[string]struct {
		app     fx.Option
		sigterm bool // after a second
		code    int
		says    string
	}{
		"succeeds":               {report(succeeds), false, 0, "after the run ended"},
		"fails":                  {report(fails), false, 3, "task report failed: boom"},
		"panics":                 {report(func(context.Context) error { panic("boom") }), false, 3, "panic: boom"},
		"times out":              {report(succeeds, periodic.Timeout(time.Second)), false, 3, "timed out after 1s"},
		"times out, returns nil": {report(lasts(nil), periodic.Timeout(time.Second)), false, 3, "timed out after 1s"},
		"retries past its slots": {report(thirdTime, periodic.Retry(2, time.Minute)), false, 0, ""},
		"runs out of retries":    {report(thirdTime, periodic.Retry(1, time.Minute)), false, 3, "boom"},

		"is cut":                 {report(succeeds), true, 1, "task report: was cut short: " + ctx.ErrShutdown.Error()},
		"is cut, returns nil":    {report(lasts(nil)), true, 1, "task report: was cut short"},
		"is cut, AtMostOnce":     {report(succeeds, periodic.AtMostOnce()), true, 1, "task report: was cut short"},
		"is cut between retries": {report(fails, periodic.Retry(1, time.Minute), periodic.Finish()), true, 1, "task report: was cut short"},
		"finishes":               {report(succeeds, periodic.Finish()), true, 0, "after SIGTERM"},
		"is stopped in a hook":   {fx.Options(report(succeeds), onStart(lasts(nil))), true, 3, `task "report" did not run`},
		"is stopped in fx.New":   {fx.Options(fx.Invoke(func() { time.Sleep(2 * time.Second) }), report(succeeds)), true, 3, "did not run"},
		"is stopped by code":     {fx.Options(report(succeeds), fx.Invoke(func(s fx.Shutdowner) error { return s.Shutdown() })), false, 3, "did not run"},

		"is unknown":       {periodic.Func("reports", periodic.Every(time.Hour), succeeds), false, 3, `no such task; the nearest are ["reports"]`},
		"has no scheduler": {fx.Options(), false, 3, "the service has none"},
		"is added in a hook": {inAHook(func(s *periodic.Scheduler, _ context.Context) error {
			return s.Add("report", periodic.Every(time.Hour), succeeds)
		}), false, 0, ""},
		"is paused": {fx.Options(report(succeeds), inAHook(func(s *periodic.Scheduler, c context.Context) error {
			return s.Pause(c, "report")
		})), false, 0, ""},

		"awaits its role":       {fx.Options(report(succeeds), roleAt(time.Hour)), false, 0, ""},
		"is standby":            {fx.Options(report(succeeds), roleAt(0)), false, 3, "set LASTCALL_ROLE=active"},
		"is standby, but local": {fx.Options(report(succeeds, periodic.EveryReplica()), roleAt(0)), false, 0, ""},
		"is demoted":            {fx.Options(report(succeeds), roleAt(5*time.Second)), false, 1, ctx.ErrDemoted.Error()},
		"never learns its role": {fx.Options(report(succeeds), roleAt(time.Hour), fx.StartTimeout(time.Second)), false, 3, "has given no role"},
	} {
		for where, store := range map[string]func(*testing.T) fx.Option{"alone": func(*testing.T) fx.Option { return fx.Options() }, "store": tempStore} {
			t.Run(name+"/"+where, func(t *testing.T) {
				t.Parallel()
				synctest.Test(t, func(t *testing.T) {
					svc := oneOff.Launch(t, store(t), tc.app)
					if tc.sigterm {
						svc.Advance(time.Second)
						svc.Signal(syscall.SIGTERM)
					}
					r := svc.Wait()
					if want(t, r, tc.code, tc.says); r.Stages[shutdown.Drain] != 0 {
						t.Error("it waited for balancers")
					}
				})
			})
		}
	}
}

func TestAOneOffRunStartsOnlyItsTaskAndThatTasksJobs(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var (
			tr   trail
			jobs *worker.Pool[string]
			kind *action.Kind[int, int]
			op   action.Operation
		)
		app := fx.Options(tempStore(t), tr.pool(), tr.hook("hook"), fx.Populate(&jobs, &kind),
			action.Func("export", func(context.Context, int) (int, error) { tr.add("action"); return 0, nil }))
		svc := oneOff.Launch(t, app,
			report(func(c context.Context) (err error) {
				op, err = kind.Submit(c, 1)
				time.Sleep(5 * time.Second)
				tr.add("task")
				return errors.Join(err, jobs.Submit(c, "job"))
			}, periodic.RunAtStart()),
			worker.JobsFunc("mail", 1, 1, func(c context.Context, job string) error { time.Sleep(time.Second); return tr.step(job)(c) }),
			periodic.Func("other", periodic.Every(time.Second), tr.step("other"), periodic.RunAtStart()),
			periodic.Func("local", periodic.Every(time.Second), tr.step("local"), periodic.EveryReplica()),
			worker.Func("worker", tr.step("worker")),
			worker.ConsumeFunc("queue", 1, func(context.Context, int) ([]int, error) { tr.add("fetch"); return nil, nil }, func(context.Context, int) error { return nil }),
			fx.Invoke(func(sd *shutdown.Coordinator, p *runtime.Probes) error {
				return errors.Join(p.Check("db", tr.step("check")), runtime.AddServer(sd, "second", &http.Server{Addr: "no port"}),
					sd.AddListener("grpc", shutdown.Listener{Addr: "no port", Serve: func(net.Listener) error { return nil }, Stop: tr.step("stop")}))
			}))
		want(t, svc.Wait(), 0)
		if tr.want(t, "+hook task job -hook -pool"); len(svc.Log("listening")) > 0 || op.State != action.Pending {
			t.Errorf("it listened, or its operation is %s", op.State)
		}
	})
}
