package periodic_test

import (
	"context"
	"errors"
	"strings"
	"testing"
	"time"

	"github.com/lastcall/lastcall/ctx"
	"github.com/lastcall/lastcall/internal/pgtest"
	"github.com/lastcall/lastcall/internal/store"
	"github.com/lastcall/lastcall/internal/store/storetest"
	"github.com/lastcall/lastcall/periodic"
)

func TestClaimsOverABadNetwork(t *testing.T) {
	t.Parallel()
	server := pgtest.Start(t)
	through := func(test func(*shop, *pgtest.Proxy)) func(*testing.T, storetest.Place) {
		return onShop(func(s *shop) {
			proxy := server.Proxy(s, s.place.Address)
			s.place.Address = proxy.URL
			test(s, proxy)
		})
	}
	storetest.Suite{
		"a hung renewal cancels the run in time": through(hungRenewal),
		"a claim whose answer is lost is run":    through(lostAnswer),
		"an end that fails is written again":     through(failedEnd),
		"a hung store does not spoil a stop":     through(hungAtStop),
		"the store may come up later":            through(lateStore),
	}.On(t, func(t *testing.T) storetest.Place {
		return storetest.Place{Address: server.Database(t), Server: server}
	})
}

func hungRenewal(s *shop, proxy *pgtest.Proxy) {
	cancelled := make(chan time.Time, 1)
	a := s.start("v1", s.job(once, func(r *jobRun) error {
		err := firstBlocks(r)
		cancelled <- time.Now()
		return err
	}, periodic.Finish()))
	first := s.await(1)
	proxy.Hang()
	at := <-cancelled
	var expires store.Time
	s.ok(s.db.Run(s.Context(), store.SQL(`SELECT expires FROM lastcall_replicas`).Into(&expires)))
	if cause := context.Cause(first.c); !errors.Is(cause, ctx.ErrLeaseLost) || !at.Before(expires.Time()) {
		s.Fatalf("cancelled by %v at %v; the lease expires at %v", cause, at, expires.Time())
	}
	if r := a.Call("GET", "/ready", ""); r.Status != 200 {
		s.Fatalf("%+v", r)
	}
	proxy.Heal()
	if second := s.await(2); !second.Slot.Equal(first.Slot) {
		s.Fatal("the slot was forgotten")
	}
}

func lostAnswer(s *shop, proxy *pgtest.Proxy) {
	a := s.start("v1", s.job(yearly, nil, periodic.AtMostOnce()))
	s.ok(a.Trigger(s.Context(), "job"))
	s.history("succeeded")

	// The next claim waits in the database, until its answer can be dropped.
	s.ok(s.db.Script(s.Context(), `
		CREATE TABLE gate (open BOOLEAN);
		CREATE FUNCTION wait() RETURNS TRIGGER LANGUAGE plpgsql AS $$ BEGIN
			WHILE NOT EXISTS (SELECT FROM gate) LOOP PERFORM pg_sleep(0.01); END LOOP; RETURN NEW;
		END $$;
		CREATE TRIGGER wait BEFORE UPDATE OF token ON lastcall_tasks FOR EACH ROW EXECUTE FUNCTION wait()`))
	holds := func(what, sql string) {
		storetest.Eventually(s, what, func() (yes bool) { s.ok(s.db.Run(s.Context(), store.SQL(sql).Into(&yes))); return yes })
	}
	s.ok(a.Trigger(s.Context(), "job"))
	holds("the claim waits", `SELECT TRUE FROM pg_stat_activity WHERE wait_event = 'PgSleep' AND datname = current_database()`)
	proxy.HangAnswers()
	s.ok(s.db.Run(s.Context(), store.SQL(`INSERT INTO gate VALUES (TRUE)`)))
	holds("it is granted", `SELECT token = 2 FROM lastcall_tasks`)
	proxy.Cut()
	proxy.Heal()
	s.history("succeeded", "succeeded")
}

func failedEnd(s *shop, proxy *pgtest.Proxy) {
	a := s.start("v1", s.job(once, func(*jobRun) error { proxy.Hang(); return nil }))
	storetest.Eventually(s, "the run has ended", func() bool { return a.Tasks()[0].Runs == 1 })
	proxy.Cut()
	proxy.Heal()
	s.history("succeeded")
}

func hungAtStop(s *shop, proxy *pgtest.Proxy) {
	a := s.start("v1", s.job(once, firstBlocks))
	s.await(1)
	proxy.Hang()
	if report := a.Stop(); report.ExitCode != 0 || len(a.Log("the store did not take the end of some runs, so they count as lost")) != 1 {
		s.Fatalf("%+v", report)
	}
}

func lateStore(s *shop, proxy *pgtest.Proxy) {
	proxy.Hang()
	a := s.start("v1", s.job(once, nil))
	if len(a.Log("the store is failing")) == 0 || strings.Contains(a.Output(), pgtest.Password) || len(s.runs()) > 0 {
		s.Fatal(a.Output())
	}
	proxy.Heal()
	s.history("succeeded")
}
