package store

import (
	"context"
	"errors"
	"runtime"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"
)

func TestATimeoutIsBlamedOnWhoeverWasLate(t *testing.T) {
	timeout := func(late time.Duration) error {
		return within(context.Background(), time.Millisecond, func(c context.Context) error {
			<-c.Done()
			time.Sleep(late)
			return c.Err()
		})
	}
	synctest.Test(t, func(t *testing.T) {
		if err := timeout(0); errors.Is(err, errNoProcessor) || !errors.Is(err, context.DeadlineExceeded) {
			t.Errorf("a silent store: %v", err)
		}
		if err := timeout(time.Minute); !errors.Is(err, errNoProcessor) || !strings.Contains(err.Error(), "1m0s") {
			t.Errorf("a process that was stopped: %v", err)
		}
	})

	var busy sync.WaitGroup
	var done atomic.Bool
	for range 4 * longQueue * runtime.GOMAXPROCS(0) {
		busy.Go(func() {
			for !done.Load() {
				runtime.Gosched()
			}
		})
	}
	err := timeout(0)
	done.Store(true)
	if busy.Wait(); !errors.Is(err, errNoProcessor) || !strings.Contains(err.Error(), "GOMAXPROCS") {
		t.Errorf("a process that is short of CPU: %v", err)
	}
}
