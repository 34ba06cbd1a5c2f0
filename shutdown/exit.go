package shutdown

import (
	"context"
	"slices"
	"time"

	"go.uber.org/zap"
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
	if len(sd.atExit) == 0 {
		return
	}
	end := earlier(time.Now().Add(exitTimeout), sd.plan().sealed())
	c, cancel := context.WithDeadline(context.Background(), end)
	defer cancel()
	done := make(chan struct{})
	go func() {
		defer close(done)
		for _, fn := range slices.Backward(sd.atExit) {
			if err := Recover(func() error { fn(c); return nil }); err != nil {
				sd.Log().With(zap.String("component", "AtExit")).Error("could not stop", ErrorFields(err)...)
			}
		}
	}()
	sd.await(done, func(t timeline) time.Time { return earlier(end.Add(exitTimeout), t.sealed().Add(t.margin()/4)) })
}
