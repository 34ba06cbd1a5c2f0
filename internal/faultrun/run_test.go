//go:build unix

package faultrun

import (
	_ "embed"
	"encoding/json"
	"flag"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/lastcall/lastcall/internal/pgtest"
	"github.com/lastcall/lastcall/internal/proc"
	"github.com/lastcall/lastcall/internal/store"
	"github.com/lastcall/lastcall/internal/store/storetest"
	"github.com/lastcall/lastcall/runtime/runtimetest"
	"github.com/lastcall/lastcall/shutdown"
)

var (
	long = flag.Bool("long", false, "go on for at least 10,000 slots, 10,000 actions and 10 rounds of faults")
	seed = flag.Uint64("seed", 1, "chooses the order and length of the faults, and the clocks")

	//go:embed audit.sql
	audit string
)

const (
	faultTasks = 40
	pastLease  = 7 * time.Second
)

// member is a place in the fleet, which one process after another fills.
type member struct {
	release string
	proxy   *pgtest.Proxy
	process
	until time.Time // when its present fault ends
	mend  func()    // ends that fault; nil if it has none
}

type faultRun struct {
	*fleet
	rand    *rand.Rand
	members []*member
}

// faults begin at once, and leave their end to the member's mend.
var faults = map[string]func(*faultRun){
	"SIGKILL": func(r *faultRun) {
		m := r.victim(time.Second)
		m.Kill()
		m.mend = func() { r.spawn(m) }
	},
	"SIGTERM": func(r *faultRun) {
		m := r.victim(time.Second)
		r.must(m.Signal(syscall.SIGTERM))
		m.mend = func() { r.awaitExit(m); r.spawn(m) }
	},
	"short SIGSTOP": func(r *faultRun) { r.freeze(r.victim(r.upTo(4 * time.Second))) },
	"long SIGSTOP":  func(r *faultRun) { r.freeze(r.victim(pastLease)) },
	"hang": func(r *faultRun) {
		m := r.victim(r.upTo(pastLease))
		m.proxy.Hang()
		m.mend = m.proxy.Heal
	},
	"lost answers": func(r *faultRun) {
		m := r.victim(r.upTo(3 * time.Second))
		m.proxy.HangAnswers()
		m.mend = func() { m.proxy.Cut(); m.proxy.Heal() }
	},
	// With nobody left to remove the expired leases, late writes meet only the fence.
	"outage": func(r *faultRun) {
		for _, m := range r.members {
			m.proxy.Hang()
			defer m.proxy.Heal()
		}
		time.Sleep(pastLease)
	},
	"database restart": func(r *faultRun) {
		r.server.Stop()
		time.Sleep(r.upTo(time.Second))
		r.server.Resume()
	},
	"promotion": (*faultRun).swap,
	"rollback":  (*faultRun).swap,
}

func TestFaultRun(t *testing.T) {
	program := runtimetest.Build(t, "./replica", skewedClock(t))
	r := &faultRun{fleet: newFleet(t, program), rand: rand.New(rand.NewPCG(*seed, 0))}
	pgtest.Exec(t, r.url, audit)
	r.beginActions()
	for _, release := range []string{"blue", "blue", "blue", "green", "green"} {
		m := &member{release: release, proxy: r.server.Proxy(t, r.url)}
		r.members = append(r.members, m)
		r.spawn(m)
	}
	r.promote("blue")
	r.awaitEveryTask(0)

	slots, rounds := 200, 1
	if *long {
		slots, rounds = 10_000, 10
	}
	claims := func(outcomes string) int {
		return r.count(`SELECT COUNT(*) FROM audit_claims WHERE outcome IN (` + outcomes + `)`)
	}
	names, done := slices.Sorted(maps.Keys(faults)), 0
	for ; done < rounds || claims(`'succeeded', 'failed'`) < slots || claims(`'lost'`) == 0 || claims(`'cancelled'`) == 0 || !r.enoughActions(slots); done++ {
		if done == 20*rounds {
			t.Fatal("the fleet makes no progress, or the faults hit no run")
		}
		for _, i := range r.rand.Perm(len(names)) {
			faults[names[i]](r)
			r.pass(200*time.Millisecond + r.upTo(600*time.Millisecond))
		}
		for slices.ContainsFunc(r.members, func(m *member) bool { return m.mend != nil }) {
			r.pass(0)
		}
	}

	calm := now()
	r.endActions()
	r.awaitEveryTask(calm)
	for _, m := range r.members {
		r.must(m.Signal(syscall.SIGTERM))
	}
	for _, m := range r.members {
		r.awaitExit(m)
	}
	r.checkActions()
	found := Check(r.history(calm))
	for _, v := range found[:min(len(found), 10)] {
		t.Errorf("%s: %s", v.Rule, v.Detail)
	}
	t.Logf("seed %d, %d faults: %d slots finished, %d runs handed back, %d lost with a lease, %d violations",
		*seed, done*len(names), claims(`'succeeded', 'failed'`), claims(`'cancelled'`), claims(`'lost'`), len(found))
}

func (r *faultRun) upTo(d time.Duration) time.Duration { return time.Duration(r.rand.Int64N(int64(d))) }

// spawn starts a member's next process, with a clock that is up to a day wrong.
func (r *faultRun) spawn(m *member) {
	skews := []int{-86400, -90, -3, 0, 3, 90, 86400}
	skew := fmt.Sprint("CLOCK_SKEW=", skews[r.rand.IntN(len(skews))])
	m.process = r.start(m.release, m.proxy.URL, "mixed", faultTasks, skew, "LASTCALL_DRAIN=0s")
	_, err := m.Await(r.Context(), func(l proc.Line) bool { return strings.Contains(l.Text, `"starting"`) })
	r.must(err)
}

// awaitExit wants a clean exit, unless a fault has cost a Finish run its lease.
func (r *faultRun) awaitExit(m *member) {
	exit := m.Wait()
	var report struct{ Unfinished []shutdown.Unfinished }
	for line := range strings.Lines(m.Text()) {
		if strings.Contains(line, `"shutdown incomplete"`) {
			r.must(json.Unmarshal([]byte(line), &report))
		}
	}
	other := func(u shutdown.Unfinished) bool { return !strings.HasSuffix(u.Reason, "loss of its lease") }
	if exit.Code != min(len(report.Unfinished), 1) || slices.ContainsFunc(report.Unfinished, other) {
		r.Fatalf("exit %d:\n%s", exit.Code, m.Text())
	}
}

func (r *faultRun) awaitEveryTask(since store.Time) {
	storetest.Eventually(r, "every task has run", func() bool {
		return r.count(`SELECT COUNT(DISTINCT task) FROM audit_claims WHERE granted_from > $1 AND outcome = 'succeeded'`, since) == faultTasks
	})
}

func (r *faultRun) swap() {
	r.promote(map[string]string{"blue": "green", "green": "blue"}[r.promotions[len(r.promotions)-1].Release])
}

func (r *faultRun) freeze(m *member) {
	r.must(m.Signal(syscall.SIGSTOP))
	m.mend = func() { r.must(m.Signal(syscall.SIGCONT)) }
}

// victim picks, of the members without a fault, the one that holds the most runs.
func (r *faultRun) victim(lasting time.Duration) (victim *member) {
	for ; victim == nil; r.pass(0) {
		most := -1
		for _, m := range r.members {
			held := r.count(`SELECT COUNT(*) FROM lastcall_tasks WHERE holder LIKE $1`, fmt.Sprintf("%%/%d/%%", m.pid))
			if m.mend == nil && held > most {
				victim, most = m, held
			}
		}
	}
	victim.until = time.Now().Add(lasting)
	return victim
}

// pass lets time go by, and ends the faults that are over.
func (r *faultRun) pass(d time.Duration) {
	time.Sleep(max(d, 10*time.Millisecond))
	for _, m := range r.members {
		if m.mend != nil && time.Now().After(m.until) {
			m.mend()
			m.mend = nil
		}
	}
}

func (r *faultRun) history(calm store.Time) History {
	h := History{Leases: map[string]Lease{}, Promotions: r.promotions, Journal: r.entries(), Calm: calm}
	r.run(
		store.SQL(`SELECT task, token, slot, holder, release, granted_from, granted_to, ended_from, ended_to, outcome
			FROM audit_claims ORDER BY id`).Each(func(row store.Row) error {
			var c Claim
			err := row.Scan(&c.Task, &c.Token, &c.Slot, &c.Holder, &c.Release, &c.Granted.From, &c.Granted.To, &c.Ended.From, &c.Ended.To, &c.Outcome)
			h.Claims = append(h.Claims, c)
			return err
		}),
		store.SQL(`SELECT id, expires, released, revived FROM audit_leases`).Each(func(row store.Row) error {
			var id string
			var l Lease
			err := row.Scan(&id, &l.Expires, &l.Released, &l.Revived)
			h.Leases[id] = l
			return err
		}))
	return h
}
