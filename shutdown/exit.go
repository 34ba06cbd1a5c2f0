package shutdown

import (
	"context"
	"slices"
	"time"

	"go.uber.org/zap"

	"github.com/lastcall/lastcall/internal/work"
)

const exitTimeout = time.Second

// AtExit has fn called after the last closer, even a stuck one, and before the
// report, in reverse order of registration; or at once, if that has happened.
// It is for what watches the service, and has no bearing on the exit code. All
// share a context that ends within a second, and may have ended already.
func (sd *Coordinator) AtExit(fn func(context.Context)) {
	sd.mu.Lock()
	late := sd.exiting
	if !late {
		sd.atExit = append(sd.atExit, fn)
	}
	sd.mu.Unlock()
	if late {
		c, cancel := context.WithCancel(context.Background())
		cancel()
		fn(c)
	}
}

func (sd *Coordinator) exit() {
	sd.mu.Lock()
	sd.exiting = true
	sd.mu.Unlock()
	end := earlier(time.Now().Add(exitTimeout), sd.times().reportBy())
	c, cancel := context.WithDeadline(context.Background(), end)
	defer cancel()
	for _, fn := range slices.Backward(sd.atExit) {
		done := sd.goLogged("AtExit", func() { fn(c) })
		sd.await(done, func(t timeline) time.Time { return earlier(end.Add(exitTimeout), t.reportBy().Add(t.margin()/4)) })
	}
}

// goLogged calls fn on a new goroutine, for work whose failure is only logged.
func (sd *Coordinator) goLogged(component string, fn func()) <-chan struct{} {
	done := make(chan struct{})
	go work.Protect(func() error { fn(); return nil }, func(err error) {
		defer close(done)
		if err != nil {
			sd.Log().With(zap.String("component", component)).Error("could not stop", ErrorFields(err)...)
		}
	})
	return done
}
