package periodic_test

import (
	"context"
	"errors"
	"fmt"
	"net"
	"strings"
	"syscall"
	"testing"
	"time"

	"go.uber.org/fx"

	"github.com/lastcall/lastcall/ctx"
	"github.com/lastcall/lastcall/internal/store"
	"github.com/lastcall/lastcall/internal/testing/pgtest"
	"github.com/lastcall/lastcall/internal/testing/storetest"
	"github.com/lastcall/lastcall/internal/work"
	"github.com/lastcall/lastcall/periodic"
	"github.com/lastcall/lastcall/shutdown"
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
		"a hung renewal cancels the run in time":     through(hungRenewal),
		"a claim whose answer is lost is run":        through(lostAnswer),
		"an end that fails is written again":         through(failedEnd),
		"an end that is not recorded is reported":    through(hungAtStop),
		"a lease lost in a shutdown cancels too":     through(lostWhileStopping),
		"a stuck hook does not prolong a run":        through(lostBehindAStuckHook),
		"a long lease outlasts a long outage":        through(longLease),
		"a slow store gets every end":                onShop(slowEnds),
		"ends cost the same whatever the statistics": onShop(endsOnAnAnalyzedTable),
		"the store's clock jumps":                    onShop(storeClockJumps),
		"the store may come up later":                through(lateStore),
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
	storetest.Eventually(s, "the log gives the cause", func() bool {
		lost := a.Log("the lease was lost, and the runs under it are cancelled")
		return len(lost) > 0 && lost[0].Fields["cause"] != ""
	})
	if r := a.Call("GET", "/ready", ""); r.Status != 200 {
		s.Fatalf("%+v", r)
	}
	proxy.Heal()
	if second := s.await(2); !second.Slot.Equal(first.Slot) {
		s.Fatal("the slot was forgotten")
	}
	if report := a.Stop(); report.ExitCode != 1 {
		s.Fatal(report)
	}
}

func lostWhileStopping(s *shop, proxy *pgtest.Proxy) {
	a := s.start("v1", s.job(once, firstBlocks, periodic.Finish()))
	run := s.await(1)
	a.Signal(syscall.SIGTERM)
	proxy.Hang()
	<-run.c.Done()
	proxy.Cut()
	proxy.Heal()
	if report := a.Wait(); report.ExitCode != 1 || !errors.Is(context.Cause(run.c), ctx.ErrLeaseLost) {
		s.Fatal(report, context.Cause(run.c))
	}
}

// OnStop hooks begin only once every run has been cancelled. A listener's Stop is
// the hook that can be stuck while a run goes on.
func lostBehindAStuckHook(s *shop, proxy *pgtest.Proxy) {
	s.env["LASTCALL_BUDGET"] = "5m"
	stuck, unstick := make(chan bool), make(chan bool)
	a := s.start("v1", s.job(once, firstBlocks, periodic.Finish()), fx.Invoke(func(sd *shutdown.Coordinator) error {
		return sd.AddListener("stuck", shutdown.Listener{
			Addr:  "127.0.0.1:0",
			Serve: func(l net.Listener) error { <-stuck; return l.Close() },
			Stop:  func(context.Context) error { close(stuck); <-unstick; return nil },
		})
	}))
	run, lease := s.await(1), a.replica.Lease()
	a.Signal(syscall.SIGTERM)
	<-stuck
	proxy.Hang()
	<-run.c.Done()
	var live bool
	err := s.db.Run(s.Context(), store.SQL(`SELECT `+store.Live("$1"), lease.ID).Into(&live))
	proxy.Cut()
	proxy.Heal()
	close(unstick)
	if report := a.Wait(); err != nil || !live || !errors.Is(context.Cause(run.c), ctx.ErrLeaseLost) {
		s.Fatalf("cancelled by %v, before the lease expired: %v, %v\n%v", context.Cause(run.c), live, err, report)
	}
}

// storeClockJumps gives the database a clock of its own, through the search path.
func storeClockJumps(s *shop) {
	set := func(hours int) {
		s.ok(s.db.Script(s.Context(), fmt.Sprintf(`DELETE FROM skew; INSERT INTO skew VALUES (%d)`, hours)))
	}
	s.ok(s.db.Script(s.Context(), `CREATE TABLE skew AS SELECT 0 AS hours;
		CREATE FUNCTION statement_timestamp() RETURNS TIMESTAMPTZ STABLE LANGUAGE sql
		RETURN pg_catalog.statement_timestamp() + (SELECT hours FROM skew) * INTERVAL '1 hour'`))
	s.place.Address += "&search_path=public,pg_catalog"
	a := s.start("v1", s.job(periodic.Every(1000*time.Hour), nil))
	storetest.Eventually(s, "the task is registered", func() bool { return !a.Tasks()[0].Next.IsZero() })
	follows := func(hours int) {
		set(hours)
		storetest.Eventually(s, "the replica follows", func() bool {
			return time.Until(a.replica.Now().Time()).Round(time.Hour) == time.Duration(hours)*time.Hour
		})
	}
	follows(3000)
	s.history("succeeded")
	follows(0)
	follows(3000)
	follows(4000)
	s.history("succeeded", "succeeded")
	if first, second := s.runs()[0], s.runs()[1]; second.Slot.Sub(first.Slot) != 3000*time.Hour {
		s.Fatalf("slot %v, then %v", first.Slot, second.Slot)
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
	if report := a.Stop(); report.ExitCode != 1 || !strings.Contains(report.String(), "not recorded") {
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

func longLease(s *shop, proxy *pgtest.Proxy) {
	s.env["LASTCALL_LEASE"] = " 1M "
	s.start("v1", s.job(once, firstBlocks))
	run := s.await(1)
	proxy.Hang()
	work.Sleep(run.c, 7*time.Second, nil)
	if proxy.Heal(); run.c.Err() != nil || s.status().Tasks[0].Holder == "" {
		s.Fatal(context.Cause(run.c), s.status())
	}
}

// many starts a replica whose tasks each run once, until the gate is closed.
func (s *shop) many(tasks int, before func()) (_ *member, gate chan bool) {
	a, began := s.start("v1", noTask), make(chan bool, tasks)
	gate = make(chan bool)
	for i := range tasks {
		s.ok(a.Add(fmt.Sprint(i), yearly, func(context.Context) error { began <- true; <-gate; return nil }))
	}
	storetest.Eventually(s, "the tasks are registered", func() bool { return s.rows(`lastcall_tasks`) == tasks })
	before()
	s.ok(s.db.Run(s.Context(), store.SQL(`UPDATE lastcall_tasks SET triggered = TRUE`)))
	storetest.Eventually(s, "the tasks run", func() bool { return len(began) == tasks })
	return a, gate
}

func slowEnds(s *shop) {
	const tasks = 1600
	a, gate := s.many(tasks, func() {
		s.ok(s.db.Script(s.Context(), `CREATE FUNCTION slow() RETURNS TRIGGER LANGUAGE plpgsql AS $$ BEGIN PERFORM pg_sleep(0.8); RETURN NULL; END $$;
			CREATE TRIGGER slow AFTER INSERT ON lastcall_runs EXECUTE FUNCTION slow()`))
	})
	close(gate)
	if report := a.Stop(); report.ExitCode != 0 || s.rows(`lastcall_runs WHERE outcome = 'succeeded'`) != tasks {
		s.Fatalf("%d ends: %v", s.rows(`lastcall_runs`), report)
	}
}

// endsOnAnAnalyzedTable counts the index entries that are read, which does not depend on the machine.
func endsOnAnAnalyzedTable(s *shop) {
	const tasks = 2000
	a, gate := s.many(tasks, func() { pgtest.Exec(s, s.place.Address, `VACUUM ANALYZE`) })
	close(gate)
	a.Stop()
	var read int
	storetest.Eventually(s, "the statistics are in", func() (in bool) {
		s.ok(s.db.Run(s.Context(), store.SQL(`SELECT n_tup_ins = $1, (SELECT CAST(SUM(idx_tup_read) AS BIGINT) FROM pg_stat_user_indexes WHERE relname = 'lastcall_tasks')
			FROM pg_stat_user_tables WHERE relname = 'lastcall_runs'`, int64(tasks)).Into(&in, &read)))
		return in
	})
	if read > tasks*tasks/10 {
		s.Errorf("%d entries were read for %d tasks", read, tasks)
	}
}
