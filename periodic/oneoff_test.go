package periodic_test

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"reflect"
	"strings"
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
			s.history("succeeded", "lost", "succeeded", "succeeded")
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

func TestSlotsDuringAOneOffRunAreSkipped(t *testing.T) {
	inVirtualTime(t, func(s *shop) {
		s.start("v1", s.job(periodic.Every(10*time.Second), nil))
		s.after(15*time.Second, 1)
		process := s.oneOff("v1", s.job(periodic.Every(10*time.Second), func(*jobRun) error { time.Sleep(20 * time.Second); return nil }))
		s.after(24*time.Second, 2)
		s.exits(process, 0, "")
		if next := s.status().Tasks[0].Next; time.Until(next) != time.Second {
			s.Errorf("next at %v", next)
		}
		s.after(2*time.Second, 3)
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
