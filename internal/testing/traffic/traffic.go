// Package traffic puts bounded keep-alive load on an HTTP server, and counts what
// became of each request.
package traffic

import (
	"cmp"
	"context"
	"maps"
	"sync"
	"sync/atomic"
	"time"

	"github.com/lastcall/lastcall/internal/load"
	"github.com/lastcall/lastcall/internal/work"
)

// Options describe a load. It ends at the first of its bounds, or when stopped.
type Options struct {
	load.Request
	Clients      int               // each has one connection; default 16
	Pause        time.Duration     // each waits a random time up to this between requests
	Requests     int               // bound on attempts by all clients; default 1,000,000
	For          time.Duration     // bound on time; default 1 minute
	UntilRefused bool              // a client ends at its first failed dial, rather than dial again
	Observe      func(load.Sample) // called for each attempt, one call at a time
}

// Result counts attempts by their Outcome.
type Result struct {
	Answered, Lost, Refused, Unreachable int

	Statuses    map[int]int // of those answered
	Connections int         // opened
	FirstLoss   error       // nil if none was lost
}

// Load is a running load.
type Load struct {
	opts    Options
	stop    context.CancelFunc
	clients sync.WaitGroup
	begun   atomic.Int64

	mu      sync.Mutex
	changed sync.Cond
	running int
	result  Result
}

// redial is the wait after a failed dial.
const redial = 10 * time.Millisecond

// Start begins a load, which also stops when c ends. Call Stop or Wait.
func Start(c context.Context, o Options) (*Load, error) {
	o.Requests = cmp.Or(o.Requests, 1_000_000)
	clients := make([]*load.Client, cmp.Or(o.Clients, 16))
	for i := range clients {
		var err error
		if clients[i], err = load.NewClient(o.Request); err != nil {
			return nil, err
		}
	}
	l := &Load{opts: o, running: len(clients), result: Result{Statuses: map[int]int{}}}
	l.changed.L = &l.mu
	c, l.stop = context.WithTimeout(c, cmp.Or(o.For, time.Minute))
	for _, client := range clients {
		l.clients.Go(func() {
			l.drive(c, client)
			client.Close()
			l.mu.Lock()
			defer l.mu.Unlock()
			l.running--
			l.changed.Broadcast()
		})
	}
	return l, nil
}

func (l *Load) drive(c context.Context, client *load.Client) {
	more := func() bool { return l.begun.Add(1) <= int64(l.opts.Requests) }
	for client.Repeat(c, l.opts.Pause, more, l.record) && !l.opts.UntilRefused {
		work.Sleep(c, redial, nil)
	}
}

func (l *Load) record(s load.Sample) {
	l.mu.Lock()
	defer l.mu.Unlock()
	r := &l.result
	switch s.Outcome {
	case load.Answered:
		r.Answered++
		r.Statuses[s.Status]++
		l.changed.Broadcast()
	case load.Lost:
		r.Lost++
		if r.FirstLoss == nil {
			r.FirstLoss = s.Err
		}
	case load.Refused:
		r.Refused++
	case load.Unreachable:
		r.Unreachable++
	}
	if s.Dialled && (s.Outcome == load.Answered || s.Outcome == load.Lost) {
		r.Connections++
	}
	if l.opts.Observe != nil {
		l.opts.Observe(s)
	}
}

// Await blocks until n requests in all have been answered. It returns false if
// the load ended first.
func (l *Load) Await(n int) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	for l.result.Answered < n && l.running > 0 {
		l.changed.Wait()
	}
	return l.result.Answered >= n
}

// Result returns the counts so far.
func (l *Load) Result() Result {
	l.mu.Lock()
	defer l.mu.Unlock()
	r := l.result
	r.Statuses = maps.Clone(r.Statuses)
	return r
}

// Wait blocks until the load ends by itself.
func (l *Load) Wait() Result {
	l.clients.Wait()
	l.stop()
	return l.Result()
}

// Stop begins no more requests, and waits for those in flight.
func (l *Load) Stop() Result {
	l.stop()
	return l.Wait()
}
