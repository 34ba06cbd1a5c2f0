package periodic_test

import (
	"context"
	"errors"
	"fmt"
	"testing"
	"time"

	"go.uber.org/fx"

	"github.com/lastcall/lastcall/ctx"
	"github.com/lastcall/lastcall/internal/store"
	"github.com/lastcall/lastcall/periodic"
)

func noTask(*member) fx.Option { return fx.Options() }

// add is job for a service that is running.
func (s *shop) add(m *member, schedule periodic.Schedule, opts ...periodic.Option) {
	s.Helper()
	s.ok(m.Add("job", schedule, func(c context.Context) error {
		details, _ := ctx.RunOf(c)
		s.mu.Lock()
		defer s.mu.Unlock()
		s.seen = append(s.seen, &jobRun{details, m, c, time.Now()})
		return nil
	}, opts...))
}

func (s *shop) rows(from string) (n int) {
	s.Helper()
	s.ok(s.db.Run(s.Context(), store.SQL(`SELECT COUNT(*) FROM `+from).Into(&n)))
	return n
}

var everyTen = periodic.Every(10 * time.Second)

func TestFleetTaskThatIsAddedAgainIsNew(t *testing.T) {
	for _, gap := range []time.Duration{0, 10 * time.Second, 30 * time.Second} { // the last outlasts its rows
		for _, paused := range []bool{false, true} {
			t.Run(fmt.Sprint(gap, " paused=", paused), func(t *testing.T) {
				inVirtualTime(t, func(s *shop) {
					a := s.start("v1", s.job(everyTen, nil))
					if s.after(11*time.Second, 1); paused {
						s.ok(a.Pause(s.Context(), "job"))
					}
					s.ok(a.Remove("job"))
					time.Sleep(gap)
					s.add(a, everyTen)
					s.after(8*time.Second, 1)
					if s.after(2*time.Second, 2); s.runs()[1].Token != 2 {
						s.Errorf("%+v", s.runs()[1].Run)
					}
				})
			})
		}
	}
}

func TestFleetControlsOutlastTheRemovalBeforeThem(t *testing.T) {
	inVirtualTime(t, func(s *shop) {
		a := s.start("v1", s.job(everyTen, nil))
		s.after(time.Second, 0)
		s.ok(a.Remove("job"))
		s.add(a, everyTen)
		s.ok(a.Pause(s.Context(), "job"))
		s.after(15*time.Second, 0)
		s.ok(a.Remove("job"))
		s.add(a, yearly)
		s.ok(a.Trigger(s.Context(), "job"))
		s.after(time.Second, 1)
	})
}

func TestFleetDelayThatIsAddedAgainRunsAtOnce(t *testing.T) {
	inVirtualTime(t, func(s *shop) {
		a := s.start("v1", s.job(once, nil))
		s.after(time.Second, 1)
		s.ok(a.Remove("job"))
		s.add(a, once)
		s.after(time.Second, 2)
	})
}

func TestFleetRemovedTasksLeaveNoRows(t *testing.T) {
	inVirtualTime(t, func(s *shop) {
		a := s.start("v1", noTask)
		for i := range 600 {
			s.ok(a.Add(fmt.Sprint(i), once, func(context.Context) error { return a.Remove(fmt.Sprint(i)) }))
		}
		if time.Sleep(2 * time.Second); s.rows(`lastcall_runs`) != 600 || len(s.status().Tasks) != 0 {
			s.Fatalf("%d runs, and the status lists %d tasks", s.rows(`lastcall_runs`), len(s.status().Tasks))
		}
		if time.Sleep(25 * time.Second); s.rows(`lastcall_tasks`)+s.rows(`lastcall_runs WHERE name <> ''`) > 0 {
			s.Error("rows are left")
		}
	})
}

func TestFleetTaskGoesOnWhereItWasNotRemoved(t *testing.T) {
	for _, interval := range []time.Duration{5 * time.Second, 40 * time.Second} { // its row is marked, or deleted
		t.Run(interval.String(), func(t *testing.T) {
			inVirtualTime(t, func(s *shop) {
				job := s.job(periodic.Every(interval), nil)
				a := s.start("v1", job)
				s.start("v1", job)
				s.after(interval+time.Second, 1)
				s.ok(a.Remove("job"))
				s.after(interval-2*time.Second, 1)
				if s.after(2*time.Second, 2); s.runs()[1].Token != 2 {
					s.Errorf("%+v", s.runs()[1].Run)
				}
			})
		})
	}
}

func TestFleetTaskThatAReleaseLeftOutIsNew(t *testing.T) {
	for _, paused := range []bool{false, true} {
		t.Run(fmt.Sprint("paused=", paused), func(t *testing.T) {
			inVirtualTime(t, func(s *shop) {
				blue, green := s.follower("blue", s.job(everyTen, nil)), s.follower("green", noTask)
				s.promote("blue")
				if s.after(15*time.Second, 1); paused {
					s.ok(blue.Pause(s.Context(), "job"))
				}
				s.promote("green")
				s.after(10*time.Second, 1)
				if err := blue.Trigger(s.Context(), "job"); !errors.Is(err, periodic.ErrInactive) || len(s.status().Tasks) > 0 {
					s.Error(err, s.status())
				}
				s.promote("blue")
				s.after(4*time.Second, 1)
				s.after(2*time.Second, 2)

				s.promote("green")
				s.after(15*time.Second, 2)
				blue.Stop()
				green.Stop()
				time.Sleep(31 * fullDay)
				s.follower("green", noTask)
				if s.after(5*time.Second, 2); s.rows(`lastcall_tasks`) > 0 {
					s.Error("its row is left")
				}
			})
		})
	}
}

func TestFleetTaskThatIsAddedLateIsNotLeftOut(t *testing.T) {
	inVirtualTime(t, func(s *shop) {
		old := s.start("v1", s.job(everyTen, nil))
		s.after(time.Second, 0)
		old.Stop()
		time.Sleep(10 * time.Second)
		next := s.start("v2", noTask)
		s.after(5*time.Second, 0)
		s.add(next, everyTen)
		s.after(time.Second, 1)
	})
}

func TestFleetPauseHoldsBesideAReleaseWithoutTheTask(t *testing.T) {
	inVirtualTime(t, func(s *shop) {
		s.start("v1", noTask)
		job := s.job(periodic.Every(time.Second), nil)
		a := s.start("v2", job)
		s.ok(a.Pause(s.Context(), "job"))
		s.after(5*time.Second, 0)
		s.start("v2", job)
		s.after(5*time.Second, 0)
	})
}

func TestFleetPausesAnEveryReplicaTask(t *testing.T) {
	inVirtualTime(t, func(s *shop) {
		job := s.job(everyTen, nil, periodic.EveryReplica(), periodic.RunAtStart())
		a, b := s.follower("blue", job), s.follower("green", job)
		s.after(time.Second, 2)
		s.ok(a.Pause(s.Context(), "job"))
		s.after(10*time.Second, 2)
		a.Stop()
		a = s.follower("blue", job)
		s.after(10*time.Second, 2)
		if !a.Tasks()[0].Paused || !b.Tasks()[0].Paused {
			s.Error(a.Tasks(), b.Tasks())
		}
		s.ok(b.Resume(s.Context(), "job"))
		if s.after(10*time.Second, 4); len(s.status().Tasks) > 0 {
			s.Error(s.status())
		}
	})
}

func TestFleetPauseHoldsWhereTheTaskWasNotRemoved(t *testing.T) {
	for name, option := range map[string]periodic.Option{"claimed": nil, "every replica": periodic.EveryReplica()} {
		t.Run(name, func(t *testing.T) {
			inVirtualTime(t, func(s *shop) {
				job := s.job(everyTen, nil, option)
				a, b := s.start("v1", job), s.start("v1", job)
				s.ok(a.Pause(s.Context(), "job"))
				s.after(time.Second, 0)
				s.ok(a.Remove("job"))
				s.after(30*time.Second, 0)
				s.ok(b.Resume(s.Context(), "job"))
				s.after(10*time.Second, 1)
			})
		})
	}
}

func TestFleetRareTaskThatComesBackIsNotPaused(t *testing.T) {
	inVirtualTime(t, func(s *shop) {
		a := s.start("v1", s.job(yearly, nil))
		s.after(time.Second, 0)
		s.ok(a.Pause(s.Context(), "job"))
		a.Stop()
		b := s.start("v2", noTask)
		s.after(2*time.Second, 0)
		b.Stop()
		s.start("v3", s.job(yearly, nil))
		if s.after(time.Second, 0); s.status().Tasks[0].Paused {
			s.Error("it is paused")
		}
	})
}

func TestFleetEveryReplicaTaskThatComesBackIsNotPaused(t *testing.T) {
	inVirtualTime(t, func(s *shop) {
		job := s.job(everyTen, nil, periodic.EveryReplica())
		a := s.start("v1", job)
		s.ok(a.Pause(s.Context(), "job"))
		s.ok(a.Remove("job"))
		s.add(a, everyTen, periodic.EveryReplica())
		s.after(11*time.Second, 1)

		s.ok(a.Pause(s.Context(), "job"))
		a.Stop()
		b := s.start("v2", noTask)
		s.after(5*time.Second, 1)
		b.Stop()
		s.start("v3", job)
		s.after(5*time.Second, 2)
	})
}
