//go:build unix

// Package groupsignal tests a signal to a whole process group, as from Ctrl-C or
// systemd, while each kind of work runs a child process.
package groupsignal

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"go.uber.org/fx"
	"go.uber.org/zap"

	"github.com/lastcall/lastcall/ctx"
	"github.com/lastcall/lastcall/internal/testing/storetest"
	"github.com/lastcall/lastcall/periodic"
	"github.com/lastcall/lastcall/release/action"
	"github.com/lastcall/lastcall/release/sqlite"
	"github.com/lastcall/lastcall/runtime"
	"github.com/lastcall/lastcall/runtime/runtimetest"
	"github.com/lastcall/lastcall/runtime/worker"
)

// TestMain is the service if KINDS names the work for it to run.
func TestMain(m *testing.M) {
	if os.Getenv("KINDS") == "" {
		os.Exit(m.Run())
	}
	opts := []fx.Option{sqlite.Store(os.Getenv("STORE"))}
	for kind := range strings.FieldsSeq(os.Getenv("KINDS")) {
		opts = append(opts, register(kind))
	}
	runtime.Main(opts...)
}

func register(kind string) fx.Option {
	run := func(c context.Context) error { return runChild(c, kind) }
	handle := func(c context.Context, _ int) error { return run(c) }
	export := action.Func("export", func(c context.Context, _ int) (int, error) { return 0, run(c) }, action.Retry(0, 0))
	switch kind {
	case "task":
		return periodic.Func("sync", periodic.Delay(time.Hour), run, periodic.Retry(1, time.Millisecond))
	case "finish":
		return periodic.Func("batch", periodic.Delay(time.Hour), run, periodic.Finish())
	case "worker":
		return worker.Func("tail", run)
	case "action":
		return fx.Options(export, onStart(func(c context.Context, k *action.Kind[int, int]) error {
			_, err := k.Submit(c, 1)
			return err
		}))
	case "adopted":
		return export
	case "job":
		return fx.Options(worker.JobsFunc("mail", 1, 0, handle), onStart(func(c context.Context, p *worker.Pool[int]) error { return p.Submit(c, 1) }))
	default:
		return worker.ConsumeFunc("orders", 1, func(context.Context, int) ([]int, error) { return takeMessage(), nil }, handle)
	}
}

var messages = []int{1}

func takeMessage() (taken []int) {
	taken, messages = messages, nil
	return taken
}

func onStart[T any](f func(context.Context, T) error) fx.Option {
	return fx.Invoke(func(lc fx.Lifecycle, v T) {
		lc.Append(fx.StartHook(func(c context.Context) error { return f(c, v) }))
	})
}

// runChild runs a shell that waits for a signal, and handles it as TRAP says.
func runChild(c context.Context, kind string) error {
	cmd := exec.CommandContext(c, "sh", "-c", `trap "$TRAP" TERM INT HUP; echo; read -r line`)
	_, inErr := cmd.StdinPipe()
	out, outErr := cmd.StdoutPipe()
	if err := errors.Join(inErr, outErr, cmd.Start()); err != nil {
		return err
	}
	_, _ = out.Read(make([]byte, 1))
	ctx.Logger(c).Info("child started", zap.String("for", kind), zap.Int("pid", cmd.Process.Pid))
	err := cmd.Wait()
	if os.Getenv("LATE") != "" {
		time.AfterFunc(50*time.Millisecond, func() { _ = syscall.Kill(os.Getpid(), syscall.SIGTERM) })
	}
	if os.Getenv("FLATTEN") != "" {
		return fmt.Errorf("converting: %v", err) //nolint:errorlint // as many programs do
	}
	return fmt.Errorf("converting: %w", err)
}

type service struct {
	*runtimetest.Process
	group int
}

func launch(t *testing.T, store, kinds string, env ...string) service {
	cmd := exec.Command(os.Args[0])
	cmd.Env = append([]string{"PATH=" + os.Getenv("PATH"), "LASTCALL_SERVICE=shop", "LASTCALL_DRAIN=200ms", "STORE=" + store, "KINDS=" + kinds, "TRAP=-"}, env...)
	p := runtimetest.Exec(t, cmd)
	return service{p, -cmd.Process.Pid}
}

// start returns when the child of each kind is running.
func start(t *testing.T, store, kinds string, env ...string) service {
	s := launch(t, store, kinds, env...)
	s.Ready()
	for kind := range strings.FieldsSeq(kinds) {
		s.Await("child started", "for", kind)
	}
	return s
}

func (s service) kill(t *testing.T, pid int, sig syscall.Signal) runtimetest.Exit {
	if err := syscall.Kill(pid, sig); err != nil {
		t.Fatal(err)
	}
	return s.Wait()
}

func newStore(t *testing.T) string { return filepath.Join(t.TempDir(), "store.db") }

// eachDeath runs test for each way in which a signal shows in a run's error.
func eachDeath(t *testing.T, test func(t *testing.T, sig syscall.Signal, env string)) {
	var all sync.WaitGroup // they mostly wait, so -parallel need not limit them
	defer all.Wait()
	for _, death := range []struct {
		sig syscall.Signal
		env string
	}{
		{syscall.SIGTERM, "TRAP=-"},
		{syscall.SIGINT, "TRAP=-"},
		{syscall.SIGTERM, "TRAP=exit 143"},
		{syscall.SIGINT, "TRAP=exit 130"},
		{syscall.SIGTERM, "FLATTEN=true"},
	} {
		all.Go(func() {
			t.Run(fmt.Sprint(death.sig, ",", death.env), func(t *testing.T) { test(t, death.sig, death.env) })
		})
	}
}

func TestWorkThatAShutdownCancelsIsHandedBack(t *testing.T) {
	eachDeath(t, func(t *testing.T, sig syscall.Signal, env string) {
		store := newStore(t)
		s := start(t, store, "task action worker", env)
		if exit := s.kill(t, s.group, sig); exit.Code != 0 || strings.Contains(s.Output(), "failed") {
			t.Fatalf("got %+v", exit)
		}
		start(t, store, "task adopted")
	})
}

func TestWorkThatAShutdownFinishesIsIncomplete(t *testing.T) {
	eachDeath(t, func(t *testing.T, sig syscall.Signal, env string) {
		store := newStore(t)
		s := start(t, store, "finish job message", env)
		exit := s.kill(t, s.group, sig)
		for _, name := range []string{"task batch", "job mail", "message orders"} {
			if exit.Code != 1 || !strings.Contains(fmt.Sprint(exit.Unfinished), name+": was cut short") {
				t.Fatalf("want exit 1 that names %s, got %+v", name, exit)
			}
		}
		start(t, store, "finish")
	})
}

func TestAHangupInDevelopmentCutsARunToo(t *testing.T) {
	if signal.Ignored(syscall.SIGHUP) {
		t.Skip("under nohup the service ignores it")
	}
	for _, trap := range []string{"TRAP=-", "TRAP=exit 129"} {
		s := launch(t, newStore(t), "finish", trap, "LASTCALL_ENV=development")
		storetest.Eventually(t, "the child has started", func() bool { return strings.Contains(s.Output(), "child started") })
		if exit := s.kill(t, s.group, syscall.SIGHUP); exit.Code != 1 {
			t.Errorf("%s: got %+v", trap, exit)
		}
	}
}

func TestAOneOffRunThatLosesItsChildIsReportedOnce(t *testing.T) {
	s := launch(t, newStore(t), "finish", "LASTCALL_RUN=batch")
	s.Await("child started")
	if exit := s.kill(t, s.group, syscall.SIGTERM); exit.Code != 1 || len(exit.Unfinished) != 1 || exit.Unfinished[0].Component != "task batch" {
		t.Errorf("got %+v", exit)
	}
}

func TestAChildThatDiesBeforeTheServiceHasItsSignal(t *testing.T) {
	for kind, want := range map[string]int{"finish": 1, "worker": 0} {
		s := start(t, newStore(t), kind, "LATE=true")
		child, err := strconv.Atoi(s.Await("child started").Fields["pid"])
		if err != nil {
			t.Fatal(err)
		}
		if exit := s.kill(t, child, syscall.SIGTERM); exit.Code != want {
			t.Errorf("%s: want exit %d, got %+v", kind, want, exit)
		}
	}
}

func TestAnOrdinaryFailureDuringTheShutdownIsNoCut(t *testing.T) {
	s := start(t, newStore(t), "finish job message", "TRAP=exit 1")
	if exit := s.kill(t, s.group, syscall.SIGTERM); exit.Code != 0 {
		t.Errorf("got %+v", exit)
	}
	s.Await("run failed", "outcome", "failed")
}
