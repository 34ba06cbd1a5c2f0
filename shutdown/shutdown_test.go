package shutdown_test

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"
	"unicode/utf8"

	"go.uber.org/zap"
	"go.uber.org/zap/zapcore"

	"github.com/lastcall/lastcall/ctx"
	"github.com/lastcall/lastcall/internal/wiring"
	"github.com/lastcall/lastcall/internal/work"
	"github.com/lastcall/lastcall/shutdown"
)

const sec = time.Second

// service is a started Coordinator. The defaults give a drain wait until 3 s, the
// workers' turn at 18 s, the budget's end at 23 s and the hard exit at 26 s.
type service struct {
	*shutdown.Coordinator
	report chan shutdown.Report
	free   chan struct{} // closed when the test ends, for work that is stuck
	zero   time.Time
}

func start(t *testing.T, s shutdown.Settings, setup ...func(*service)) *service {
	t.Helper()
	svc := &service{shutdown.New(s, zap.NewNop()), make(chan shutdown.Report, 1), make(chan struct{}), time.Now()}
	t.Cleanup(func() { close(svc.free) })
	for _, fn := range setup {
		fn(svc)
	}
	go func() { svc.report <- svc.Run(func(context.Context) error { return nil }, "") }()
	<-svc.Started()
	return svc
}

func (s *service) stop() shutdown.Report {
	synctest.Wait()
	s.Stop("test")
	return <-s.report
}

func (s *service) engine() *work.Engine       { return wiring.Of(s).Engine }
func (s *service) hang(context.Context) error { <-s.free; return nil }
func (s *service) now() time.Duration         { return time.Since(s.zero) }

func (s *service) spawn(t *testing.T, kind work.Kind, name string, fn func(context.Context) error) {
	t.Helper()
	if err := s.engine().Go(context.Background(), work.Work{Kind: kind, Name: name}, func(run *work.Run) { run.Await(work.Plan{}, fn) }); err != nil {
		t.Fatal(err)
	}
}

func sleep(d time.Duration) func(context.Context) error {
	return func(context.Context) error { time.Sleep(d); return nil }
}

func untilCancelled(c context.Context) error { <-c.Done(); return c.Err() }

func named(r shutdown.Report) (names []string) {
	for _, u := range r.Unfinished {
		names = append(names, u.Component)
	}
	slices.Sort(names)
	return names
}

func want(t *testing.T, r shutdown.Report, code int, components ...string) {
	t.Helper()
	if r.ExitCode != code || !slices.Equal(named(r), components) {
		t.Errorf("want exit %d with %q unfinished, got: %v", code, components, r)
	}
}

func TestWhenEachKindIsCancelled(t *testing.T) {
	for _, tc := range []struct {
		kind     work.Kind
		request  time.Duration // another, that the listeners wait for
		at       time.Duration
		exitCode int
	}{
		{work.Fetch, 5 * sec, 0, 0},
		{work.Stream, 5 * sec, 3 * sec, 0},
		{work.Task, 0, 3 * sec, 0},
		{work.Task, 5 * sec, 5 * sec, 0},
		{work.Worker, 22 * sec, 18 * sec, 0},
		{work.Action, 5 * sec, 5 * sec, 0},
		{work.Finish, 0, 23 * sec, 1},
		{work.Message, 0, 23 * sec, 1},
		{work.Job, 0, 23 * sec, 1},
	} {
		synctest.Test(t, func(t *testing.T) {
			s := start(t, shutdown.DefaultSettings())
			var at time.Duration
			var cause error
			s.spawn(t, work.Request, "other", sleep(tc.request))
			s.spawn(t, tc.kind, "it", func(c context.Context) error {
				<-c.Done()
				at, cause = s.now(), context.Cause(c)
				return cause
			})
			r := s.stop()
			if at != tc.at || !errors.Is(cause, ctx.ErrShutdown) || r.ExitCode != tc.exitCode {
				t.Errorf("%+v: cancelled at %v by %v: %v", tc, at, cause, r)
			}
		})
	}
}

func TestWhenEachKindIsRefused(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := start(t, shutdown.DefaultSettings())
		s.spawn(t, work.Request, "slow", sleep(20*sec))
		s.spawn(t, work.Finish, "slow", sleep(22*sec))
		s.Stop("test")
		for _, step := range []struct {
			at   time.Duration
			open []work.Kind
		}{
			{0, []work.Kind{work.Request, work.Stream, work.Message, work.Job}},
			{19 * sec, []work.Kind{work.Request, work.Stream, work.Message, work.Job}},
			{21 * sec, []work.Kind{work.Message}},
			{23 * sec, nil},
		} {
			time.Sleep(step.at - s.now())
			for kind := work.Request; kind <= work.Job; kind++ {
				run, err := s.engine().Admit(t.Context(), work.Work{Kind: kind, Name: "late"})
				if (err == nil) != slices.Contains(step.open, kind) {
					t.Errorf("at %v, %v: %v", step.at, work.Work{Kind: kind, Name: ""}, err)
				}
				if err == nil {
					run.Done()
				}
			}
		}
		want(t, <-s.report, 0)
	})
}

func TestEachStageEndsWithItsWork(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := start(t, shutdown.DefaultSettings())
		s.spawn(t, work.Request, "r", sleep(4*sec+1))
		s.spawn(t, work.Finish, "f", sleep(6*sec+3))
		s.spawn(t, work.Task, "t", untilCancelled)
		s.CloseLast("pool", sleep(7))
		r := s.stop()
		want(t, r, 0)
		got := fmt.Sprint(r.Stages, r.Requests, r.Runs, r.Cancelled)
		if got != "map[notice:0s drain:3s listeners:1.000000001s workers:2.000000002s close:7ns] 1 2 1" {
			t.Error(got)
		}
	})
}

func TestOverrunningWorkIsNamedAndGivenTimeToReturn(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := start(t, shutdown.DefaultSettings())
		var order []string
		s.spawn(t, work.Finish, "batch", func(c context.Context) error {
			<-c.Done()
			time.Sleep(100 * time.Millisecond)
			order = append(order, "rolled back")
			return nil
		})
		for range 2 {
			_, _ = s.engine().Admit(t.Context(), work.Work{Kind: work.Job, Name: "queued"})
		}
		s.CloseLast("pool", func(context.Context) error { order = append(order, "closed"); return nil })
		synctest.Wait()
		s.Stop("test")
		time.Sleep(23*sec + 200*time.Millisecond)
		synctest.Wait()
		r := <-s.report
		want(t, r, 1, "job queued", "task batch")
		if !slices.Equal(order, []string{"rolled back", "closed"}) {
			t.Error(order)
		}
		if text := r.String(); !strings.Contains(text, "job queued: did not run (2 times)") || !strings.Contains(text, "shutdown_test.go:") {
			t.Error(text)
		}
	})
}

func TestADroppedJobCannotStartLater(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := start(t, shutdown.DefaultSettings())
		job, _ := s.engine().Admit(t.Context(), work.Work{Kind: work.Job, Name: "queued"})
		s.stop()
		job.Execute(&work.Plan{}, func(context.Context) error { t.Error("it ran"); return nil }, func(work.Result) { t.Error("it ended") })
		job.Await(work.Plan{}, func(context.Context) error { t.Error("it ran"); return nil })
	})
}

func TestHookDeadlines(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := start(t, shutdown.DefaultSettings())
		ends := make(chan time.Duration, 4)
		record := func(then func(context.Context) error) func(context.Context) error {
			return func(c context.Context) error {
				end, _ := c.Deadline()
				ends <- end.Sub(s.zero)
				return then(c)
			}
		}
		s.CloseLast("pool", record(sleep(0)))
		wiring.Of(s).OnStop("third", record(sleep(100*time.Millisecond))) // in time, though after the budget
		wiring.Of(s).OnStop("second", record(func(c context.Context) error { <-c.Done(); return nil }))
		wiring.Of(s).OnStop("first", record(s.hang))
		want(t, s.stop(), 1, "hook first", "hook second")
		if got := fmt.Sprint(<-ends, <-ends, <-ends, <-ends); got != "24.5s 25.25625s 25.628125s 25.9s" {
			t.Error(got)
		}
	})
}

func TestACloserThatFailsAfterItsTimeIsReportedForBoth(t *testing.T) {
	for after, want := range map[time.Duration][]string{
		0:                      {"did not finish in time: flush: broken pipe"},
		100 * time.Millisecond: {"did not finish in time", "did not finish in time: flush: broken pipe"},
	} {
		synctest.Test(t, func(t *testing.T) {
			s := start(t, shutdown.DefaultSettings())
			s.CloseLast("pool", sleep(sec/2))
			s.CloseLast("buffer", func(c context.Context) error {
				<-c.Done()
				time.Sleep(after)
				return errors.New("flush: broken pipe")
			})
			var reasons []string
			for _, u := range s.stop().Unfinished {
				reasons = append(reasons, u.Reason)
			}
			if !slices.Equal(reasons, want) {
				t.Errorf("%v late: %q", after, reasons)
			}
		})
	}
}

// slowOutput takes a tenth of a second for each line.
type slowOutput struct{ strings.Builder }

func (o *slowOutput) Write(line []byte) (int, error) {
	time.Sleep(100 * time.Millisecond)
	return o.Builder.Write(line)
}

func TestALineHasTheValuesOfItsCall(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var out slowOutput
		sd := shutdown.New(shutdown.DefaultSettings(), zap.New(zapcore.NewCore(zapcore.NewJSONEncoder(zapcore.EncoderConfig{}), zapcore.AddSync(&out), zap.InfoLevel)))
		counts := map[string]int{}
		for counts["n"] < 3 {
			sd.Log().Info("", zap.Reflect("counts", counts))
			counts["n"]++
		}
		if _ = sd.Log().Sync(); out.String() != `{"counts":{}}`+"\n"+`{"counts":{"n":1}}`+"\n"+`{"counts":{"n":2}}`+"\n" {
			t.Error(out.String())
		}
	})
}

// fieldsCore keeps the keys of the fields that reach Write, as a core that reports errors would read them.
type fieldsCore struct {
	zapcore.Core
	keys *[]string
}

func (fieldsCore) Enabled(zapcore.Level) bool { return true }

func (c fieldsCore) Check(e zapcore.Entry, checked *zapcore.CheckedEntry) *zapcore.CheckedEntry {
	return checked.AddCore(e, c)
}

func (c fieldsCore) Write(_ zapcore.Entry, fields []zap.Field) error {
	for _, f := range fields {
		*c.keys = append(*c.keys, f.Key)
	}
	return nil
}

func TestPlainFieldsReachTheCoresWrite(t *testing.T) {
	var keys []string
	log := shutdown.New(shutdown.DefaultSettings(), zap.New(fieldsCore{zapcore.NewNopCore(), &keys})).Log()
	log.Error("", zap.Stringer("run", ctx.ID(1)), zap.Time("slot", time.Now()), zap.Error(errors.New("no")))
	if _ = log.Sync(); fmt.Sprint(keys) != "[run slot error]" {
		t.Error(keys)
	}
}

func TestFatalExitsWhereNobodyWouldReport(t *testing.T) {
	if os.Getenv("CALL_FATAL") != "" {
		shutdown.New(shutdown.DefaultSettings(), zap.NewExample()).Log().Fatal("disk on fire")
		return
	}
	cmd := exec.CommandContext(t.Context(), os.Args[0], "-test.run", t.Name(), "-test.timeout", "1m")
	cmd.Env = append(os.Environ(), "CALL_FATAL=1")
	if out, _ := cmd.Output(); cmd.ProcessState.ExitCode() != 1 || !strings.Contains(string(out), "disk on fire") {
		t.Errorf("exit %d: %s", cmd.ProcessState.ExitCode(), out)
	}
}

func TestAListenersLateErrorIsReportedThoughItsClosePanics(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		closed := make(chan struct{})
		s := start(t, shutdown.DefaultSettings(), func(s *service) {
			_ = s.AddListener("grpc", shutdown.Listener{
				Socket: noSocket{},
				Serve:  func(net.Listener) error { <-closed; return nil },
				Stop:   func(context.Context) error { <-closed; return errors.New("3 calls were cut") },
				Close:  func() { close(closed); panic("boom") },
			})
		})
		s.CloseLast("pool", sleep(sec))
		if r := s.stop(); r.ExitCode != 1 || !strings.Contains(r.String(), "listener grpc: 3 calls were cut") {
			t.Error(r)
		}
	})
}

func TestACallThroughAdmit(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := start(t, shutdown.DefaultSettings())
		run, err := s.Admit(t.Context(), shutdown.NewWork(shutdown.Stream, "/shop/Watch"))
		if err != nil {
			t.Fatal(err)
		}
		if p, ok := errors.AsType[*shutdown.Panic](run.Do(func(context.Context) error { panic("boom") })); !ok || p.Err.Error() != "boom" || p.Stack == "" {
			t.Errorf("its panic gives %v", p)
		}
		go func() { defer run.Done(); _ = run.Do(untilCancelled) }()
		if r := s.stop(); r.ExitCode != 0 || r.Requests != 1 || !errors.Is(context.Cause(run.Context()), ctx.ErrShutdown) {
			t.Errorf("%+v", r)
		}
		if _, err := s.Admit(t.Context(), shutdown.NewWork(shutdown.Request, "late")); !errors.Is(err, ctx.ErrShutdown) {
			t.Error(err)
		}
	})
}

func TestTheLastCloserRunsHoweverManyHooksHang(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := start(t, shutdown.DefaultSettings())
		closed := false
		s.CloseLast("pool", func(context.Context) error { closed = true; return nil })
		s.spawn(t, work.Task, "stuck", s.hang)
		for range 12 {
			wiring.Of(s).OnStop("stuck", s.hang)
		}
		want(t, s.stop(), 1, "hook stuck", "task stuck")
		if !closed || s.now() > 26*sec {
			t.Errorf("closed: %v, after %v", closed, s.now())
		}
	})
}

func TestExitCodes(t *testing.T) {
	boom := errors.New("boom")
	for name, tc := range map[string]struct {
		act  func(*service)
		code int
	}{
		"nothing":                {func(*service) {}, 0},
		"asked":                  {func(s *service) { wiring.Of(s).Exit("", 0); wiring.Of(s).Exit("", 7); wiring.Of(s).Exit("", 8) }, 7},
		"asked for too much":     {func(s *service) { wiring.Of(s).Exit("", 256) }, 3},
		"asked for less than 0":  {func(s *service) { wiring.Of(s).Exit("", -1) }, 3},
		"failed beats asked":     {func(s *service) { wiring.Of(s).Exit("", 7); s.Fail("x", boom) }, 3},
		"incomplete beats both":  {func(s *service) { wiring.Of(s).Exit("", 7); s.Fail("x", boom); s.Incomplete("x") }, 1},
		"a closer fails":         {func(s *service) { s.CloseLast("x", func(context.Context) error { return boom }) }, 1},
		"a closer panics":        {func(s *service) { s.CloseLast("x", func(context.Context) error { panic(boom) }) }, 1},
		"a closer is incomplete": {func(s *service) { s.CloseLast("x", func(context.Context) error { s.Incomplete("x"); return nil }) }, 1},
	} {
		synctest.Test(t, func(t *testing.T) {
			s := start(t, shutdown.DefaultSettings())
			tc.act(s)
			if r := s.stop(); r.ExitCode != tc.code {
				t.Errorf("%s: %v", name, r)
			}
		})
	}
}

func TestIncompleteIsPermanentBoundedAndBeginsNothing(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := start(t, shutdown.DefaultSettings())
		for i := range 1500 {
			s.Incomplete(fmt.Sprint("lost ", i))
		}
		time.Sleep(time.Hour)
		if s.Stage() != shutdown.Ready {
			t.Fatal(s.Stage())
		}
		r := s.stop()
		if first, last := r.Unfinished[0], r.Unfinished[len(r.Unfinished)-1]; r.ExitCode != 1 || len(r.Unfinished) != 1001 ||
			last.Count != 500 || !strings.Contains(first.Component, t.Name()) {
			t.Errorf("exit %d, %d entries: %v, %v", r.ExitCode, len(r.Unfinished), first, last)
		}
	})
}

func TestImmediateBlamesOnlyWhatItCuts(t *testing.T) {
	settings := shutdown.DefaultSettings()
	settings.Immediate = true
	synctest.Test(t, func(t *testing.T) {
		s := start(t, settings)
		s.spawn(t, work.Task, "polite", untilCancelled)
		want(t, s.stop(), 0)

		s = start(t, settings)
		s.spawn(t, work.Finish, "batch", untilCancelled)
		s.spawn(t, work.Task, "stuck", s.hang)
		want(t, s.stop(), 1, "task batch", "task stuck")
		if s.now() >= sec {
			t.Error("took", s.now())
		}
	})
}

type noSocket struct{ net.Listener }

func (noSocket) Close() error   { return nil }
func (noSocket) Addr() net.Addr { return &net.UnixAddr{} }

func TestAListenerThatCannotStopIsBoundedAndNamed(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		severed := make(chan time.Duration, 1)
		s := start(t, shutdown.DefaultSettings(), func(s *service) {
			_ = s.AddListener("grpc", shutdown.Listener{
				Socket: noSocket{},
				Serve:  func(net.Listener) error { return s.hang(t.Context()) },
				Stop:   s.hang,
				Close:  func() { severed <- s.now(); <-s.free },
			})
		})
		if s.AddListener("late", shutdown.Listener{Addr: "127.0.0.1:0", Serve: func(net.Listener) error { return nil }, Stop: s.hang}) == nil {
			t.Error("a listener was added after the start")
		}
		want(t, s.stop(), 1, "listener grpc")
		if at := <-severed; at < 23*sec || s.now() > 26*sec {
			t.Errorf("severed at %v, done at %v", at, s.now())
		}
	})
}

func TestAListenerThatStopsServingFailsTheService(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := start(t, shutdown.DefaultSettings(), func(s *service) {
			_ = s.AddListener("grpc", shutdown.Listener{Socket: noSocket{}, Serve: func(net.Listener) error { return nil }, Stop: sleep(0)})
		})
		r := <-s.report
		if want(t, r, 3); r.Cause != "listener grpc failed" {
			t.Error(r)
		}
	})
}

func TestTerminationLog(t *testing.T) {
	dir := t.TempDir()
	present, absent := filepath.Join(dir, "present"), filepath.Join(dir, "absent")
	if err := os.WriteFile(present, nil, 0o600); err != nil {
		t.Fatal(err)
	}
	for _, path := range []string{present, absent} {
		synctest.Test(t, func(*testing.T) {
			sd := shutdown.New(shutdown.DefaultSettings(), zap.NewNop())
			for i := range 3 {
				sd.Incomplete(fmt.Sprint("lost ", i, strings.Repeat("é", 5000)))
			}
			sd.Stop("SIGTERM")
			sd.Run(func(context.Context) error { return nil }, path)
		})
	}
	text, _ := os.ReadFile(present)
	if !strings.HasPrefix(string(text), "shutdown incomplete: exit 1 after SIGTERM\n") || len(text) > 4096 || !utf8.Valid(text) {
		t.Errorf("%d bytes: %.100s", len(text), text)
	}
	if _, err := os.Stat(absent); err == nil {
		t.Error("the file was created")
	}
}

func TestAListenerThatIsForcedToStopIsNotClean(t *testing.T) {
	for _, immediate := range []bool{false, true} {
		for busy, code := range map[bool]int{false: 0, true: 1} {
			synctest.Test(t, func(t *testing.T) {
				settings, stopped := shutdown.DefaultSettings(), make(chan struct{})
				settings.Immediate = immediate
				s := start(t, settings, func(s *service) {
					_ = s.AddListener("grpc", shutdown.Listener{
						Socket: noSocket{},
						Serve:  func(net.Listener) error { <-stopped; return nil },
						Stop: func(c context.Context) error {
							if busy {
								<-c.Done()
							}
							close(stopped)
							return nil
						},
					})
				})
				if r := s.stop(); r.ExitCode != code {
					t.Errorf("immediate: %v, busy: %v: %v", immediate, busy, r)
				}
			})
		}
	}
}
