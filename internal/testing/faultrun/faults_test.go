//go:build unix

package faultrun

import (
	"context"
	"fmt"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/lastcall/lastcall/internal/testing/pgtest"
)

// Texts that mark a request. They are in its values, since its SQL may have been prepared.
const (
	taskEnd    = `"again"`
	actionEnd  = `"counted"`
	checkpoint = `"step"`
	submission = `"keyed"`
)

// fleetWide are the faults that hit every member at once.
var fleetWide = []string{"connection limit", "database restart", "outage"}

// faults return once they have begun. Those of one member leave their end to mendAfter.
var faults = map[string]func(*faultRun){
	"SIGKILL": func(r *faultRun) {
		m := r.victim()
		r.kill(m)
		r.mendAfter(m, time.Second)
	},
	"SIGTERM": func(r *faultRun) {
		m := r.victim()
		r.terminate(m)
		r.mendAfter(m, time.Second, func() { r.awaitExit(m, finishLostLease, endsUnrecorded) })
	},
	"short SIGSTOP":            func(r *faultRun) { r.freeze(r.victim(), r.upTo(r.lease*2/3)) },
	"long SIGSTOP":             func(r *faultRun) { r.freeze(r.victim(), r.pastLease()) },
	"SIGSTOP in a round":       (*faultRun).freezeInRound,
	"SIGSTOP in a large claim": (*faultRun).freezeInLargeClaim,
	"hang": func(r *faultRun) {
		m := r.victim()
		r.mendAfter(m, r.upTo(r.pastLease()), m.proxy.Heal, m.hit(r.fault, false))
		m.proxy.Hang()
	},
	"lost answers": func(r *faultRun) {
		m := r.victim()
		r.mendAfter(m, r.upTo(r.lease/2), m.proxy.Cut, m.proxy.Heal, m.hit(r.fault, false))
		m.proxy.HangAnswers()
	},
	"silence in a request":                    func(r *faultRun) { r.silenceAnywhere(pgtest.Requests) },
	"silence in an answer":                    func(r *faultRun) { r.silenceAnywhere(pgtest.Answers) },
	"silence at the end of a round":           func(r *faultRun) { r.silenceAtEnd(taskEnd) },
	"silence at the end of an action's write": func(r *faultRun) { r.silenceAtEnd(r.oneOf(actionEnd, checkpoint)) },
	"failover":         (*faultRun).failOver,
	"connection limit": (*faultRun).fillConnectionLimit,
	// With nobody left to remove the expired leases, late writes meet only the fence.
	"outage": func(r *faultRun) {
		defer r.hitAll(false)()
		for _, m := range r.members {
			m.proxy.Hang()
			defer m.proxy.Heal()
		}
		time.Sleep(r.pastLease())
	},
	"database restart": func(r *faultRun) {
		defer r.hitAll(false)()
		r.server.Stop()
		time.Sleep(r.upTo(time.Second))
		r.server.Resume()
		r.awaitStore()
	},
	"VACUUM ANALYZE": func(r *faultRun) {
		pgtest.Exec(r, r.url, `VACUUM ANALYZE lastcall_services, lastcall_replicas, lastcall_tasks, lastcall_runs,
			lastcall_actions, lastcall_action_tallies, lastcall_action_kinds`)
	},
	"promotion": (*faultRun).swap,
	"rollback":  (*faultRun).swap,
}

func (r *faultRun) pastLease() time.Duration { return r.lease + time.Second }

// pastBound is so long that work which waits for the end of a fault waits too long.
func (r *faultRun) pastBound() time.Duration { return r.lease + Slack + time.Second }

func (r *faultRun) oneOf(texts ...string) string { return texts[r.rand.IntN(len(texts))] }

func (r *faultRun) swap() { r.promote(map[string]string{"blue": "green", "green": "blue"}[r.active()]) }

// hitAll is hit for every member.
func (r *faultRun) hitAll(keepsLease bool) (over func()) {
	var ends []func()
	for _, m := range r.members {
		if !m.exited() {
			ends = append(ends, m.hit(r.fault, keepsLease))
		}
	}
	return func() {
		for _, end := range ends {
			end()
		}
	}
}

// awaitStore returns once a replica could connect and be answered.
func (r *faultRun) awaitStore() {
	r.await("the store can be reached", func() bool {
		c, cancel := context.WithTimeout(r.Context(), 5*time.Second)
		defer cancel()
		conn, err := pgx.Connect(c, r.appURL)
		if err != nil {
			return false
		}
		defer conn.Close(c)
		return conn.Ping(c) == nil
	})
}

// reached waits for the traffic at which a fault begins. Other members may be
// getting all of it; then it calls the fault off, for inflict to make it again.
func (r *faultRun) reached(place <-chan struct{}, members ...*member) bool {
	select {
	case <-place:
		return true
	case <-time.After(3 * time.Second):
	}
	for _, m := range members {
		m.proxy.EndSilence()
	}
	select {
	case <-place: // at the last moment
	default:
		r.missed = true
	}
	return !r.missed
}

func (r *faultRun) freeze(m *member, d time.Duration) {
	r.mendAfter(m, d, func() { r.must(m.Signal(syscall.SIGCONT)) }, m.hit(r.fault, false))
	r.must(m.Signal(syscall.SIGSTOP))
}

// stopNow is for a proxy's goroutine. freeze follows it, and reports any error.
func (m *member) stopNow() { _ = syscall.Kill(m.pid, syscall.SIGSTOP) }

// freezeInRound stops a replica between a write and its answer.
func (r *faultRun) freezeInRound() {
	m := r.victim()
	if r.reached(m.proxy.Before(pgtest.Requests, r.oneOf(taskEnd, actionEnd, checkpoint), m.stopNow), m) {
		r.freeze(m, r.pastBound())
	}
}

// freezeInLargeClaim stops whichever replica claims ten inputs of 1 MB, as they
// begin to arrive. They are more than the sockets on the way can hold.
func (r *faultRun) freezeInLargeClaim() {
	members, stopped := r.unharmed(), make(chan struct{})
	var first atomic.Pointer[member]
	for _, m := range members {
		m.proxy.Before(pgtest.Answers, padding, func() {
			if first.CompareAndSwap(nil, m) {
				m.stopNow()
				close(stopped)
			}
		})
	}
	r.submit(10, "succeed", 1_000_000/len(padding))
	if r.reached(stopped, members...) {
		r.freeze(first.Load(), r.pastBound())
	}
}

func (r *faultRun) silenceAnywhere(d pgtest.Direction) {
	m := r.victim()
	r.silence(m, r.fault, m.proxy.Silence(d, r.rand.IntN(4000)))
}

// silenceAtEnd gives the server all but the last bytes of a write, so that it may begin on it.
func (r *faultRun) silenceAtEnd(text string) {
	m, n := r.victim(), 1+r.rand.IntN(5)
	r.silence(m, fmt.Sprintf("silence %d bytes before the end of a request with %s", n, text), m.proxy.Withhold(text, n))
}

// silence leaves one connection silent once that has begun, and sometimes kills its replica.
func (r *faultRun) silence(m *member, name string, begun <-chan struct{}) {
	if !r.reached(begun, m) {
		return
	}
	r.mendAfter(m, r.pastBound(), m.proxy.EndSilence, m.hit(name, false))
	if r.rand.IntN(3) == 0 {
		time.Sleep(r.upTo(500 * time.Millisecond))
		r.kill(m)
	}
}

// failOver silences the host that a replica uses, for new connections too. A lease
// shorter than the default leaves no sure time to find the other.
func (r *faultRun) failOver() {
	m, keepsLease := r.victim(), r.lease >= defaultLease
	if keepsLease {
		r.pass(Slack) // so that no earlier fault can be why the lease is lost
	}
	host := m.hosts[0]
	if m.hosts[1].Connections() > host.Connections() {
		host = m.hosts[1]
	}
	r.mendAfter(m, r.pastBound(), host.Cut, host.Heal, m.hit(r.fault, keepsLease))
	host.Hang()
}

// fillConnectionLimit lets the role keep its connections and open no more, and has
// a submission time out meanwhile. Every lease must hold, so no other fault is near.
func (r *faultRun) fillConnectionLimit() {
	r.awaitMended()
	r.awaitLeases()
	r.pass(Slack)
	m := r.victim()
	defer r.hitAll(true)()
	pgtest.Exec(r, r.url, `ALTER ROLE app CONNECTION LIMIT 0`)
	if r.reached(m.proxy.Withhold(submission, 0), m) {
		time.Sleep(SubmitTimeout + r.pastLease())
	}
	m.proxy.EndSilence()
	pgtest.Exec(r, r.url, `ALTER ROLE app CONNECTION LIMIT -1`)
	r.awaitStore()
}
