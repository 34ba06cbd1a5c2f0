package runtime_test

import (
	"context"
	"os"
	"strings"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"go.uber.org/fx"
	"go.uber.org/zap"
	"go.uber.org/zap/zapcore"

	"github.com/lastcall/lastcall/ctx"
	"github.com/lastcall/lastcall/periodic"
	"github.com/lastcall/lastcall/runtime/runtimetest"
	"github.com/lastcall/lastcall/shutdown"
)

func TestNoLineIsSampledAway(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		svc := runtimetest.Start(t, fx.Invoke(func(log *zap.Logger, sd *shutdown.Coordinator) {
			for range 500 {
				log.Error("again")
				sd.Log().Error("again")
			}
		}))
		if n := len(svc.Log("again")); n != 1000 {
			t.Errorf("%d lines of 1000", n)
		}
	})
}

type output struct{ write, sync func(context.Context) error }

func (o output) Write(p []byte) (int, error) { return len(p), o.write(context.Background()) }
func (o output) Sync() error                 { return o.sync(context.Background()) }

func TestABrokenOutputChangesNeitherTheCodeNorTheStages(t *testing.T) {
	fine, broken := func(context.Context) error { return nil }, func(context.Context) error { return syscall.EINVAL }
	for name, out := range map[string]func(*testing.T) output{
		"Sync fails":  func(*testing.T) output { return output{fine, broken} },
		"Sync hangs":  func(t *testing.T) output { return output{fine, hang(t)} },
		"Write hangs": func(t *testing.T) output { return output{hang(t), fine} },
	} {
		synctest.Test(t, func(t *testing.T) {
			var tr trail
			log := zap.New(zapcore.NewCore(zapcore.NewJSONEncoder(zapcore.EncoderConfig{}), out(t), zap.DebugLevel))
			svc := runtimetest.Start(t, fx.Replace(log), tr.pool(), periodic.Func("fails", periodic.Every(time.Second), broken))
			svc.Advance(time.Minute)
			began := time.Now()
			want(t, svc.Stop(), 0)
			if tr.want(t, "-pool"); time.Since(began) > 4*time.Second {
				t.Errorf("%s: took %v", name, time.Since(began))
			}
		})
	}
}

func TestFatalLeavesAReport(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var tr trail
		began := time.Now()
		svc := launch(t, tr.pool(), periodic.Func("t", periodic.Delay(time.Second), func(c context.Context) error {
			ctx.Logger(c).Fatal("disk on fire")
			tr.add("went on")
			return nil
		}))
		want(t, svc.Wait(), 1, "Fatal: disk on fire", "closer pool: did not run")
		tr.want(t, "")
		log := svc.Log("")
		if last := log[len(log)-1]; last.Msg != "shutdown incomplete" || time.Since(began) != 0 {
			t.Errorf("%+v after %v", last, time.Since(began))
		}
	})
}

func TestIncompleteCountsWhileTheReportIsBeingWritten(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		svc := runtimetest.Start(t, fx.Decorate(func(log *zap.Logger, sd *shutdown.Coordinator) *zap.Logger {
			return log.WithOptions(zap.Hooks(func(e zapcore.Entry) error {
				if e.Message == "shutdown complete" {
					sd.Incomplete("at the last moment")
				}
				return nil
			}))
		}))
		svc.Signal(os.Interrupt)
		want(t, svc.Wait(), 1, "at the last moment")
		if lines := strings.Split(strings.TrimSpace(svc.Output()), "\n"); !strings.Contains(lines[len(lines)-1], "shutdown incomplete") {
			t.Error("the last line says otherwise")
		}
	})
}
