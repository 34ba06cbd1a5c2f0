// Package routes is a service's table of routes, HTTP and gRPC alike, with their counts.
package routes

import (
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"go.uber.org/zap"
)

// Most bounds the table, since a router names its routes while it serves.
const Most = 10_000

// Route is a name and its counts.
type Route struct {
	Name     string
	InFlight atomic.Int64
	Expired  atomic.Int64 // requests that reached the deadline
	deadline atomic.Int64
	warned   atomic.Bool
}

// Deadline returns what SetDeadline last gave.
func (r *Route) Deadline() time.Duration { return time.Duration(r.deadline.Load()) }

// SetDeadline notes the route's deadline, and reports whether that changed it.
func (r *Route) SetDeadline(d time.Duration) (changed bool) {
	return r.Deadline() != d && r.deadline.Swap(int64(d)) != int64(d)
}

// WarnIfLonger warns, once, of a deadline that is longer than the budget.
func (r *Route) WarnIfLonger(budget time.Duration, log *zap.Logger) {
	if d := r.Deadline(); d > budget && !r.warned.Swap(true) {
		log.Warn("a route's deadline is longer than the budget, so a shutdown may cut it short",
			zap.String("route", r.Name), zap.Stringer("deadline", d), zap.Stringer("budget", budget))
	}
}

// Table is safe for concurrent use, and its zero value is empty.
type Table struct {
	byName sync.Map // of *Route

	mu   sync.Mutex
	list []*Route
}

// Add returns the route of that name, which it adds if it is new.
func (t *Table) Add(name string) *Route {
	t.mu.Lock()
	defer t.mu.Unlock()
	r, known := t.byName.LoadOrStore(name, &Route{Name: name})
	if !known {
		t.list = append(t.list, r.(*Route))
	}
	return r.(*Route)
}

// Find is Add for a name that came with a request. It returns nil for a new one
// once the table has Most.
func (t *Table) Find(name string) *Route {
	if r, known := t.byName.Load(name); known {
		return r.(*Route)
	}
	t.mu.Lock()
	full := len(t.list) >= Most
	t.mu.Unlock()
	if full {
		return nil
	}
	return t.Add(name)
}

// List returns the routes in the order they were added.
func (t *Table) List() []*Route {
	t.mu.Lock()
	defer t.mu.Unlock()
	return slices.Clone(t.list)
}
