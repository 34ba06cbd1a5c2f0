package store

import (
	"context"
	"errors"
	"fmt"
	"runtime"
	"runtime/metrics"
	"time"

	"go.uber.org/zap"
)

// Outage logs a series of failures: its start, a reminder every 30 s, and its end.
// It belongs to one goroutine.
type Outage struct{ logged time.Time }

// Note takes the result of each attempt at doing something, unless c has ended.
func (o *Outage) Note(c context.Context, log *zap.Logger, doing string, err error) {
	switch {
	case c.Err() != nil:
	case err == nil && !o.logged.IsZero():
		o.logged = time.Time{}
		log.Info("the store answers again", zap.String("doing", doing))
	case err != nil && time.Since(o.logged) > 30*time.Second:
		o.logged = time.Now()
		message := "the store is failing"
		if errors.Is(err, errNoProcessor) {
			message = errNoProcessor.Error()
		}
		log.Error(message, zap.String("doing", doing), zap.Error(err))
	}
}

var (
	errNoProcessor = errors.New("this process did not get the processor in time")
	errTooSlow     = errors.New("the store's answer came too late")
)

// within calls f under a time limit. If that passes, the error says whether this
// process or the store is at fault.
func within(c context.Context, limit time.Duration, f func(context.Context) error) error {
	end := time.Now().Add(limit)
	c, cancel := context.WithDeadline(c, end)
	defer cancel()
	err := f(c)
	if late := time.Since(end); err != nil && late >= 0 {
		if cause := starved(late); cause != nil {
			return cause
		}
		return fmt.Errorf("no answer within %v: %w", limit, err)
	}
	return err
}

// The scheduler lets a goroutine compute for 10 to 20 ms at a time, so one that
// wakes behind this many for each processor waits for up to a second.
const longQueue = 50

// starved says why a goroutine has woken late, if this process is the cause.
func starved(late time.Duration) error {
	waiting := []metrics.Sample{{Name: "/sched/goroutines/runnable:goroutines"}}
	metrics.Read(waiting)
	switch n, processors := int(waiting[0].Value.Uint64()), runtime.GOMAXPROCS(0); {
	case n > longQueue*processors:
		return fmt.Errorf("%w: %d goroutines are waiting to run, and GOMAXPROCS is %d; give it more CPU, or raise LASTCALL_LEASE", errNoProcessor, n, processors)
	case late > time.Second/2:
		return fmt.Errorf("%w: it was stopped or held up for %v or more", errNoProcessor, late.Round(time.Millisecond))
	}
	return nil
}
