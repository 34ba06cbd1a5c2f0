// Package release says who may run now. A process is active or standby: tasks
// and actions run only while it is active, and requests are served in both roles.
//
// The role is fixed by LASTCALL_ROLE, or comes from a [Source]: a watched file,
// a store, or one of your own. Inject [*State] to read or follow it.
package release

import (
	"cmp"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
)

// Role says whether a process runs tasks and actions.
type Role string

// The two roles.
const (
	Active  Role = "active"
	Standby Role = "standby"
)

func (r Role) known() bool { return r == Active || r == Standby }

// State is this process's identity and current role. It is safe for concurrent use.
type State struct {
	settings Settings
	active   atomic.Bool

	turn      sync.Mutex // held while followers are called, which keeps changes in order
	followers []*follower
}

type follower struct {
	call    func(Role)
	stopped atomic.Bool
}

// Role returns the current role.
func (s *State) Role() Role {
	if s.active.Load() {
		return Active
	}
	return Standby
}

// Name returns the name of this release.
func (s *State) Name() string { return s.settings.Release }

// Service returns the name of the service: the binary's, unless one was set.
func (s *State) Service() string {
	return cmp.Or(s.settings.Service, strings.TrimSuffix(filepath.Base(os.Args[0]), ".exe"))
}

// Follow calls f with the current role before it returns, and then with every
// change, in order, until stop is called. Changes wait for f, so it must return
// promptly; it may call stop, but not Follow.
func (s *State) Follow(f func(Role)) (stop func()) {
	s.turn.Lock()
	defer s.turn.Unlock()
	me := &follower{call: f}
	s.followers = append(slices.DeleteFunc(s.followers, func(o *follower) bool { return o.stopped.Load() }), me)
	f(s.Role())
	return func() { me.stopped.Store(true) }
}

// set changes the role, which must be the other one, and calls the followers.
func (s *State) set(r Role) {
	s.turn.Lock()
	defer s.turn.Unlock()
	s.active.Store(r == Active)
	for _, f := range s.followers {
		if !f.stopped.Load() {
			f.call(r)
		}
	}
}
