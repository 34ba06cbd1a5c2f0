package work

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/lastcall/lastcall/ctx"
)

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
