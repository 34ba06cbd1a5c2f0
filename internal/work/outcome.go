package work

import (
	"context"
	"errors"
	"fmt"
	"os/exec"
	"regexp"
	"slices"
	"time"

	"github.com/lastcall/lastcall/ctx"
)

// signalLag is how long after its child a process may see a signal that was sent to both.
const signalLag = time.Second

var errKilled = errors.New("its child process was killed by the signal")

// Killed reports whether the run was cut short because the signal that stops the
// service also killed its child process. Its Outcome is then Cancelled, and if its
// kind Finishes, the shutdown is incomplete.
func (r Result) Killed() bool { return errors.Is(r.Err, errKilled) }

// conclude returns the outcome of an attempt with the context c, and the error to
// give for it. If a signal killed a child, it first waits to see whether a shutdown begins.
func (r *Run) conclude(c context.Context, timeout time.Duration, err error) (ctx.Outcome, error) {
	outcome, err := outcomeOf(c, timeout, err)
	if outcome == ctx.Failed && rules[r.kind].counted == runs && childSignalled(err) && !Sleep(r.engine.Notice, signalLag, nil) {
		return ctx.Cancelled, fmt.Errorf("%w: %w", errKilled, err)
	}
	return outcome, err
}

func outcomeOf(c context.Context, timeout time.Duration, err error) (ctx.Outcome, error) {
	if err == nil {
		return ctx.Succeeded, nil
	}
	// By the clock too, since a call that was given the deadline can fail before the context does.
	switch left, bounded := ctx.Remaining(c); {
	case errors.Is(c.Err(), context.Canceled):
		return ctx.Cancelled, err
	case c.Err() == nil && (!bounded || left > 0):
		return ctx.Failed, err
	case timeout > 0:
		err = fmt.Errorf("timed out after %v: %w", timeout, err)
	}
	return ctx.TimedOut, err
}

// signalled is what os/exec says of a process that SIGTERM, SIGINT or SIGHUP ended,
// of a shell that passes that on as 128 plus the signal, and of Ctrl-C on Windows.
var signalled = regexp.MustCompile(`signal: (terminated|interrupt|hangup)\b|exit status (143|130|129|0xc000013a)\b`)

// childSignalled goes by the exit errors in err. Only if there is none, as after
// wrapping with %v, does it go by the whole text, which may quote a child's output.
func childSignalled(err error) bool {
	var texts []string
	eachCause(err, deepest, func(cause error) {
		if _, exited := cause.(*exec.ExitError); exited { //nolint:errorlint // eachCause has unwrapped it
			texts = append(texts, Text(cause))
		}
	})
	if texts == nil {
		return signalled.MatchString(Text(err))
	}
	return slices.ContainsFunc(texts, signalled.MatchString)
}
