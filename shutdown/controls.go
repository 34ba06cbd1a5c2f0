package shutdown

import (
	"context"
	"slices"
	"sync/atomic"
	"time"

	"go.uber.org/zap"

	"github.com/lastcall/lastcall/internal/wiring"
	"github.com/lastcall/lastcall/internal/work"
)

type private = wiring.Private[controls]

// controls is the part of a Coordinator that only lastcall's own packages use,
// as wiring.Of(sd).
type controls struct {
	Engine *work.Engine
	// Fatal blocks its goroutine until this is closed. Set it before any work runs.
	AfterFatal <-chan struct{}
	// OneOffSucceeded is set when the run of Engine.OneOff has. Without it the exit code is never 0.
	OneOffSucceeded atomic.Bool
	sd              *Coordinator
}

// Configure replaces the settings and the logger, for a Coordinator that had to
// exist before they were known. A shutdown under way keeps its timings.
func (c *controls) Configure(s Settings, log *zap.Logger) {
	c.sd.log.Store(c.sd.relay.wrap(log.WithOptions(c.sd.OnFatal())))
	c.sd.mu.Lock()
	defer c.sd.mu.Unlock()
	c.sd.settings = s
}

// Budget returns the budget in force.
func (c *controls) Budget() time.Duration {
	c.sd.mu.Lock()
	defer c.sd.mu.Unlock()
	return c.sd.settings.Budget
}

// AfterStart has fn called when the hooks have run and the sockets are open, just
// before the service is ready. Call it before then. fn must not block.
func (c *controls) AfterStart(fn func()) {
	c.sd.mu.Lock()
	defer c.sd.mu.Unlock()
	c.sd.afterStart = append(c.sd.afterStart, fn)
}

// OnStop is like CloseLast, but comes before it. It is for the hooks of fx.Lifecycle.
func (c *controls) OnStop(name string, fn func(context.Context) error) {
	c.sd.mu.Lock()
	defer c.sd.mu.Unlock()
	c.sd.hooks = append(c.sd.hooks, closer{work.Work{Kind: work.Hook, Name: name}, fn})
}

// Exit is Stop with an exit code. The first code other than 0 stands, unless the
// shutdown is incomplete or a component failed. One outside 0–255 becomes 3.
func (c *controls) Exit(cause string, code int) {
	if code < 0 || code > 255 {
		code = ExitFailed
	}
	c.sd.mu.Lock()
	defer c.sd.mu.Unlock()
	if c.sd.exitCode == 0 {
		c.sd.exitCode = code
	}
	c.sd.notice(cause)
}

// Hurry gives up waiting, and begins the shutdown if need be: the drain wait and
// the budget end now, and the close grace after grace at most.
func (c *controls) Hurry(cause string, grace time.Duration) {
	c.sd.mu.Lock()
	defer c.sd.mu.Unlock()
	c.sd.notice(cause)
	c.sd.timeline.hurry(time.Now(), grace)
	work.Signal(c.sd.hurried)
}

// Abandon adds to the report's Abandoned.
func (c *controls) Abandon(w work.Work, reason string) {
	c.sd.mu.Lock()
	defer c.sd.mu.Unlock()
	c.sd.abandoned.add(Unfinished{Component: w.String(), Reason: reason})
}

// ReportUnfinished is Incomplete for lastcall's own code: the report names the work, not the caller.
func (c *controls) ReportUnfinished(w work.Work, reason string) {
	c.sd.incomplete(Unfinished{Component: w.String(), Reason: reason})
}

// ReportIfKilled reports a run that should have finished, but lost its child process to the signal.
func (c *controls) ReportIfKilled(w work.Work, r work.Result) {
	if w.Kind.Finishes() && r.Killed() {
		c.ReportUnfinished(w, "was cut short: "+work.Text(r.Err))
	}
}

// Reported tells whether the report has w as unfinished, for any reason.
func (c *controls) Reported(w work.Work) bool {
	c.sd.mu.Lock()
	defer c.sd.mu.Unlock()
	return slices.ContainsFunc(c.sd.unfinished.list, func(u Unfinished) bool { return u.Component == w.String() })
}

// progress is a shutdown as it stands.
type progress struct {
	Stage   Stage
	Cause   string
	Entered [Close + 1]time.Time // by stage; zero before Notice, and for those to come

	// The ends of the drain wait, the budget and the close grace.
	DrainEnd, BudgetEnd, Exit time.Time

	Awaited    []work.Activity // what this stage waits for
	Unfinished []Unfinished
}

// Progress is for whoever shows a shutdown while it lasts. Before the notice it
// has only the stage, and what Incomplete has recorded.
func (c *controls) Progress() progress {
	sd := c.sd
	sd.mu.Lock()
	p := progress{
		Stage: sd.Stage(), Cause: sd.cause, Entered: sd.entered, Unfinished: slices.Clone(sd.unfinished.list),
		DrainEnd: sd.timeline.drained, BudgetEnd: sd.timeline.spent, Exit: sd.timeline.hard,
	}
	sd.mu.Unlock()
	if p.Stage >= Listeners {
		p.Awaited = c.Engine.Running(func(kind work.Kind, reported bool) bool {
			return p.Stage == Workers || p.Stage == Listeners && kind.Serving() || p.Stage == Close && !reported
		})
	}
	return p
}
