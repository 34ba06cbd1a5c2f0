package shutdown

import (
	"fmt"
	"os"
	"slices"
	"strings"
	"time"

	"go.uber.org/zap"
	"go.uber.org/zap/zapcore"

	"github.com/lastcall/lastcall/internal/work"
)

// The exit codes of the runtime itself. Go's own crashes keep 2.
const (
	ExitClean      = 0
	ExitIncomplete = 1 // the report has something as Unfinished
	ExitFailed     = 3 // the start or a component failed, and the shutdown was clean
)

// Report is how a shutdown went.
type Report struct {
	ExitCode   int
	Cause      string // what began the shutdown
	Err        error  // the first failure of the start or a component
	Stages     map[Stage]time.Duration
	Requests   int // finished since the notice
	Runs       int // tasks, jobs and other background work finished since the notice
	Cancelled  int // of those runs and requests, the ones that returned once cancelled
	Unfinished []Unfinished
	// Abandoned is the runs of AtMostOnce tasks that were cut short, and will not
	// run again. Their author chose that, so they have no bearing on the exit code.
	Abandoned []Unfinished
}

// Unfinished is a component whose work was left undone.
type Unfinished struct {
	Component string `json:"component"`
	Reason    string `json:"reason"`
	Where     string `json:"where,omitempty"` // innermost call first
	Count     int    `json:"count"`
}

func (u Unfinished) String() string {
	s := u.Component + ": " + u.Reason
	if u.Count > 1 {
		s += fmt.Sprintf(" (%d times)", u.Count)
	}
	if u.Where != "" {
		s += ", at " + u.Where
	}
	return s
}

// String is the short form, one line for the outcome and one for each fault.
func (r Report) String() string {
	var b strings.Builder
	fmt.Fprintf(&b, "%s: exit %d after %s", r.headline(), r.ExitCode, r.Cause)
	if r.Err != nil {
		fmt.Fprintf(&b, "\n%s", work.Text(r.Err))
	}
	for _, u := range slices.Concat(r.Unfinished, r.Abandoned) {
		fmt.Fprintf(&b, "\n%v", u)
	}
	return b.String()
}

func (r Report) headline() string {
	if len(r.Unfinished) > 0 {
		return "shutdown incomplete"
	}
	return "shutdown complete"
}

func (sd *Coordinator) report() Report {
	sd.mu.Lock()
	defer sd.mu.Unlock()
	r := Report{
		ExitCode:   sd.exitCode,
		Cause:      sd.cause,
		Stages:     map[Stage]time.Duration{Close: time.Since(sd.entered[Close])},
		Unfinished: slices.Clone(sd.unfinished.list),
		Abandoned:  slices.Clone(sd.abandoned.list),
	}
	r.Requests, r.Runs, r.Cancelled = sd.engine.Finished()
	for s := Notice; s < Close; s++ {
		r.Stages[s] = sd.entered[s+1].Sub(sd.entered[s])
	}
	if sd.failure != nil {
		r.ExitCode, r.Err = ExitFailed, sd.failure
	}
	if len(r.Unfinished) > 0 {
		r.ExitCode = ExitIncomplete
	}
	return r
}

// publish makes the report and writes it. A stuck output gets a second at most,
// and never takes the exit past its time.
func (sd *Coordinator) publish(terminationLog string) Report {
	t := sd.times()
	left := time.Until(t.hard) - t.margin()/4
	if left <= 0 { // after Fatal, or on a starved machine: a late report beats none
		left = 100 * time.Millisecond
	}
	giveUp := time.Now().Add(min(left, time.Second))
	defer sd.relay.close()

	r := sd.report()
	for {
		sd.write(r, terminationLog, giveUp)
		// Incomplete may have been called while the report was being written.
		again := sd.report()
		if again.ExitCode == r.ExitCode {
			return r
		}
		r = again
	}
}

func (sd *Coordinator) write(r Report, terminationLog string, giveUp time.Time) {
	logged, filed := make(chan struct{}), make(chan struct{})
	go func() {
		defer close(logged)
		r.log(sd.Log())
		_ = sd.Log().Sync() // fails on pipes and terminals
	}()
	go func() {
		defer close(filed)
		if f, err := os.OpenFile(terminationLog, os.O_WRONLY|os.O_TRUNC, 0); err == nil {
			const limit = 4096 // the kubelet keeps only the tail of a longer file
			text := r.String()
			_, _ = f.WriteString(strings.ToValidUTF8(text[:min(len(text), limit-1)], "") + "\n")
			_ = f.Close()
		}
	}()
	for _, done := range []chan struct{}{filed, logged} {
		select {
		case <-done:
		case <-time.After(time.Until(giveUp)):
		}
	}
}

func (r Report) log(log *zap.Logger) {
	var stages []zap.Field
	for s := Notice; s <= Close; s++ {
		stages = append(stages, zap.Stringer(s.String(), r.Stages[s].Round(time.Microsecond)))
	}
	level, fields := zapcore.InfoLevel, []zap.Field{
		zap.Int("exit_code", r.ExitCode),
		zap.String("cause", r.Cause),
		zap.Dict("stages", stages...),
		zap.Int("requests", r.Requests),
		zap.Int("runs", r.Runs),
		zap.Int("cancelled", r.Cancelled),
	}
	if len(r.Abandoned) > 0 {
		level, fields = zapcore.WarnLevel, append(fields, zap.Reflect("abandoned", r.Abandoned))
	}
	if len(r.Unfinished) > 0 {
		level, fields = zapcore.ErrorLevel, append(fields, zap.Reflect("unfinished", r.Unfinished))
	}
	log.Log(level, r.headline(), fields...)
}
