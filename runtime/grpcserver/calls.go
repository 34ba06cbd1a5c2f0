package grpcserver

import (
	"sync"

	"github.com/lastcall/lastcall/ctx"
)

// calls is the calls that are running. Its zero value is empty, and takes calls.
type calls struct {
	mu       sync.Mutex
	running  map[*call]struct{}
	refusing bool
}

// add is false after refuse or cancel.
func (cs *calls) add(cl *call) bool {
	cs.mu.Lock()
	defer cs.mu.Unlock()
	if cs.refusing {
		return false
	}
	if cs.running == nil {
		cs.running = map[*call]struct{}{}
	}
	cs.running[cl] = struct{}{}
	return true
}

func (cs *calls) remove(cl *call) {
	cs.mu.Lock()
	defer cs.mu.Unlock()
	delete(cs.running, cl)
}

// refuse takes no more calls, and counts those that are left.
func (cs *calls) refuse() (running int) {
	cs.mu.Lock()
	defer cs.mu.Unlock()
	cs.refusing = true
	return len(cs.running)
}

// cancel takes no more calls, and cancels those that are left.
func (cs *calls) cancel() {
	cs.mu.Lock()
	defer cs.mu.Unlock()
	cs.refusing = true
	for cl := range cs.running {
		cl.cancel(ctx.ErrShutdown)
	}
}
