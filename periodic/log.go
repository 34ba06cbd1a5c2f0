package periodic

import (
	"cmp"
	"context"
	"fmt"
	"time"

	"go.uber.org/zap"
	"go.uber.org/zap/zapcore"

	"github.com/lastcall/lastcall/internal/wiring"
	"github.com/lastcall/lastcall/internal/work"
)

const (
	rarely        = time.Minute // a task this rare logs each success; others only at debug level
	reminder      = time.Minute // between warnings that a run keeps its task waiting
	failureWindow = time.Minute
	failureLines  = 10 // in each window; the rest are counted on the next line
)

// trouble is what only a task that has failed or overrun needs.
type trouble struct {
	err             error // the last
	failedAt        instant
	window, warned  instant
	lines, unlogged int
}

func (t *task) troubled() *trouble {
	if t.trouble == nil {
		t.trouble = new(trouble)
	}
	return t.trouble
}

// failed records err, and reports whether to log it and how many were not.
func (t *trouble) failed(err error, now instant) (unlogged int, log bool) {
	t.err, t.failedAt = err, now
	if now.sub(t.window).Abs() >= failureWindow {
		t.window, t.lines = now, 0
	}
	if t.lines++; t.lines > failureLines {
		t.unlogged++
		return 0, false
	}
	unlogged, t.unlogged = t.unlogged, 0
	return unlogged, true
}

// overrun passes a slot that has come while t runs.
func (s *Scheduler) overrun(t *task, now instant) {
	if _, delayed := t.delay(); !delayed {
		t.skipped++
	}
	if trouble := t.troubled(); now.sub(trouble.warned).Abs() >= reminder {
		trouble.warned = now
		s.sd.Log().Warn("a run is keeping its task waiting", t.work.Field(),
			zap.Duration("running_for", now.sub(t.started)), zap.Uint32("skipped", t.skipped))
	}
}

func (s *Scheduler) logRetry(e *execution, failed work.Result) {
	level := zapcore.DebugLevel
	if e.rare {
		level = zapcore.WarnLevel
	}
	fields := append(e.plan.Details.Fields(), zap.Int("attempt", failed.Attempt))
	s.sd.Log().Log(level, "retrying a run", append(fields, work.ErrorFields(failed.Err)...)...)
}

func (s *Scheduler) abandon(e *execution) {
	const what = "was cut short, and will not run again"
	cause := cmp.Or(context.Cause(e.run.Context()), context.Cause(e.allowed))
	s.sd.Log().Warn("a run "+what, append(e.plan.Details.Fields(), zap.Time("slot", e.plan.Details.Slot), zap.NamedError("cause", cause))...)
	wiring.Of(s.sd).Abandon(e.work, fmt.Sprint("a run ", what, ": ", cause))
}

func (s *Scheduler) logEnd(e *execution, r work.Result, took time.Duration, unlogged int) {
	level, msg := zapcore.DebugLevel, "run finished"
	switch {
	case r.Failed():
		level, msg = zapcore.ErrorLevel, "run failed"
	case e.rare:
		level = zapcore.InfoLevel
	}
	line := s.sd.Log().Check(level, msg)
	if line == nil {
		return
	}
	fields := append(e.plan.Details.Fields(), zap.String("outcome", string(r.Outcome)), zap.Duration("took", took))
	if r.Attempt > 1 {
		fields = append(fields, zap.Int("attempt", r.Attempt))
	}
	if unlogged > 0 {
		fields = append(fields, zap.Int("failures_not_logged", unlogged))
	}
	line.Write(append(fields, work.ErrorFields(r.Err)...)...)
}
