package main

import (
	"context"
	"errors"
	"sync"

	"go.uber.org/zap"

	"github.com/lastcall/lastcall/shutdown"
)

// Pool stands in for a database. Like one, it fails once it is closed.
type Pool struct {
	log *zap.Logger

	mu     sync.Mutex
	err    error
	latest []string
	unsent int
}

// NewPool opens the pool, and has it closed when nothing can be using it.
func NewPool(sd *shutdown.Coordinator, log *zap.Logger) *Pool {
	p := &Pool{log: log}
	sd.CloseLast("pool", p.Close)
	return p
}

// Insert adds an item. The pool keeps the last hundred.
func (p *Pool) Insert(name string) error {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.err == nil {
		p.latest = append(p.latest[max(0, len(p.latest)-99):], name)
		p.unsent++
	}
	return p.err
}

// Latest returns the items, oldest first.
func (p *Pool) Latest() []string {
	p.mu.Lock()
	defer p.mu.Unlock()
	return append([]string{}, p.latest...)
}

// TakeUnsent returns how many items were added since the last call.
func (p *Pool) TakeUnsent() (n int, err error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	n, p.unsent = p.unsent, 0
	return n, p.err
}

// Ping is the pool's part of /ready.
func (p *Pool) Ping(context.Context) error {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.err
}

// Close makes every later use fail.
func (p *Pool) Close(context.Context) error {
	p.mu.Lock()
	p.err = errors.New("the pool is closed")
	p.mu.Unlock()
	p.log.Info("pool closed")
	return nil
}
