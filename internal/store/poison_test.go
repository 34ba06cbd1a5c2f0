package store_test

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"go.uber.org/fx"

	"github.com/lastcall/lastcall/ctx"
	"github.com/lastcall/lastcall/internal/store"
	"github.com/lastcall/lastcall/internal/store/sqlitedb"
	"github.com/lastcall/lastcall/internal/store/storefx"
	"github.com/lastcall/lastcall/internal/testing/storetest"
	"github.com/lastcall/lastcall/internal/work"
	"github.com/lastcall/lastcall/periodic"
	"github.com/lastcall/lastcall/release/action"
	"github.com/lastcall/lastcall/runtime/runtimetest"
)

// process is a replica's side of the store. Once it has crashed, the store hears
// no more of it, and nothing that it does counts.
type process struct {
	store.DB
	dead    atomic.Bool
	crashes chan<- *process
	service *runtimetest.Service
}

func (p *process) Run(c context.Context, stmts ...store.Stmt) error {
	return p.RunIn(c, store.Calls, stmts...)
}

func (p *process) RunIn(c context.Context, lane store.Lane, stmts ...store.Stmt) error {
	if p.dead.Load() {
		return errors.New("the process is dead")
	}
	return p.DB.RunIn(c, lane, stmts...)
}

// crashIn heeds no context, as a poison need not.
func (p *process) crashIn(d time.Duration) {
	if time.Sleep(d); !p.dead.Swap(true) {
		p.crashes <- p
	}
}

// supervised is a fleet in virtual time, whose replicas are restarted when they crash.
type supervised struct {
	*testing.T
	place   storetest.Place
	db      store.DB
	release string
	leases  []string // that replicas start with, in turn
	app     func(*process) fx.Option
	crashes chan *process
	crashed int
	alive   map[*process]bool
}

func supervise(t *testing.T, test func(*supervised)) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		place := storetest.Place{Address: filepath.Join(storetest.InMemory(t), "store.db")}
		test(&supervised{T: t, place: place, db: place.Open(t), release: "v1", crashes: make(chan *process, 100), alive: map[*process]bool{}})
	})
}

func (s *supervised) start() {
	p := &process{crashes: s.crashes}
	env := runtimetest.Env{"LASTCALL_SERVICE": "shop", "LASTCALL_RELEASE": s.release, "LASTCALL_DRAIN": "0s", "LASTCALL_LOG_LEVEL": "warn"}
	if len(s.leases) > 0 {
		env["LASTCALL_LEASE"], s.leases = s.leases[0], append(s.leases[1:], s.leases[0])
	}
	p.service = env.Start(s, s.app(p), storefx.Module(func() (_ store.DB, err error) {
		p.DB, err = sqlitedb.Open(s.place.Address)
		return p, err
	}))
	s.alive[p] = true
}

// pass lets time go by.
func (s *supervised) pass(d time.Duration) {
	for end := time.After(d); ; {
		select {
		case p := <-s.crashes:
			s.crashed++
			delete(s.alive, p)
			p.service.Signal(os.Interrupt)
			s.Cleanup(func() { p.service.Wait() })
			s.start()
		case <-end:
			return
		}
	}
}

func (s *supervised) history(task string) []store.Run {
	runs, err := store.Runs(s.Context(), s.db, "shop", task)
	must(s, err)
	return runs
}

// mostCrashes is how many processes a poison may take down.
const mostCrashes = 10

// work lasts d, unless it is cancelled.
func busy(c context.Context, d time.Duration) error {
	work.Sleep(c, d, nil)
	return c.Err()
}

func TestAPoisonFailsAlone(t *testing.T) {
	t.Parallel()
	const long = 45 * time.Second
	for seed := range uint64(6) {
		random := rand.New(rand.NewPCG(seed, 0))
		replicas, poisons := 1+int(seed%3), 2+random.IntN(3)
		fuse := []time.Duration{time.Millisecond, 300 * time.Millisecond, 4 * time.Second}[seed/2]
		apart := []time.Duration{time.Second, 7 * time.Second, 15 * time.Second}[random.IntN(3)]
		t.Run(fmt.Sprintf("%d replicas, %d poisons %v apart that take %v", replicas, poisons, apart, fuse), func(t *testing.T) {
			supervise(t, func(s *supervised) {
				var kind *action.Kind[string, string]
				s.app = func(p *process) fx.Option {
					return fx.Options(fx.Populate(&kind),
						periodic.Func("long", periodic.Delay(time.Hour), func(c context.Context) error { return busy(c, long) }),
						action.Func("job", func(c context.Context, plan string) (string, error) {
							if plan == "plain" {
								return "", busy(c, long)
							}
							// The poison saves progress too.
							step, err := action.Checkpoint[int](c)
							for ; err == nil && (step < 9 || plan == "poison"); step++ {
								if err = action.Save(c, action.Progress{}, step+1); plan == "poison" {
									p.crashIn(fuse)
									return "", errors.New("dead")
								} else if err == nil {
									err = busy(c, long/9)
								}
							}
							return "", err
						}, action.Retry(0, 0)))
				}
				for range replicas {
					s.start()
				}
				plans := map[string]string{}
				submit := func(plan string) {
					op, err := kind.Submit(s.Context(), plan)
					for ; err != nil; op, err = kind.Submit(s.Context(), plan) { // its process has crashed
						s.pass(time.Second)
					}
					plans[op.ID] = plan
				}
				for range 3 {
					submit("plain")
					submit("saves")
				}
				for range poisons {
					s.pass(apart)
					submit("poison")
				}
				for left := 100; value[bool](s.T, s.db, `SELECT EXISTS (SELECT 1 FROM lastcall_actions WHERE ended IS NULL)
					OR EXISTS (SELECT 1 FROM lastcall_tasks WHERE owed)`); left-- {
					if s.pass(5 * time.Second); left == 0 {
						s.Fatal("the work does not end")
					}
				}
				for id, plan := range plans {
					op, _, err := kind.Get(s.Context(), id)
					if err != nil || (op.State == action.Failed) != (plan == "poison") {
						s.Errorf("%s: %+v, %v", plan, op, err)
					}
				}
				if last := s.history("long")[0]; last.Outcome != "succeeded" || s.crashed > poisons*mostCrashes {
					s.Errorf("%d crashes, and the task's last run is %+v", s.crashed, last)
				}
			})
		})
	}
}

func TestATaskThatAlwaysCrashesIsPausedUntilTheNextRelease(t *testing.T) {
	for name, option := range map[string]periodic.Option{"plain": nil, "at most once": periodic.AtMostOnce()} {
		t.Run(name, func(t *testing.T) {
			supervise(t, func(s *supervised) {
				s.app = func(p *process) fx.Option {
					fixed := s.release != "v1"
					return fx.Options(
						periodic.Func("neighbour", periodic.Every(time.Second), func(c context.Context) error { return busy(c, 900*time.Millisecond) }),
						periodic.Func("poison", periodic.Every(time.Second), func(context.Context) error {
							if !fixed {
								p.crashIn(200 * time.Millisecond)
							}
							return nil
						}, option))
				}
				s.start()
				s.pass(80 * time.Second)
				runs := s.history("poison")
				if s.crashed != store.CrashLimit+1 || runs[0].Error != store.PausedForCrashes || runs[1].Error != store.GivenUp {
					s.Fatalf("%d crashes: %+v", s.crashed, runs)
				}
				for p := range s.alive {
					if !strings.Contains(p.service.Output(), `"level":"error"`) || s.history("neighbour")[0].Outcome != "succeeded" {
						s.Error(p.service.Output())
					}
					p.service.Stop()
				}
				s.release = "v2"
				s.start()
				s.pass(3 * time.Second)
				synctest.Wait() // the run may be due at this very instant
				if s.history("poison")[0].Outcome != "succeeded" {
					s.Errorf("%+v", s.history("poison"))
				}
			})
		})
	}
}

func TestOneSlotThatCrashesIsGivenUp(t *testing.T) {
	supervise(t, func(s *supervised) {
		var bad sync.Once
		var slot time.Time
		s.app = func(p *process) fx.Option {
			return periodic.Func("job", periodic.Every(10*time.Second), func(c context.Context) error {
				run, _ := ctx.RunOf(c)
				if bad.Do(func() { slot = run.Slot }); run.Slot.Equal(slot) {
					p.crashIn(0)
				}
				return nil
			})
		}
		s.start()
		s.start()
		s.pass(time.Minute)
		if last := s.history("job")[0]; s.crashed != store.CrashLimit || last.Outcome != "succeeded" || time.Since(last.Slot) > 10*time.Second {
			s.Errorf("%d crashes: %+v", s.crashed, s.history("job"))
		}
	})
}

func TestALostLeaseIsNoCrashOfATask(t *testing.T) {
	supervise(t, func(s *supervised) {
		s.app = func(*process) fx.Option {
			return periodic.Func("job", periodic.Delay(time.Hour), func(c context.Context) error { return busy(c, 10*time.Second) })
		}
		s.start()
		for range 2 * store.CrashLimit {
			storetest.Eventually(s, "it runs", func() bool {
				return value[bool](s.T, s.db, `SELECT EXISTS (SELECT 1 FROM lastcall_tasks t WHERE `+store.Live("t.holder")+`)`)
			})
			must(s, s.db.Run(s.Context(), store.SQL(`UPDATE lastcall_replicas SET expires = 1`)))
		}
		if s.pass(20 * time.Second); s.history("job")[0].Outcome != "succeeded" {
			s.Errorf("%+v", s.history("job"))
		}
	})
}

// shop has an action whose input is how long it works, or 0 for the poison.
func (s *supervised) shop(poison func(*process), more ...fx.Option) (submit func(time.Duration) string) {
	var kind *action.Kind[time.Duration, string]
	s.app = func(p *process) fx.Option {
		return fx.Options(fx.Populate(&kind), fx.Options(more...), action.Func("job", func(c context.Context, d time.Duration) (string, error) {
			if d == 0 {
				poison(p)
			}
			return "", busy(c, d)
		}, action.Retry(0, 0), action.Concurrency(200)))
	}
	s.start()
	return func(d time.Duration) string {
		op, err := kind.Submit(s.Context(), d)
		must(s, err)
		return op.ID
	}
}

func (s *supervised) operations(state string) int {
	return value[int](s.T, s.db, `SELECT COUNT(*) FROM lastcall_actions WHERE state = $1`, state)
}

// finish lets time pass until every operation has ended.
func (s *supervised) finish(within time.Duration) {
	s.Helper()
	for end := time.Now().Add(within); value[bool](s.T, s.db, `SELECT EXISTS (SELECT 1 FROM lastcall_actions WHERE ended IS NULL)`); s.pass(time.Second) {
		if time.Now().After(end) {
			s.Fatalf("%d operations wait after %d crashes", s.operations("pending"), s.crashed)
		}
	}
}

func TestAPoisonThatIsSlowOrErraticStopsToo(t *testing.T) {
	t.Parallel()
	const ms = time.Millisecond
	for name, c := range map[string]struct {
		fuses  []time.Duration
		leases []string
	}{
		"erratic":          {[]time.Duration{200 * ms, 200 * ms, 5000 * ms}, nil},
		"slow":             {[]time.Duration{70_000 * ms}, nil},
		"different leases": {[]time.Duration{3000 * ms}, []string{"2s", "12s"}},
	} {
		t.Run(name, func(t *testing.T) {
			supervise(t, func(s *supervised) {
				var runs atomic.Int64
				s.leases = c.leases
				submit := s.shop(func(p *process) { p.crashIn(c.fuses[int(runs.Add(1)-1)%len(c.fuses)]) })
				submit(c.fuses[len(c.fuses)-1] + 20*time.Second)
				s.pass(ms)
				poison := submit(0)
				s.finish(20 * time.Minute)
				if failed := value[string](s.T, s.db, `SELECT group_concat(id) FROM lastcall_actions WHERE state = 'failed'`); failed != poison || s.crashed > mostCrashes {
					s.Errorf("%d crashes, and %s failed in place of %s", s.crashed, failed, poison)
				}
			})
		})
	}
}

func TestManyNeighboursGoOnOnceTheCulpritIsFound(t *testing.T) {
	supervise(t, func(s *supervised) {
		submit := s.shop(func(p *process) { p.crashIn(300 * time.Millisecond) })
		for range 100 {
			submit(20 * time.Second)
		}
		s.pass(time.Second)
		submit(0)
		if s.finish(time.Minute); s.operations("failed") != 1 {
			s.Errorf("%d failed", s.operations("failed"))
		}
	})
}

func TestATrialAloneWaitsForWhatMustNotBeCut(t *testing.T) {
	for _, lasts := range []time.Duration{20 * time.Second, 90 * time.Second} { // the second is too long to wait for
		t.Run(lasts.String(), func(t *testing.T) {
			supervise(t, func(s *supervised) {
				s.shop(func(p *process) { p.crashIn(0) },
					periodic.Func("once", periodic.Delay(time.Hour), func(c context.Context) error { return busy(c, lasts) }, periodic.AtMostOnce()))
				s.pass(time.Second)
				must(s, s.db.Run(s.Context(), store.SQL(`INSERT INTO lastcall_actions (id, service, kind, state, created, due, input, crashes, lapsed)
					VALUES ('a', 'shop', 'job', 'pending', 1, 1, '0', 4, 'host/1/a')`)))
				if s.finish(12 * time.Minute); s.history("once")[0].Outcome != "succeeded" || s.crashed != 1 {
					s.Errorf("%d crashes: %+v", s.crashed, s.history("once"))
				}
			})
		})
	}
}

func TestALongActionOutlastsPoisonsThatKeepComing(t *testing.T) {
	supervise(t, func(s *supervised) {
		submit := s.shop(func(p *process) { p.crashIn(100 * time.Millisecond) })
		submit(3 * time.Minute)
		for range 4 {
			s.pass(70 * time.Second)
			submit(0)
		}
		if s.finish(5 * time.Minute); s.operations("succeeded") != 1 {
			s.Error("it failed")
		}
	})
}

func TestACrashThatHasNoClaimFailsNothing(t *testing.T) {
	supervise(t, func(s *supervised) {
		var kind *action.Kind[string, string]
		s.app = func(p *process) fx.Option {
			fixed := s.release != "v1"
			return fx.Options(fx.Populate(&kind),
				action.Func("job", func(c context.Context, _ string) (string, error) { return "", busy(c, 30*time.Second) }),
				periodic.Func("local", periodic.Delay(time.Hour), func(context.Context) error {
					if !fixed {
						p.crashIn(2 * time.Second)
					}
					return nil
				}, periodic.EveryReplica()))
		}
		s.start()
		_, err := kind.Submit(s.Context(), "")
		must(s, err)
		s.pass(2*time.Minute + time.Second)
		s.release = "v2"
		if s.finish(5 * time.Minute); s.operations("succeeded") != 1 {
			s.Error("it failed")
		}
	})
}

func TestAShutdownDoesNotWaitForATrialToBegin(t *testing.T) {
	supervise(t, func(s *supervised) {
		s.app = func(p *process) fx.Option {
			return periodic.Func("job", periodic.Delay(time.Hour), func(context.Context) error { p.crashIn(25 * time.Second); return nil }, periodic.Finish())
		}
		for s.start(); s.crashed < store.AloneAt; {
			s.pass(time.Second)
		}
		s.pass(8 * time.Second)
		for p := range s.alive {
			if report := p.service.Stop(); report.ExitCode != 0 || s.history("job")[0].Outcome != "cancelled" {
				s.Error(report, s.history("job"))
			}
		}
	})
}

func TestWorkThatPassedATrialAloneMakesWayForTheNext(t *testing.T) {
	supervise(t, func(s *supervised) {
		s.shop(func(p *process) { p.crashIn(0) })
		must(s, s.db.Run(s.Context(), store.SQL(`INSERT INTO lastcall_actions (id, service, kind, state, created, due, input, crashes, lapsed)
			VALUES ('innocent', 'shop', 'job', 'pending', 2, 2, $1, 4, 'host/1/a'), ('poison', 'shop', 'job', 'pending', 1, 1, '0', 4, 'host/1/a')`,
			fmt.Sprint(int64(time.Hour)))))
		if s.pass(30 * time.Second); s.operations("failed") != 1 || s.operations("running") != 1 {
			s.Errorf("after %d crashes, %d have failed", s.crashed, s.operations("failed"))
		}
	})
}
