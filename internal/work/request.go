package work

import "context"

// Rename gives a request the name of the route that a router has since matched.
func (r *Run) Rename(name string) {
	r.engine.mu.Lock()
	defer r.engine.mu.Unlock()
	r.name = name
}

// SetStream makes a request a Stream, which the shutdown ends by calling cancel,
// at once if it is that far on. nil makes it a Request again.
func (r *Run) SetStream(cancel context.CancelCauseFunc) {
	r.engine.mu.Lock()
	defer r.engine.mu.Unlock()
	if r.kind, r.cancel = Stream, cancel; cancel == nil {
		r.kind = Request
	}
	if r.engine.passed.has(rules[r.kind].cancelled) {
		r.interrupt()
	}
}
