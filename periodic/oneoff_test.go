package periodic_test

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"reflect"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"go.uber.org/fx"

	"github.com/lastcall/lastcall/internal/store"
	"github.com/lastcall/lastcall/internal/testing/storetest"
	"github.com/lastcall/lastcall/periodic"
	"github.com/lastcall/lastcall/release"
)

// oneOff launches a process of a release with LASTCALL_RUN=job.
func (s *shop) oneOff(name string, job func(*member) fx.Option, opts ...fx.Option) *member {
	m, env := &member{release: name + " (one-off)"}, maps.Clone(s.env)
	env["LASTCALL_RELEASE"], env["LASTCALL_RUN"] = name, "job"
	m.Service = env.Launch(s, s.place.Option(), job(m), fx.Populate(&m.replica), fx.Options(opts...))
	return m
}

func (s *shop) exits(m *member, code int, says string) {
	s.Helper()
	if r := m.Wait(); r.ExitCode != code || !strings.Contains(r.String(), says) {
		s.Errorf("want exit %d and %q, got: %v", code, says, r)
	}
}

func (s *shop) logs(m *member, msg string) {
	s.Helper()
	storetest.Eventually(s, "it logs "+msg, func() bool { return len(m.Log(msg)) > 0 })
}

func untilCancelled(r *jobRun) error { <-r.c.Done(); return r.c.Err() }

// sql changes the store behind the replicas' backs.
func (s *shop) sql(text string) {
	s.Helper()
	s.ok(s.db.Run(s.Context(), store.SQL(text)))
}

// row is the task's row, less its token and holder.
func (s *shop) row() (text string) {
	s.Helper()
	columns := strings.Fields("schedule mark next paused triggered owed replica release slot started ended outcome error")
	s.ok(s.db.Run(s.Context(), store.SQL(`SELECT `+strings.Join(columns, ` || ' ' || `)+` FROM lastcall_tasks`).Into(&text)))
	return text
}

func TestOneOffRuns(t *testing.T) {
	t.Parallel()
	storetest.Suite{
		"it waits for a replica's run, and a replica for it": onShop(func(s *shop) {
			free := make(chan struct{})
			job := s.job(yearly, func(*jobRun) error { <-free; return nil })
			replica := s.start("v1", job)
			s.ok(replica.Trigger(s.Context(), "job"))
			s.await(1)
			process := s.oneOff("v1", job)
			if s.logs(process, "waiting for a run of the task to end"); len(s.runs()) != 1 {
				s.Error("the runs overlap")
			}
			free <- struct{}{}
			if run := s.await(2); run.by != process || run.Token != 2 {
				s.Errorf("%+v", run)
			}
			if err := replica.Trigger(s.Context(), "job"); !errors.Is(err, periodic.ErrRunning) {
				s.Error(err)
			}
			close(free)
			s.exits(process, 0, "")
			if runs := s.history("succeeded", "succeeded"); runs[1].Release != "v1 (one-off)" {
				s.Errorf("%+v", runs)
			}
		}),

		"it is no replica of its release, and changes no schedule": onShop(func(s *shop) {
			other := periodic.Func("other", yearly, func(context.Context) error { return nil })
			replica := s.start("v1", s.job(yearly, nil), other)
			storetest.Eventually(s, "both are registered", func() bool { return len(s.status().Tasks) == 2 })
			s.ok(replica.Pause(s.Context(), "job"))
			replica.Stop()
			before := s.status().Tasks

			s.promote("v2")
			process := s.oneOff("v2", s.job(periodic.Every(time.Hour), untilCancelled), release.FromStore(),
				periodic.Func("new", yearly, func(context.Context) error { return nil }))
			s.await(1)
			_, err := store.Promote(s.Context(), s.db, "shop", "v2", false)
			if active, _ := store.AnyActive(s.Context(), s.db, "shop"); active || !errors.Is(err, store.ErrNoReplica) {
				s.Errorf("active: %v; promotion: %v", active, err)
			}
			process.Signal(syscall.SIGTERM)
			s.exits(process, 1, "cut short")

			after := s.status().Tasks
			if after[0].Last = nil; !reflect.DeepEqual(after, before) { // nor is the run that was cut pending
				s.Errorf("%+v\nwas %+v", after, before)
			}
			s.history("cancelled")
		}),

		"a standby does not run it": onShop(func(s *shop) {
			s.ok(store.Prepare(s.Context(), s.db))
			s.promote("v1")
			s.exits(s.oneOff("v2", s.job(yearly, nil), release.FromStore()), 3, "standby")
			if tasks := s.status().Tasks; len(tasks)+len(s.runs()) > 0 {
				s.Errorf("%+v", tasks)
			}
		}),

		"it frees the claim of the dead, and leaves their run owed": onShop(func(s *shop) {
			job := s.job(yearly, nil)
			s.exits(s.oneOff("v1", job), 0, "") // with no fleet, and so no row
			s.sql(`UPDATE lastcall_tasks SET schedule = '` + fmt.Sprint(yearly) + `', token = 2, holder = 'dead', owed = TRUE, slot = 1000000`)
			s.exits(s.oneOff("v1", job), 0, "")
			replica := s.start("v1", job)
			if run := s.await(3); run.by != replica || run.Slot.Unix() != 1 {
				s.Errorf("%+v", run)
			}
			if runs := s.history("succeeded", "lost", "succeeded", "succeeded"); runs[2].Slot.Unix() == 1 {
				s.Errorf("the one-off is recorded as the slot that was owed: %+v", runs[2])
			}
		}),

		"however it ends, it leaves the task's row as it found it": onShop(func(s *shop) {
			replica := s.start("v1", s.job(yearly, nil, periodic.RunAtStart()))
			s.history("succeeded")
			replica.Stop()
			s.sql(`UPDATE lastcall_tasks SET paused = TRUE, owed = TRUE, outcome = 'lost', error = '` + store.PausedForCrashes + `'`)
			before := s.row()

			s.exits(s.oneOff("v1", s.job(yearly, nil)), 0, "")
			cut := s.oneOff("v1", s.job(yearly, untilCancelled))
			run := s.await(3)
			if now := s.status().Tasks[0]; now.Running.Release != "v1 (one-off)" || !now.Running.Started.After(now.Last.Started) {
				s.Errorf("running %+v, after %+v", now.Running, now.Last)
			}
			if notable, err := cut.replica.Notable(s.Context()); err != nil || notable[0].Replica != run.by.replica.Lease().ID {
				s.Errorf("%+v, %v", notable, err)
			}
			if recent, err := cut.replica.Recent(s.Context(), []string{"job"}); err != nil || len(recent) != 2 {
				s.Errorf("%+v, %v", recent, err)
			}
			s.history("succeeded", "succeeded")
			cut.Signal(syscall.SIGTERM)
			s.exits(cut, 1, "cut short")

			lost := s.oneOff("v1", s.job(yearly, untilCancelled))
			s.await(4)
			s.sql(`DELETE FROM lastcall_replicas`)
			lost.replica.Refresh()
			s.exits(lost, 1, "cut short")
			s.start("v1", s.job(yearly, nil))
			s.history("succeeded", "succeeded", "cancelled", "lost")
			if after := s.row(); after != before {
				s.Errorf("the row is %s\nand was %s", after, before)
			}
		}),

		"the loss of its lease cuts it, and no replica repeats it": onShop(func(s *shop) {
			process := s.oneOff("v1", s.job(yearly, untilCancelled))
			s.await(1)
			s.sql(`DELETE FROM lastcall_replicas`)
			process.replica.Refresh()
			s.exits(process, 1, "cut short")
			s.start("v1", s.job(yearly, nil))
			if runs := s.history("lost"); s.status().Tasks[0].Pending || len(s.runs()) != 1 || !strings.Contains(runs[0].Error, "not counted as a crash") {
				s.Errorf("%+v", runs)
			}
		}),
	}.Run(t)
}

func TestASlotDuringAOneOffRunIsCaughtUp(t *testing.T) {
	inVirtualTime(t, func(s *shop) {
		s.start("v1", s.job(periodic.Every(time.Minute), nil))
		s.after(50*time.Second, 0)
		process := s.oneOff("v1", s.job(periodic.Every(time.Minute), func(*jobRun) error { time.Sleep(20 * time.Second); return nil }))
		s.after(19*time.Second, 1)
		s.after(3*time.Second, 2)
		if s.exits(process, 0, ""); time.Since(s.runs()[1].Slot) != 12*time.Second {
			s.Errorf("%+v", s.runs()[1])
		}
	})
}

func TestAOneOffRunDoesNotPutOffTheFirstRunOfADelay(t *testing.T) {
	inVirtualTime(t, func(s *shop) {
		process := s.oneOff("v1", s.job(periodic.Delay(time.Hour), untilCancelled))
		s.after(time.Second, 1)
		s.start("v1", s.job(periodic.Delay(time.Hour), nil))
		s.after(time.Second, 1)
		process.Signal(syscall.SIGTERM)
		s.exits(process, 1, "cut short")
		s.after(2*time.Second, 2)
	})
}

func TestAOneOffRunDoesNotClearCrashes(t *testing.T) {
	inVirtualTime(t, func(s *shop) {
		job := s.job(yearly, nil)
		s.exits(s.oneOff("v1", job), 0, "")
		s.sql(`UPDATE lastcall_tasks SET token = 2, holder = 'dead', owed = TRUE, slot = 1000000`)
		process := s.oneOff("v1", job)
		s.exits(process, 0, "")
		reader := &store.Replica{DB: s.db, Term: store.Term(time.Minute)}
		answer, err := reader.ExchangeTasks(s.Context(), store.TaskRound{Look: []store.Key{{Service: "shop", Name: "job"}}})
		if s.ok(err); answer.Tasks[0].Crashes.Count != 1 {
			s.Errorf("%+v", answer.Tasks)
		}
	})
}

func TestAOneOffRunThatIsOvertakenSaysSo(t *testing.T) {
	inVirtualTime(t, func(s *shop) {
		job := s.job(yearly, untilCancelled, periodic.RunAtStart())
		s.start("v1", job)
		s.after(time.Second, 1)
		process := s.oneOff("v1", job)
		for range 3 {
			time.Sleep(time.Second)
			s.sql(`UPDATE lastcall_tasks SET token = token + 1`) // as the next claim does
		}
		process.Signal(syscall.SIGTERM)
		s.exits(process, 3, "did not run")
		if n := strings.Count(process.Output(), "pause it"); n != 1 {
			s.Errorf("the advice is logged %d times", n)
		}
	})
}

// frozen is a store that stops answering.
type frozen struct {
	store.DB
	now atomic.Bool
}

func (f *frozen) Run(c context.Context, stmts ...store.Stmt) error {
	return f.RunIn(c, store.Calls, stmts...)
}

func (f *frozen) RunIn(c context.Context, lane store.Lane, stmts ...store.Stmt) error {
	if f.now.Load() {
		<-c.Done()
		return c.Err()
	}
	return f.DB.RunIn(c, lane, stmts...)
}

func (f *frozen) option() fx.Option {
	return fx.Decorate(func(db store.DB) store.DB { f.DB = db; return f })
}

func TestAOneOffRunGivesUpOnAFrozenStore(t *testing.T) {
	inVirtualTime(t, func(s *shop) {
		db, began := new(frozen), time.Now()
		db.now.Store(true)
		s.exits(s.oneOff("v1", s.job(yearly, nil), db.option()), 3, "the store has failed for 6s")
		if took := time.Since(began); took > 12*time.Second { // 5 s to join, and the lease
			s.Error("it took", took)
		}
	})
}

func TestASignalEndsTheWaitForAFrozenStore(t *testing.T) {
	inVirtualTime(t, func(s *shop) {
		job, db := s.job(yearly, untilCancelled, periodic.RunAtStart()), new(frozen)
		s.start("v1", job)
		s.after(time.Second, 1)
		s.env["LASTCALL_LEASE"] = "60s"
		process := s.oneOff("v1", job, db.option())
		s.after(time.Second, 1)
		db.now.Store(true)
		s.after(time.Second, 1)
		process.Signal(syscall.SIGTERM)
		s.exits(process, 3, "did not run")
	})
}

func TestAOneOffRunThatIsStoppedWhileItWaitsFails(t *testing.T) {
	inVirtualTime(t, func(s *shop) {
		job := s.job(yearly, untilCancelled, periodic.RunAtStart())
		s.start("v1", job)
		s.after(time.Second, 1)
		process := s.oneOff("v1", job)
		s.after(10*time.Second, 1)
		process.Signal(syscall.SIGTERM)
		s.exits(process, 3, "did not run")
	})
}

func TestAOneOffRunNeedsItsStore(t *testing.T) {
	inVirtualTime(t, func(s *shop) {
		breaks := func(r *jobRun) error { return s.db.Run(r.c, store.SQL(`ALTER TABLE lastcall_tasks RENAME TO gone`)) }
		s.exits(s.oneOff("v1", s.job(yearly, breaks)), 1, "did not record the end")
		s.exits(s.oneOff("v1", s.job(yearly, nil)), 3, "the store has failed for 6s")
		s.after(0, 1)
	})
}
