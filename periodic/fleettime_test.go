package periodic_test

import (
	"context"
	"errors"
	"fmt"
	"testing"
	"time"

	"go.uber.org/fx"

	"github.com/lastcall/lastcall/internal/store"
	"github.com/lastcall/lastcall/periodic"
)

// Virtual time begins at midnight UTC on Saturday, 1 January 2000.
const fullDay = 24 * time.Hour

func TestFleetWeeklyTaskSurvivesDailyDeploys(t *testing.T) {
	inVirtualTime(t, func(s *shop) {
		job := s.job(periodic.Cron("TZ=UTC 0 3 * * MON"), nil)
		for _, want := range []int{0, 0, 0, 1, 1, 1, 1, 1, 1, 1, 2} {
			m := s.start("v1", job)
			s.after(time.Second, want)
			m.Stop()
			time.Sleep(fullDay)
		}
	})
}

func TestFleetSlotBetweenTwoHolders(t *testing.T) {
	inVirtualTime(t, func(s *shop) {
		job := s.job(periodic.Every(10*time.Second), nil)
		a := s.start("v1", job)
		s.after(7*time.Second, 0)
		a.Stop()
		time.Sleep(3100 * time.Millisecond)
		s.start("v2", job)
		s.start("v2", job)
		s.after(9*time.Second, 1)
		s.after(time.Second, 2)
	})
}

func TestFleetCatchesUpWithOneRun(t *testing.T) {
	inVirtualTime(t, func(s *shop) {
		job := s.job(periodic.Every(5*time.Second), nil)
		a := s.start("v1", job)
		s.after(6*time.Second, 1)
		a.Stop()
		time.Sleep(14 * fullDay)
		s.start("v1", job)
		s.start("v1", job)
		s.after(3*time.Second, 2)
		s.after(2*time.Second, 3)
		s.after(5*time.Second, 4)
	})
}

func TestFleetLoserOfAClaimIsQuiet(t *testing.T) {
	inVirtualTime(t, func(s *shop) {
		job := s.job(periodic.Every(time.Second), nil)
		a, b := s.start("v1", job), s.start("v1", job)
		s.after(5500*time.Millisecond, 5)
		a.quiet(s)
		b.quiet(s)
	})
}

func TestFleetRunOutlastsItsLease(t *testing.T) {
	inVirtualTime(t, func(s *shop) {
		job := s.job(periodic.Every(2*time.Second), func(r *jobRun) error {
			if r.Token == 1 {
				time.Sleep(15 * time.Second)
			}
			return r.c.Err()
		})
		s.start("v1", job)
		s.start("v1", job)
		s.after(17500*time.Millisecond, 1)
		s.history("succeeded")
		if skipped := s.runs()[0].by.Tasks()[0].Skipped; skipped != 7 {
			s.Fatalf("%d slots were skipped", skipped)
		}
		s.after(time.Second, 2)
	})
}

func TestFleetDelayCountsFromTheLastRunAnywhere(t *testing.T) {
	inVirtualTime(t, func(s *shop) {
		job := s.job(periodic.Delay(5*time.Second), func(*jobRun) error { time.Sleep(time.Second); return nil })
		a := s.start("v1", job)
		s.after(2*time.Second, 1)
		a.Stop()
		s.start("v1", job)
		s.start("v1", job)
		s.after(3900*time.Millisecond, 1)
		s.after(200*time.Millisecond, 2)
		s.after(5800*time.Millisecond, 2)
		s.after(300*time.Millisecond, 3)
	})
}

func TestFleetNewTaskHasMissedNothingAsStandby(t *testing.T) {
	inVirtualTime(t, func(s *shop) {
		s.follower("green", s.job(periodic.Every(4*time.Second), nil))
		s.after(5*time.Second, 0)
		s.promote("green")
		s.after(2*time.Second, 0)
		s.after(2*time.Second, 1)
	})
}

func TestFleetScheduleChangesWithTheRelease(t *testing.T) {
	inVirtualTime(t, func(s *shop) {
		s.follower("blue", s.job(periodic.Cron("TZ=UTC 2,9 * * * * *"), nil))
		s.follower("green", s.job(periodic.Cron("TZ=UTC 4,8 * * * * *"), nil))
		s.promote("blue")
		s.after(5*time.Second, 1)
		s.promote("green") // its slot at 4 s was not missed: blue was active
		s.after(2*time.Second, 1)
		if task := s.status().Tasks[0]; task.Next.Second() != 8 {
			s.Fatalf("%+v", task)
		}
		s.after(4*time.Second, 2)
	})
}

func TestFleetJitterNeverRepeatsASlot(t *testing.T) {
	inVirtualTime(t, func(s *shop) {
		a := s.start("v1", s.job(periodic.Every(4*time.Second), nil))
		s.after(4001*time.Millisecond, 1)
		a.Stop()
		job := s.job(periodic.Every(4*time.Second), nil, periodic.Jitter(3*time.Second))
		s.start("v2", job)
		s.start("v2", job)
		s.after(11500*time.Millisecond, 3)
		second, third := s.runs()[1], s.runs()[2]
		if late := second.began.Sub(second.Slot); late < 100*time.Millisecond || (third.began.Sub(third.Slot)-late).Abs() > 50*time.Millisecond {
			s.Fatalf("%v, then %v", second, third)
		}
	})
}

func TestFleetSharesTheRunAtStart(t *testing.T) {
	inVirtualTime(t, func(s *shop) {
		job := s.job(yearly, nil, periodic.RunAtStart())
		first := s.follower("blue", job)
		s.promote("blue")
		s.after(time.Second, 1)
		second := s.follower("blue", job)
		s.after(time.Second, 1)
		first.Stop()
		second.Stop()
		s.follower("blue", job) // a restart
		s.follower("green", job)
		s.follower("green", job)
		s.after(time.Second, 2)
		s.promote("green")
		s.after(time.Second, 3)
		s.promote("blue")
		s.after(time.Second, 4)
	})
}

func TestFleetRetriesThatADeployCutsAreTakenOver(t *testing.T) {
	inVirtualTime(t, func(s *shop) {
		job := s.job(once, func(*jobRun) error { return errors.New("down") }, periodic.Retry(2, time.Second))
		a := s.start("v1", job)
		s.after(1500*time.Millisecond, 2)
		s.start("v2", job)
		a.Stop()
		s.after(4*time.Second, 5)
		s.history("cancelled", "failed")
	})
}

func TestFleetFinishRunKeepsItsClaimThroughADemotion(t *testing.T) {
	inVirtualTime(t, func(s *shop) {
		job := s.job(periodic.Delay(time.Second), func(r *jobRun) error { time.Sleep(4 * time.Second); return r.c.Err() }, periodic.Finish())
		s.follower("blue", job)
		s.follower("green", job)
		s.promote("blue")
		s.after(time.Second, 1)
		s.promote("green")
		s.after(3900*time.Millisecond, 1)
		s.after(300*time.Millisecond, 2)
		s.history("succeeded")
	})
}

func TestFleetStartsNothingAfterTheNotice(t *testing.T) {
	inVirtualTime(t, func(s *shop) {
		s.env["LASTCALL_DRAIN"] = "3s"
		a := s.start("v1", s.job(periodic.Every(time.Second), nil))
		s.after(1500*time.Millisecond, 1)
		a.Stop()
		s.after(0, 1)
		s.history("succeeded")
	})
}

func TestFleetEveryReplicaTakesNoClaim(t *testing.T) {
	inVirtualTime(t, func(s *shop) {
		job := s.job(periodic.Every(time.Second), nil, periodic.EveryReplica())
		s.follower("blue", job)
		s.follower("green", job)
		s.after(2500*time.Millisecond, 4)
		if len(s.status().Tasks) != 0 || s.runs()[0].Token != 0 {
			s.Fatal(s.status())
		}
	})
}

func TestFleetAddAndRemoveWhileRunning(t *testing.T) {
	inVirtualTime(t, func(s *shop) {
		ran := make(chan bool, 1)
		a := s.start("v1", func(*member) fx.Option { return fx.Options() })
		s.ok(a.Add("job", yearly, func(context.Context) error { time.Sleep(time.Second); ran <- true; return nil }))
		s.ok(a.Trigger(s.Context(), "job"))
		time.Sleep(500 * time.Millisecond)
		s.ok(a.Remove("job"))
		<-ran
		s.history("succeeded")
	})
}

func TestFleetRemovedTaskStaysRemovedThroughAPromotion(t *testing.T) {
	inVirtualTime(t, func(s *shop) {
		a := s.follower("blue", s.job(periodic.Every(time.Second), func(*jobRun) error { time.Sleep(3 * time.Second); return nil }))
		s.promote("blue")
		s.after(1500*time.Millisecond, 1)
		s.ok(a.Remove("job"))
		s.promote("green")
		s.after(time.Second/2, 1)
		s.promote("blue")
		s.history("succeeded")
		s.ok(s.db.Run(s.Context(), store.SQL(`DELETE FROM lastcall_tasks`)))
		s.after(2*time.Second, 1)
		if tasks := s.status().Tasks; len(tasks) != 0 {
			s.Fatalf("%+v", tasks)
		}
	})
}

func TestFleetShowsTheNextSlotAfterALostRun(t *testing.T) {
	inVirtualTime(t, func(s *shop) {
		s.start("v1", s.job(periodic.Every(time.Minute), firstBlocks, periodic.AtMostOnce()))
		s.after(time.Minute+time.Second, 1)
		s.expireLeases()
		s.history("lost")
		if next := s.status().Tasks[0].Next; !next.Equal(s.runs()[0].Slot.Add(time.Minute)) {
			s.Fatalf("at %v the next slot is %v", time.Now().UTC(), next)
		}
	})
}

func TestFleetLostRunThatIsCancelledDuringTheShutdownIsClean(t *testing.T) {
	inVirtualTime(t, func(s *shop) {
		a := s.start("v1", s.job(once, func(r *jobRun) error { <-r.c.Done(); time.Sleep(10 * time.Second); return r.c.Err() }, periodic.AtMostOnce()))
		s.await(1)
		s.expireLeases()
		s.history("lost")
		if report := a.Stop(); report.ExitCode != 0 || len(report.Abandoned) != 1 {
			s.Fatal(report)
		}
	})
}

func TestFleetFinishRunThatLosesItsLeaseIsIncomplete(t *testing.T) {
	for code, opt := range []periodic.Option{0: nil, 1: periodic.Finish()} {
		t.Run(fmt.Sprint("exit ", code), func(t *testing.T) {
			inVirtualTime(t, func(s *shop) {
				a := s.start("v1", s.job(once, firstBlocks, opt))
				s.await(1)
				s.expireLeases()
				s.history("lost", "succeeded")
				if report := a.Stop(); report.ExitCode != code {
					s.Fatalf("%+v", report)
				}
			})
		})
	}
}
