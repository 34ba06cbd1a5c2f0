//go:build unix

package faultrun

import (
	"context"
	"encoding/json"
	"fmt"
	"math"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/lastcall/lastcall/internal/proc"
	"github.com/lastcall/lastcall/internal/store"
	"github.com/lastcall/lastcall/internal/testing/pgtest"
	"github.com/lastcall/lastcall/shutdown"
)

// forever ends a fault that has not been mended.
const forever = store.Time(math.MaxInt64)

// member is a place in the fleet, which one process after another fills.
type member struct {
	program, release string
	url              string
	hosts            [2]*pgtest.Proxy // the hosts of url
	proxy            *pgtest.Proxy    // carries the traffic of both

	process
	record *Process

	until time.Time // when its present fault ends
	mend  func()    // ends that fault; nil if it has none
}

func (r *faultRun) addMember(program, release string) {
	m := &member{program: program, release: release, proxy: r.server.Proxy(r, r.appURL)}
	var addrs []string
	for i := range m.hosts {
		m.hosts[i] = r.server.Proxy(r, m.proxy.URL)
		u, err := url.Parse(m.hosts[i].URL)
		r.must(err)
		addrs = append(addrs, u.Host)
	}
	m.url = strings.Replace(m.hosts[0].URL, addrs[0], strings.Join(addrs, ","), 1)
	r.members = append(r.members, m)
	r.spawn(m)
}

// spawn starts a member's next process, with a clock that is up to a day wrong.
func (r *faultRun) spawn(m *member) {
	skews := []int{-86400, -90, -3, 0, 3, 90, 86400}
	env := []string{fmt.Sprint("CLOCK_SKEW=", skews[r.rand.IntN(len(skews))]), "LASTCALL_DRAIN=0s"}
	if r.lease != defaultLease {
		env = append(env, fmt.Sprint("LASTCALL_LEASE=", r.lease))
	}
	m.process = r.start(m.program, m.release, m.url, "mixed", r.tasks, env...)
	started := m.process
	r.Cleanup(func() { // go test -artifacts keeps these
		name := filepath.Join(r.ArtifactDir(), fmt.Sprint(started.pid, ".log"))
		r.must(os.WriteFile(name, []byte(started.Text()), 0o600))
	})
	c, cancel := context.WithTimeout(r.Context(), time.Minute)
	defer cancel()
	if _, err := m.Await(c, func(l proc.Line) bool { return strings.Contains(l.Text, `"starting"`) }); err != nil {
		r.Fatalf("starting a replica: %v\n%s", err, m.Text())
	}
	m.record = &Process{PID: m.pid, Release: m.release, Up: Span{now(), forever}}
	r.processes = append(r.processes, m.record)
}

// hit records that a fault begins for a member's process, and returns what records its end.
func (m *member) hit(name string, keepsLease bool) (over func()) {
	p, i := m.record, len(m.record.Faults)
	p.Faults = append(p.Faults, Fault{name, Span{now(), forever}, keepsLease})
	return func() { p.Faults[i].To = now() }
}

func (m *member) exited() bool {
	select {
	case <-m.Done():
		return true
	default:
		return false
	}
}

// mendAfter leaves a member to its fault for a while. Then it calls the functions
// in order, and replaces the process if that has ended.
func (r *faultRun) mendAfter(m *member, d time.Duration, steps ...func()) {
	m.until = time.Now().Add(d)
	m.mend = func() {
		for _, step := range steps {
			step()
		}
		if m.record.Up.To != forever {
			r.spawn(m)
		}
	}
}

// supervise ends the faults that are over, and replaces the processes that have crashed.
func (r *faultRun) supervise() {
	for _, m := range r.members {
		if m.mend != nil && time.Now().After(m.until) {
			m.mend()
			m.mend = nil
		}
		if m.mend == nil && m.exited() {
			exit := m.Wait()
			if exit.Code != CrashCode {
				r.Fatalf("a replica ended by itself, with exit code %d:\n%s", exit.Code, m.Text())
			}
			m.record.Up.To = store.At(exit.At)
			m.record.Faults = append(m.record.Faults, Fault{Name: "crash", Span: Span{m.record.Up.To, forever}})
			r.spawn(m)
		}
	}
}

func (r *faultRun) awaitMended() {
	r.await("every fault is over", func() bool {
		return !slices.ContainsFunc(r.members, func(m *member) bool { return m.mend != nil })
	})
}

// awaitLeases returns once every member has taken or renewed a lease.
func (r *faultRun) awaitLeases() {
	renewed := now().Add(r.lease)
	r.await("every replica has a lease", func() bool {
		return r.count(`SELECT COUNT(DISTINCT split_part(id, '/', 2)) FROM lastcall_replicas WHERE expires > $1`, renewed) >= len(r.members)
	})
}

// unharmed returns the active members without a fault, once there are two or
// more. So one stays healthy through the next fault, and progress is due.
func (r *faultRun) unharmed() (members []*member) {
	r.await("two active members have no fault", func() bool {
		members = slices.DeleteFunc(slices.Clone(r.members), func(m *member) bool { return m.mend != nil || m.release != r.active() })
		return len(members) >= 2
	})
	return members
}

// victim picks the unharmed member that holds the most runs.
func (r *faultRun) victim() (victim *member) {
	most := -1
	for _, m := range r.unharmed() {
		if held := r.held(m); held > most {
			victim, most = m, held
		}
	}
	return victim
}

func (r *faultRun) held(m *member) int {
	return r.count(`SELECT (SELECT COUNT(*) FROM lastcall_tasks WHERE holder LIKE $1) + (SELECT COUNT(*) FROM lastcall_actions WHERE holder LIKE $1)`,
		fmt.Sprintf("%%/%d/%%", m.pid))
}

func (r *faultRun) active() string { return r.promotions[len(r.promotions)-1].Release }

func (r *faultRun) kill(m *member) {
	m.hit("SIGKILL", false)
	m.record.Up.To = store.At(m.Kill().At)
}

func (r *faultRun) terminate(m *member) {
	m.hit("SIGTERM", false)
	r.must(m.Signal(syscall.SIGTERM))
}

// Why a shutdown may be incomplete.
const (
	finishLostLease = "loss of its lease" // at any time in the process's life
	endsUnrecorded  = "not recorded"      // the store was out of reach during the shutdown
)

// stopMembers shuts the fleet down while the store is in reach.
func (r *faultRun) stopMembers() {
	for _, m := range r.members {
		r.terminate(m)
	}
	for _, m := range r.members {
		r.awaitExit(m, finishLostLease)
	}
}

// awaitExit wants a clean exit, or one that is incomplete only for the given reasons.
func (r *faultRun) awaitExit(m *member, reasons ...string) {
	select {
	case <-m.Done():
	case <-time.After(time.Minute):
		r.Fatalf("a replica has not exited:\n%s", m.Text())
	}
	exit := m.Wait()
	m.record.Up.To = store.At(exit.At)
	var report struct{ Unfinished []shutdown.Unfinished }
	for line := range strings.Lines(m.Text()) {
		if strings.Contains(line, `"shutdown incomplete"`) {
			r.must(json.Unmarshal([]byte(line), &report))
		}
	}
	other := func(u shutdown.Unfinished) bool {
		return !slices.ContainsFunc(reasons, func(reason string) bool { return strings.Contains(u.Reason, reason) })
	}
	if exit.Code != min(len(report.Unfinished), 1) || slices.ContainsFunc(report.Unfinished, other) {
		lines := strings.SplitAfter(m.Text(), "\n")
		r.Errorf("replica %d exited with code %d:\n%s", m.pid, exit.Code, strings.Join(lines[max(len(lines)-20, 0):], ""))
	}
}
