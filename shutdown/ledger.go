package shutdown

import (
	"fmt"
	"os"
	"path"
	"runtime"
	"sync"
	"time"

	"go.uber.org/zap"
	"go.uber.org/zap/zapcore"

	"github.com/lastcall/lastcall/internal/valid"
	"github.com/lastcall/lastcall/internal/wiring"
	"github.com/lastcall/lastcall/internal/work"
)

// longestLedger bounds a list in the report. What comes after is counted in one last entry.
const longestLedger = 1000

// ledger is a list in the report, with one entry for each component and reason.
type ledger struct {
	list  []Unfinished
	index map[[2]string]int
}

// add counts u, and returns its entry, which is valid until the next call.
func (l *ledger) add(u Unfinished) *Unfinished {
	u.Reason = valid.Text(u.Reason)
	i, known := l.index[[2]string{u.Component, u.Reason}]
	if !known && len(l.list) >= longestLedger {
		u = Unfinished{Component: "others", Reason: "too many to list"}
		i, known = longestLedger, len(l.list) > longestLedger
	}
	if !known {
		if l.index == nil {
			l.index = map[[2]string]int{}
		}
		i = len(l.list)
		l.index[[2]string{u.Component, u.Reason}] = i
		l.list = append(l.list, u)
	}
	l.list[i].Count++
	return &l.list[i]
}

// Incomplete records that work was lost or left undone, so that the process will
// exit 1 and the report will give the reason and the caller. It is permanent,
// does not begin a shutdown, and can be called at any time before the exit.
func (sd *Coordinator) Incomplete(reason string) {
	var pc [1]uintptr
	runtime.Callers(2, pc[:])
	caller, _ := runtime.CallersFrames(pc[:]).Next()
	sd.incomplete(Unfinished{
		Component: path.Base(caller.Function),
		Reason:    reason,
		Where:     fmt.Sprintf("%s:%d", path.Base(caller.File), caller.Line),
	})
}

func (sd *Coordinator) incomplete(u Unfinished) {
	if u = sd.record(u); u.Count == 1 {
		sd.Log().Error("work left incomplete", zap.String("component", u.Component), zap.String("reason", u.Reason))
	}
}

// OnFatal is the option that makes a logger's Fatal leave a report. Fatal still
// never returns and runs no deferred call, and the service exits 1 at once,
// without waiting for any work or running any hook.
func (sd *Coordinator) OnFatal() zap.Option { return zap.WithFatalHook(fatal{sd}) }

type fatal struct{ sd *Coordinator }

func (f fatal) OnWrite(e *zapcore.CheckedEntry, _ []zap.Field) {
	if !f.sd.running.Load() { // nobody would report, or exit
		os.Exit(ExitIncomplete)
	}
	f.sd.record(Unfinished{Component: "Fatal", Reason: e.Message})
	wiring.Of(f.sd).Hurry("Fatal", 0)
	<-wiring.Of(f.sd).AfterFatal
	runtime.Goexit()
}

func (sd *Coordinator) record(u Unfinished) Unfinished {
	sd.mu.Lock()
	defer sd.mu.Unlock()
	return *sd.unfinished.add(u)
}

// recordOverdue puts in the report each run of a matching kind that it lacks, and
// then passes p. It returns the names of the background work among them.
func (sd *Coordinator) recordOverdue(reason string, p work.Point, match func(work.Kind) bool) (background []string) {
	sd.mu.Lock()
	defer sd.mu.Unlock()
	stacks := sync.OnceValue(func() work.Stacks { // before the point is passed, since cancelling a run moves it
		return work.TakeStacks(min(sd.timeline.grace/8, time.Until(sd.timeline.hard)/2))
	})
	sd.engine.Overdue(p, match, func(r *work.Run, dropped bool) {
		u := Unfinished{Component: r.Work().String(), Reason: reason}
		if dropped {
			u.Reason = "did not run"
		}
		if entry := sd.unfinished.add(u); entry.Count == 1 {
			entry.Where = stacks().Where(r)
			if kind := r.Work().Kind; !kind.Serving() && kind != work.Start {
				background = append(background, u.Component)
			}
		}
	})
	return background
}

func everything(work.Kind) bool { return true }
