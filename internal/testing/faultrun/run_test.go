//go:build unix

package faultrun

import (
	"cmp"
	_ "embed"
	"flag"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/lastcall/lastcall/internal/store"
	"github.com/lastcall/lastcall/internal/testing/need"
	"github.com/lastcall/lastcall/internal/testing/pgtest"
)

var (
	long     = flag.Bool("long", false, "use the default lease, and go on for at least 10,000 slots, 10,000 actions and 3 rounds of faults")
	seed     = flag.Uint64("seed", 1, "chooses the order, place and length of the faults, and the clocks")
	released = flag.Bool("released", false, "build the replicas from the released commit, which fails the run")
	term     = flag.Duration("lease", 0, "the lease of every fleet; by default the short form uses shorter ones than a service does")
	only     = flag.String("faults", "", "the faults to make, with commas between; all of them by default")

	//go:embed audit.sql
	audit string
)

const defaultLease = 6 * time.Second

// setup describes a fleet.
type setup struct {
	programs []string // the members take them in turn
	pooled   bool
	lease    time.Duration
	tasks    int
}

// faultRun is a fleet with three members of each of two releases, blue and green.
type faultRun struct {
	*fleet
	setup
	rand      *rand.Rand
	appURL    string // as the replicas' role, and through the pooler if there is one
	members   []*member
	processes []*Process
	fault     string // the name of the one being made
	missed    bool   // it did not meet the traffic that it waits for
	made      int    // how many were made
}

func TestFaultRun(t *testing.T) {
	if !*long && !*released {
		need.Long(t)
	}
	build, lease, poisonLease := buildCurrent, 3*time.Second, 2*time.Second
	if *released {
		build = buildReleased
	}
	if *released || *long {
		lease, poisonLease = defaultLease, defaultLease
	}
	lease, poisonLease = cmp.Or(*term, lease), cmp.Or(*term, poisonLease)
	programs := []string{build(t)}
	t.Parallel()

	// The fleets mostly wait, so they all run at once, whatever -parallel says.
	var fleets sync.WaitGroup
	defer fleets.Wait()
	for name, pooled := range map[string]bool{"direct": false, "pooled": true} {
		fleets.Go(func() {
			t.Run(name, func(t *testing.T) {
				if *long {
					r := begin(t, setup{programs, pooled, lease, 20})
					r.poison()
					r.rounds(3, 10_000)
					r.finish()
					return
				}
				r := begin(t, setup{programs, pooled, lease, 10})
				r.rounds(1, 200)
				r.finish()
			})
		})
	}
	if !*long {
		t.Run("poisons", func(t *testing.T) {
			r := begin(t, setup{programs, *seed%2 == 0, poisonLease, 5})
			r.poison()
			r.finish()
		})
	}
}

func TestReleasedAndCurrentReplicasShareAStore(t *testing.T) {
	need.Long(t)
	programs := []string{buildReleased(t), buildCurrent(t)}
	t.Parallel()
	r := begin(t, setup{programs: programs, lease: defaultLease, tasks: 10})
	for _, release := range []string{"green", "blue"} {
		r.promote(release)
		r.awaitEveryTask(now())
		r.pass(time.Second)
		// In one release the first member is a released one, and in the other a current one.
		victim := r.unharmed()[0]
		r.await("the victim holds work", func() bool { return r.held(victim) > 0 })
		r.kill(victim)
		r.mendAfter(victim, time.Second)
		r.made += 2
		r.awaitEveryTask(now())
	}
	r.finish()
}

// begin starts a fleet in which blue is active, and returns once it is at work.
func begin(t *testing.T, s setup) *faultRun {
	r := &faultRun{fleet: newFleet(t), setup: s, rand: rand.New(rand.NewPCG(*seed, 0))}
	pgtest.Exec(t, r.url, `CREATE ROLE app LOGIN PASSWORD '`+pgtest.Password+`';
		GRANT SELECT, INSERT, UPDATE, DELETE ON ALL TABLES IN SCHEMA public TO app;`+audit)
	r.appURL = strings.Replace(r.url, "//postgres:", "//app:", 1)
	if s.pooled {
		// By default the pooler would stay away from a server that has failed for 15 s,
		// and on a busy machine its one thread would fall behind with hashing passwords.
		r.appURL = r.server.Pooler(t, r.appURL, "default_pool_size = 20", "server_login_retry = 1", "auth_type = plain")
	}
	for i, release := range []string{"blue", "blue", "blue", "green", "green", "green"} {
		r.addMember(s.programs[i%len(s.programs)], release)
	}
	r.awaitLeases()
	r.promote("blue")
	r.beginActions()
	r.awaitEveryTask(0)
	return r
}

// rounds makes every fault once a round, until there were enough of them and of
// slots and actions.
func (r *faultRun) rounds(least, runs int) {
	names := slices.Sorted(maps.Keys(faults))
	if *only != "" {
		names = strings.Split(*only, ",")
	}
	enough := func() bool {
		return r.claims(`'succeeded', 'failed'`) >= runs && len(r.acknowledged(AcksFile)) >= runs
	}
	for done := 0; done < least || *only == "" && !enough(); done++ {
		if done == least+3 {
			r.Error("the fleet makes no progress")
			return
		}
		r.rand.Shuffle(len(names), func(i, j int) { names[i], names[j] = names[j], names[i] })
		// A fault of the whole fleet can end or hide a stall, so in the first round those come last.
		var last []string
		for _, name := range names {
			if done == 0 && slices.Contains(fleetWide, name) {
				last = append(last, name)
			} else {
				r.inflict(name)
			}
		}
		for _, name := range last {
			r.awaitMended()
			r.inflict(name)
		}
	}
	r.interruptRuns()
}

// interruptRuns makes up for faults that happened to hit no run, so that the
// history has claims that were handed back and claims that were lost.
func (r *faultRun) interruptRuns() {
	r.await("a run has been handed back, and a task and an action lost", func() bool {
		switch {
		case r.claims(`'cancelled'`) == 0:
			r.inflict("promotion")
			r.pass(Slack)
		case r.claims(`'lost'`) == 0 || r.count(`SELECT COUNT(*) FROM audit_action_claims WHERE outcome = 'lost'`) == 0:
			r.inflict("SIGKILL")
			r.pass(r.pastLease())
		default:
			return true
		}
		return false
	})
}

func (r *faultRun) inflict(name string) {
	if faults[name] == nil {
		r.Fatalf("no fault is named %q", name)
	}
	r.fault = name
	for try := 0; try == 0 || r.missed; try++ {
		if r.missed = false; try == 10 {
			r.Fatalf("%s: the traffic that it waits for never came", name)
		}
		r.supervise()
		faults[name](r)
	}
	r.made++
	r.pass(100*time.Millisecond + r.upTo(400*time.Millisecond))
}

// finish lets the fleet recover, stops it, and checks its history.
func (r *faultRun) finish() {
	r.awaitMended()
	calm := now()
	r.endActions()
	r.awaitEveryTask(calm)
	r.stopMembers()
	h := r.history(calm)
	r.checkActions()

	found, byRule := Check(h), map[string][]string{}
	for _, v := range found {
		byRule[v.Rule] = append(byRule[v.Rule], v.Detail)
	}
	for rule, details := range byRule {
		r.Errorf("%s: broken %d times, such as\n%s", rule, len(details), strings.Join(details[:min(len(details), 5)], "\n"))
	}
	if r.Failed() {
		r.logFaults()
	}
	longest := slices.MaxFunc(Waits(h), func(a, b Wait) int { return cmp.Compare(a.Counted, b.Counted) })
	r.Logf("seed %d, %d faults: %d slots finished, %d runs handed back, %d lost with a lease, %d violations",
		*seed, r.made, r.claims(`'succeeded', 'failed'`), r.claims(`'cancelled'`), r.claims(`'lost'`), len(found))
	r.Logf("the longest wait was %v of the %v allowed: %+v", longest.Counted, r.lease+Slack, longest)
}

func (r *faultRun) claims(outcomes string) int {
	return r.count(`SELECT COUNT(*) FROM audit_claims WHERE outcome IN (` + outcomes + `)`)
}

func (r *faultRun) upTo(d time.Duration) time.Duration { return time.Duration(r.rand.Int64N(int64(d))) }

func (r *faultRun) awaitEveryTask(since store.Time) {
	r.await("every task has run", func() bool {
		return r.count(`SELECT COUNT(DISTINCT task) FROM audit_claims WHERE granted_from > $1 AND outcome = 'succeeded' AND task <> $2`,
			since, PoisonTask) == r.tasks
	})
}

// await looks after the members until a condition holds, and fails the test after a minute.
func (r *faultRun) await(what string, holds func() bool) {
	r.Helper()
	if !r.within(time.Minute, holds) {
		r.logFaults()
		r.Fatal("gave up waiting until " + what)
	}
}

// pass looks after the members for a while.
func (r *faultRun) pass(d time.Duration) { r.within(d, func() bool { return false }) }

func (r *faultRun) within(limit time.Duration, holds func() bool) bool {
	for end := time.Now().Add(limit); !holds(); r.supervise() {
		if time.Now().After(end) {
			return false
		}
		time.Sleep(50 * time.Millisecond)
	}
	return true
}
