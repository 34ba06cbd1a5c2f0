package periodic_test

import (
	"context"
	"errors"
	"strings"
	"testing"
	"time"

	"github.com/lastcall/lastcall/ctx"
	"github.com/lastcall/lastcall/internal/store"
	"github.com/lastcall/lastcall/internal/testing/storetest"
	"github.com/lastcall/lastcall/periodic"
)

var (
	yearly = periodic.Cron("0 0 29 2 *")
	once   = periodic.Delay(1000 * time.Hour)
)

func onShop(test func(*shop)) func(*testing.T, storetest.Place) {
	return func(t *testing.T, p storetest.Place) { test(newShop(t, p)) }
}

func TestClaims(t *testing.T) {
	t.Parallel()
	storetest.Suite{
		"each slot goes to one replica":          onShop(eachSlotOnce),
		"a stop hands the run back":              onShop(stopHandsBack),
		"promotion and rollback move the run":    onShop(promotionMovesTheRun),
		"a failure uses up its slot":             onShop(failureUsesTheSlot),
		"a holder without a lease records none":  onShop(staleHolder),
		"at most once":                           onShop(atMostOnce),
		"services are apart":                     onShop(servicesAreApart),
		"pause and trigger hold for the fleet":   onShop(pauseAndTrigger),
		"the store checks the active release":    onShop(storeChecksTheRelease),
		"an overrunning run keeps its lease":     onShop(overrunKeepsItsLease),
		"a task whose row is deleted comes back": onShop(deletedRow),
	}.Run(t)
}

func eachSlotOnce(s *shop) {
	job := s.job(periodic.Every(20*time.Millisecond), nil)
	var members []*member
	for i := range 3 { // each joins at another moment
		members = append(members, s.start("v1", job))
		s.await(5 * (i + 1))
	}
	for _, m := range members {
		s.await(len(s.runs()) + 5)
		m.Stop()
	}
	var last ctx.Run
	for _, r := range s.runs() {
		if !r.Slot.After(last.Slot) || r.Token <= last.Token || r.began.Before(r.Slot) || r.Slot.UnixMilli()%20 != 0 {
			s.Fatalf("%+v at %v, after %+v", r.Run, r.began, last)
		}
		last = r.Run
	}
	if runs, err := store.Runs(s.Context(), s.db, "shop", ""); err != nil || len(runs) != store.History || runs[0].Token < last.Token {
		s.Fatalf("the history has %d runs: %v", len(runs), err)
	}
	if st := s.status(); len(st.Releases) != 0 || st.Tasks[0].Holder != "" {
		s.Fatalf("left behind: %+v", st)
	}
}

func stopHandsBack(s *shop) {
	job := s.job(once, firstBlocks)
	a := s.start("v1", job)
	first := s.await(1)
	b := s.start("v1", job)
	if task := s.status().Tasks[0]; task.Holder != a.replica.Lease().ID || task.Running.Token != 1 || task.Last != nil {
		s.Fatalf("%+v", task)
	}
	if code := a.Stop().ExitCode; code != 0 {
		s.Fatal("exit ", code)
	}
	if second := s.await(2); second.by != b || !second.Slot.Equal(first.Slot) {
		s.Fatalf("%+v after %+v", second.Run, first.Run)
	}
	s.history("cancelled", "succeeded")
	if task := s.status().Tasks[0]; task.Last.Token != 2 || time.Until(task.Next) < 999*time.Hour {
		s.Fatalf("%+v", task)
	}
}

func promotionMovesTheRun(s *shop) {
	job := s.job(once, func(r *jobRun) error { <-r.c.Done(); return r.c.Err() })
	s.follower("blue", job)
	s.follower("green", job)
	for i, name := range []string{"blue", "green", "blue"} {
		s.promote(name)
		if r := s.await(i + 1); r.by.release != name {
			s.Fatalf("run %d is on %s", i+1, r.by.release)
		}
	}
	if cause := context.Cause(s.runs()[0].c); !errors.Is(cause, ctx.ErrDemoted) {
		s.Fatal(cause)
	}
	s.history("cancelled", "cancelled")
}

func failureUsesTheSlot(s *shop) {
	job := s.job(once, func(*jobRun) error { panic("no\x00\xff good") })
	a := s.start("v1", job)
	if runs := s.history("failed"); !strings.Contains(runs[0].Error, "good") {
		s.Fatalf("%+v", runs)
	}
	a.Stop()
	if task := s.status().Tasks[0]; task.Pending {
		s.Fatalf("%+v", task)
	}
}

func (s *shop) expireLeases() {
	s.ok(s.db.Run(s.Context(), store.SQL(`UPDATE lastcall_replicas SET expires = 1`)))
}

func staleHolder(s *shop) {
	expired := make(chan struct{})
	s.start("v1", s.job(once, func(*jobRun) error { <-expired; return nil }))
	s.await(1)
	s.expireLeases()
	close(expired) // the run succeeds, most likely before its replica knows
	s.history("lost", "succeeded")
}

func atMostOnce(s *shop) {
	job := s.job(once, func(r *jobRun) error { <-r.c.Done(); return r.c.Err() }, periodic.AtMostOnce())
	a := s.start("v1", job)
	s.await(1)
	s.expireLeases()
	s.history("lost")
	if cause := context.Cause(s.runs()[0].c); cause != nil && !errors.Is(cause, ctx.ErrLeaseLost) || s.status().Tasks[0].Pending {
		s.Fatal(cause, s.status())
	}
	s.ok(a.Trigger(s.Context(), "job"))
	if first, second := s.runs()[0], s.await(2); !second.Slot.After(first.Slot) {
		s.Fatal("the slot ran again")
	}
	a.Stop()
	if s.history("lost", "cancelled"); s.status().Tasks[0].Pending {
		s.Fatal("the slot is to run again")
	}
}

func servicesAreApart(s *shop) {
	job := s.job(once, firstBlocks)
	s.follower("blue", job)
	s.promote("blue")
	s.await(1)
	s.env["LASTCALL_SERVICE"] = "other"
	other := s.follower("green", job)
	_, err := store.Promote(s.Context(), s.db, "other", "green", true)
	s.ok(err)
	if r := s.await(2); r.by != other || r.Token != 1 || s.runs()[0].c.Err() != nil {
		s.Fatalf("%+v", r.Run)
	}
}

func pauseAndTrigger(s *shop) {
	release := make(chan struct{})
	job := s.job(periodic.Every(10*time.Millisecond), func(r *jobRun) error {
		select {
		case <-release:
		case <-r.c.Done():
		}
		return nil
	})
	blue, green := s.follower("blue", job), s.follower("green", job)
	if err := green.Trigger(s.Context(), "job"); !errors.Is(err, periodic.ErrInactive) {
		s.Fatal(err)
	}
	s.ok(green.Pause(s.Context(), "job"))
	s.promote("blue")
	storetest.Eventually(s, "blue knows of the pause", func() bool { return blue.Tasks()[0].Paused })
	s.ok(green.Trigger(s.Context(), "job"))
	if r := s.await(1); r.by != blue {
		s.Fatal("a standby ran it")
	}
	if err := green.Trigger(s.Context(), "job"); !errors.Is(err, periodic.ErrRunning) {
		s.Fatal(err)
	}
	close(release)
	s.history("succeeded")
	resumed := time.Now()
	s.ok(blue.Resume(s.Context(), "job"))
	if r := s.await(2); r.Slot.Before(resumed) {
		s.Fatalf("slot %v was made up", r.Slot)
	}
	storetest.Eventually(s, "green knows of the resume", func() bool { return !green.Tasks()[0].Paused })
}

// storeChecksTheRelease asks as a replica would that has yet to learn of its demotion.
func storeChecksTheRelease(s *shop) {
	blue := s.follower("blue", s.job(yearly, nil))
	s.promote("green")
	key := store.Key{Service: "shop", Name: "other"}
	granted := func(at store.Time) bool {
		var lease *store.Lease
		storetest.Eventually(s, "there is a lease", func() bool { lease = blue.replica.Lease(); return lease != nil })
		a, err := blue.replica.ExchangeTasks(s.Context(), store.TaskRound{Register: []store.Registration{{Key: key}}, Look: []store.Key{key}})
		s.ok(err)
		claim := store.TaskClaim{Key: key, Mark: a.Tasks[0].Mark, At: at}
		a, err = blue.replica.ExchangeTasks(s.Context(), store.TaskRound{Lease: lease.ID, Claims: []store.TaskClaim{claim}, Look: []store.Key{key}})
		s.ok(err)
		return a.Tasks[0].Token == 1
	}
	if granted(0) {
		s.Fatal("a standby took a claim")
	}
	s.promote("blue")
	if granted(store.At(time.Now().Add(time.Hour))) || !granted(0) {
		s.Fatal("the store's clock did not decide")
	}
}

func overrunKeepsItsLease(s *shop) {
	stuck := make(chan struct{})
	defer close(stuck)
	s.env["LASTCALL_BUDGET"] = "10ms"
	a := s.start("v1", s.job(once, func(*jobRun) error { <-stuck; return nil }))
	s.await(1)
	id := a.replica.Lease().ID
	if code := a.Stop().ExitCode; code != 1 {
		s.Fatal("exit ", code)
	}
	var kept bool
	s.ok(s.db.Run(s.Context(), store.SQL(`SELECT holder = $1 AND NOT `+store.Gone("holder")+` FROM lastcall_tasks`, id).Into(&kept)))
	if !kept {
		s.Fatal("the lease was released under the run")
	}
}

func deletedRow(s *shop) {
	s.start("v1", s.job(periodic.Every(10*time.Millisecond), nil))
	s.await(1)
	s.ok(s.db.Run(s.Context(), store.SQL(`DELETE FROM lastcall_tasks`)))
	s.await(len(s.runs()) + 3)
}
