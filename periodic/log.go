package periodic

import (
	"errors"
	"time"

	"go.uber.org/zap"
	"go.uber.org/zap/zapcore"

	"github.com/lastcall/lastcall/ctx"
	"github.com/lastcall/lastcall/shutdown"
)

const (
	rarely        = time.Minute // a task this rare logs each success; others only at debug level
	reminder      = time.Minute // between warnings that a run keeps its task waiting
	failureWindow = time.Minute
	failureLines  = 10 // in each window; the rest are counted on the next line
)

// trouble is what only a task that has failed or overrun needs.
type trouble struct {
	err            error // the last
	failedAt       instant
	window, warned instant
	lines, held    int
}

func (t *task) troubled() *trouble {
	if t.trouble == nil {
		t.trouble = new(trouble)
	}
	return t.trouble
}

// failed records err, and reports whether to log it and how many were not.
func (t *trouble) failed(err error, now instant) (held int, log bool) {
	t.err, t.failedAt = err, now
	if now.sub(t.window).Abs() >= failureWindow {
		t.window, t.lines = now, 0
	}
	if t.lines++; t.lines > failureLines {
		t.held++
		return 0, false
	}
	held, t.held = t.held, 0
	return held, true
}

func (s *Scheduler) warnOverrun(t *task, now instant) {
	if trouble := t.troubled(); now.sub(trouble.warned).Abs() >= reminder {
		trouble.warned = now
		s.sd.Log().Warn("a run is keeping its task waiting", zap.String("task", t.work.Name()),
			zap.Duration("running_for", now.sub(t.started)), zap.Uint32("skipped", t.skipped))
	}
}

func (s *Scheduler) logRetry(e *execution) {
	level := zapcore.DebugLevel
	if e.rare {
		level = zapcore.WarnLevel
	}
	s.sd.Log().Log(level, "retrying a run", append(e.details.Fields(), zap.Int("attempt", e.details.Attempt), zap.Error(e.err))...)
}

func (s *Scheduler) logEnd(e *execution, took time.Duration, held int) {
	level, msg := zapcore.DebugLevel, "run finished"
	switch _, panicked := errors.AsType[*shutdown.Panic](e.err); {
	case e.outcome == ctx.Failed, e.outcome == ctx.TimedOut, panicked:
		level, msg = zapcore.ErrorLevel, "run failed"
	case e.rare:
		level = zapcore.InfoLevel
	}
	line := s.sd.Log().Check(level, msg)
	if line == nil {
		return
	}
	fields := append(e.details.Fields(), zap.String("outcome", string(e.outcome)), zap.Duration("took", took))
	if e.details.Attempt > 1 {
		fields = append(fields, zap.Int("attempt", e.details.Attempt))
	}
	if held > 0 {
		fields = append(fields, zap.Int("failures_not_logged", held))
	}
	line.Write(append(fields, shutdown.ErrorFields(e.err)...)...)
}
