package shutdown

import (
	"fmt"
	"path"
	"runtime"
	"time"

	"go.uber.org/zap"
	"go.uber.org/zap/zapcore"
)

// listed bounds the report. What comes after is counted in one last entry.
const listed = 1000

// ledger collects what the report will say. It is guarded by sd.mu.
type ledger struct {
	cause      string
	asked      int
	failure    *failure
	entered    [Close + 1]time.Time
	unfinished []Unfinished
	index      map[[2]string]int // by component and reason
}

type failure struct {
	component string
	err       error
}

func (f *failure) Error() string { return f.component + " failed: " + f.err.Error() }
func (f *failure) Unwrap() error { return f.err }

// Incomplete records that work was lost or left undone, so that the process will
// exit 1 and the report will give the reason and the caller. It is permanent,
// does not begin a shutdown, and can be called at any time before the exit.
func (sd *Coordinator) Incomplete(reason string) {
	var pc [1]uintptr
	runtime.Callers(2, pc[:])
	caller, _ := runtime.CallersFrames(pc[:]).Next()
	u := Unfinished{
		Component: path.Base(caller.Function),
		Reason:    reason,
		Where:     fmt.Sprintf("%s:%d", path.Base(caller.File), caller.Line),
	}
	if sd.note(u) {
		sd.Log().Error("work left incomplete", zap.String("component", u.Component), zap.String("reason", reason))
	}
}

// OnFatal is the option that makes a logger's Fatal leave a report. The service
// still exits 1 at once, without waiting for any work or running any hook.
func (sd *Coordinator) OnFatal() zap.Option { return zap.WithFatalHook(fatal{sd}) }

type fatal struct{ sd *Coordinator }

func (f fatal) OnWrite(e *zapcore.CheckedEntry, _ []zap.Field) {
	f.sd.note(Unfinished{Component: "Fatal", Reason: e.Message})
	f.sd.Hurry("Fatal", 0)
	runtime.Goexit()
}

func (sd *Coordinator) note(u Unfinished) (first bool) {
	sd.mu.Lock()
	defer sd.mu.Unlock()
	i := sd.record(u)
	return sd.unfinished[i].Count == 1
}

// record counts u, and returns its place in the list.
func (l *ledger) record(u Unfinished) int {
	i, known := l.index[[2]string{u.Component, u.Reason}]
	if !known && len(l.unfinished) >= listed {
		u = Unfinished{Component: "others", Reason: "too many to list"}
		i, known = listed, len(l.unfinished) > listed
	}
	if !known {
		if l.index == nil {
			l.index = map[[2]string]int{}
		}
		i = len(l.unfinished)
		l.index[[2]string{u.Component, u.Reason}] = i
		l.unfinished = append(l.unfinished, u)
	}
	l.unfinished[i].Count++
	return i
}

// name records, once each, the runs in flight whose kind is at fault, and passes
// a moment in the same step. It returns the background work among them.
func (sd *Coordinator) name(reason string, m moment, atFault func(Kind) bool) (background []string) {
	guilty := func(r *Run) bool { return !r.named && atFault(r.kind) }

	// Stacks are taken first, since cancelling a run moves it.
	var stacks stacks
	sd.mu.Lock()
	for r := range sd.all() {
		if guilty(r) {
			t := sd.timeline
			sd.mu.Unlock()
			stacks = takeStacks(min(t.grace/8, time.Until(t.hard)/2))
			sd.mu.Lock()
			break
		}
	}
	defer sd.mu.Unlock()

	for r := range sd.all() {
		if !guilty(r) {
			continue
		}
		r.named = true
		u := Unfinished{Component: r.work().String(), Reason: reason}
		if r.kind == Job && r.state.CompareAndSwap(waiting, dropped) {
			u.Reason = "did not run"
		}
		i := sd.record(u)
		entry := &sd.unfinished[i]
		if entry.Count > 1 {
			continue
		}
		entry.Where = stacks.of(r)
		if !r.work().rule().listener && r.kind != starting {
			background = append(background, u.Component)
		}
	}
	sd.pass(m)
	return background
}
