package runtime

import (
	"context"
	"errors"
	"fmt"
	goruntime "runtime"
	"strings"
	"sync"
	"time"

	"go.uber.org/fx"

	"github.com/lastcall/lastcall/internal/valid"
	"github.com/lastcall/lastcall/internal/wiring"
	"github.com/lastcall/lastcall/internal/work"
	"github.com/lastcall/lastcall/shutdown"
)

// lifecycle stands in for fx's. A hook's OnStop goes to the coordinator once the
// hook, and every one before it, has started.
type lifecycle struct {
	sd     *shutdown.Coordinator
	events *events

	mu       sync.Mutex
	appended int
	pending  []hook // the first has an OnStart
}

type hook struct {
	fx.Hook
	name string
}

func (l *lifecycle) Append(h fx.Hook) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.appended++
	l.pending = append(l.pending, hook{h, l.owner()})
	l.handOver()
}

// owner names the function that called Append or, for an annotated hook, the
// constructor that it annotates.
func (l *lifecycle) owner() string {
	var pc [1]uintptr
	goruntime.Callers(3, pc[:])
	if caller, _ := goruntime.CallersFrames(pc[:]).Next(); !strings.HasPrefix(caller.Function, "go.uber.org/fx") {
		return readable(caller.Function)
	}
	if current := l.events.current.Load(); current != nil {
		return readable(*current)
	}
	return fmt.Sprintf("#%d", l.appended)
}

func (l *lifecycle) handOver() {
	for len(l.pending) > 0 && l.pending[0].OnStart == nil {
		if h := l.pending[0]; h.OnStop != nil {
			wiring.Of(l.sd).OnStop(h.name, h.OnStop)
		}
		l.pending = l.pending[1:]
	}
}

// start runs the OnStart hooks in order, and stops at the first that fails.
func (l *lifecycle) start(c context.Context, timeout time.Duration) error {
	c, cancel := context.WithTimeout(work.Work{Kind: work.Hook}.Context(c, l.sd.Log()), timeout)
	defer cancel()
	for {
		l.mu.Lock()
		if len(l.pending) == 0 {
			l.mu.Unlock()
			return c.Err()
		}
		h := l.pending[0]
		l.mu.Unlock()

		if err := l.run(c, h, timeout); err != nil {
			return fmt.Errorf("OnStart hook of %s: %w", h.name, err)
		}

		l.mu.Lock()
		l.pending[0].OnStart = nil
		l.handOver()
		l.mu.Unlock()
	}
}

func (l *lifecycle) run(c context.Context, h hook, timeout time.Duration) error {
	if err := c.Err(); err != nil {
		return err
	}
	tooSlow := fmt.Errorf("not done within the start timeout of %v (fx.StartTimeout)", timeout)

	// A hook that ignores its deadline is not waited for.
	end, _ := c.Deadline()
	watchdog := time.AfterFunc(time.Until(end)+100*time.Millisecond, func() {
		if errors.Is(c.Err(), context.DeadlineExceeded) {
			l.sd.Fail("start", fmt.Errorf("OnStart hook of %s: %w", h.name, tooSlow))
			wiring.Of(l.sd).Hurry("start failed", valid.Longest) // with all of the close grace
		}
	})
	defer watchdog.Stop()

	err := work.Recover(func() error { return h.OnStart(c) })
	if err != nil && errors.Is(c.Err(), context.DeadlineExceeded) {
		return fmt.Errorf("%w: %w", tooSlow, err)
	}
	return err
}
