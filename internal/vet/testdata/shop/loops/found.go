package loops

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"
)

const refresh = 90 * time.Second

func work() error { return nil }

type Cache[K any] struct {
	ticker  *time.Ticker
	every   time.Duration
	stopped atomic.Bool
	wake    chan struct{}
	keys    chan K
}

func NewCache() *Cache[string] {
	ca := &Cache[string]{ticker: time.NewTicker(refresh)}
	go ca.loop()
	go func() { ca.sweep() }()
	go ca.batch()
	return ca
}

func (ca *Cache[K]) loop() {
	for { // want loop: ticker loop .*Every\(90\*time.Second\)
		select {
		case <-ca.ticker.C:
		case <-ca.wake:
		}
		work()
	}
}

func (ca *Cache[K]) sweep() {
	for !ca.stopped.Load() { // want loop: sleep loop .*Delay\(ca.every\)
		work()
		time.Sleep(ca.every)
	}
}

func (ca *Cache[K]) batch() {
	flush := time.Tick(time.Second)
	for { // want loop: takes messages.*worker.Run
		select {
		case _, ok := <-ca.keys:
			if !ok {
				return
			}
			work()
		case <-flush:
			work()
		}
	}
}

// Follow is started by another package.
func (ca *Cache[K]) Follow(c context.Context) {
	timer := time.NewTimer(0)
	for c.Err() == nil { // want loop: Delay\(5\*time.Minute\)
		<-timer.C
		work()
		timer.Reset(5 * time.Minute)
	}
}

func sleep(context.Context, time.Duration) bool { return true }

func Start(c context.Context, wg *sync.WaitGroup, g *errgroup.Group) {
	wg.Go(func() {
		for range time.Tick(time.Hour) { // want loop: Every\(time.Hour\)
			work()
		}
	})
	g.Go(func() error {
		for { // want loop: Delay\(1500\*time.Millisecond\)
			select {
			case <-c.Done():
				return nil
			case <-time.After(1500 * time.Millisecond):
				if err := work(); errors.Is(err, errors.ErrUnsupported) {
					return err
				}
			}
		}
	})
	go func() {
		minutes, hours := time.Tick(time.Minute), time.Tick(time.Hour)
		for { // want loop: Every\(time.Minute\), run\) and a task for each other timer
			select {
			case <-minutes:
			case <-hours:
			}
		}
	}()
	local := func() {
		for t := time.NewTicker(24 * time.Hour); ; <-t.C { // want loop: Every\(24\*time.Hour\)
			work()
		}
	}
	go local()
	go func() {
		for sleep(c, time.Minute) { // want loop: Delay\(time.Minute\)
			work()
		}
	}()
	go func() {
	again:
		for { // want loop: Delay\(time.Second\)
			select {
			case <-c.Done():
				break again
			default:
				work()
				time.Sleep(time.Second)
			}
		}
	}()
}
