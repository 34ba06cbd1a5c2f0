package action_test

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/lastcall/lastcall/ctx"
	"github.com/lastcall/lastcall/internal/testing/pgtest"
	"github.com/lastcall/lastcall/internal/testing/storetest"
	"github.com/lastcall/lastcall/internal/work"
	"github.com/lastcall/lastcall/release/action"
	"github.com/lastcall/lastcall/runtime/runtimetest"
)

var deaths atomic.Int64

// crash makes all that runs look as if it were held by a process that has died.
func (r *replica[In, Out]) crash() {
	r.exec(`UPDATE lastcall_actions SET holder = $1 WHERE holder IS NOT NULL`, fmt.Sprintf("dead/%d/", deaths.Add(1)))
	r.store.Refresh()
}

func staleHolder(t *testing.T, p storetest.Place) {
	began, goOn, refused := make(chan int64, 2), []chan bool{nil, make(chan bool), make(chan bool)}, make(chan error, 1)
	var calls atomic.Int64
	r := serve(t, p, func(c context.Context, in string) (string, error) {
		call := calls.Add(1)
		if began <- call; in != "" {
			return in, nil
		}
		if <-goOn[call]; call == 1 {
			refused <- action.Save(c, action.Progress{Done: 1}, "stale")
			return "stale", nil
		}
		return "fresh", nil
	}, action.Concurrency(2))
	id := r.submit("")
	receive(t, began)
	r.crash()
	receive(t, began)
	close(goOn[1])
	if receive(t, refused) == nil {
		t.Error("the stale holder saved")
	}
	r.await(r.submit("ends after the stale holder, so its end was sent"), action.Succeeded)
	close(goOn[2])
	op, out := r.await(id, action.Succeeded)
	if d, err := r.runner.Inspect(t.Context(), id); err != nil || out != "fresh" || op.Progress.Done != 0 || len(d.Checkpoint) != 0 || op.Crashes != 1 || op.Attempts != 1 {
		t.Errorf("%+v, %v", d, err)
	}
}

func crashLoop(t *testing.T, p storetest.Place) {
	var calm atomic.Bool
	began := make(chan string, 100)
	r := serve(t, p, func(c context.Context, name string) (string, error) {
		if began <- name; !calm.Load() {
			<-c.Done()
			return "", c.Err()
		}
		return name, nil
	})
	bystander, culprit := r.submit("bystander"), r.submit("culprit")
	// A trial is twice as long as the last two runs, so those are aged for the sake of a slow
	// machine. A run that is to be alone first waits for as long as they lasted.
	ages := []time.Duration{time.Minute, time.Minute, 0, 2 * time.Second, 0}
	crash := func() {
		r.exec(`UPDATE lastcall_actions SET started = started - $1 WHERE holder IS NOT NULL`, ages[0].Microseconds())
		ages = ages[1:]
		r.crash()
	}
	for range 3 {
		receive(t, began)
		receive(t, began)
		crash()
	}
	for range 2 {
		if name := receive(t, began); name != "culprit" || r.summary().Running != 1 {
			t.Fatalf("%s runs, and not alone: %+v", name, r.summary())
		}
		calm.Store(r.count(`SELECT crashes FROM lastcall_actions WHERE id = $1`, culprit) == 4)
		crash()
	}
	if op, _ := r.await(bystander, action.Succeeded); op.Attempts != 1 {
		t.Errorf("%+v", op)
	}
	r.exec(`UPDATE lastcall_actions SET due = 1`) // skips the wait before it fails
	if op, _ := r.await(culprit, action.Failed); op.Error != "the process died 5 times while running it" || len(began) != 1 {
		t.Errorf("%+v", op)
	}
}

func lostLease(t *testing.T, p storetest.Place) {
	run, began, causes := blocks()
	r := serve(t, p, run, action.Retry(0, 0))
	standby(t, p, run) // which may count a crash before the holder can excuse it
	id := r.submit("")
	last := receive(t, began)
	for range 6 {
		r.exec(`UPDATE lastcall_replicas SET expires = 1 WHERE id = $1`, r.store.Lease().ID)
		r.store.Refresh()
		next := receive(t, began)
		if cause := receive(t, causes); !errors.Is(cause, ctx.ErrLeaseLost) || next.Token <= last.Token || next.Attempt != 1 || next.ID != last.ID {
			t.Fatalf("%+v after %+v, cancelled by %v", next, last, cause)
		}
		last = next
	}
	storetest.Eventually(t, "no crash is counted", func() bool { op, _ := r.await(id, action.Running); return op.Crashes == 0 })
}

func stubborn(t *testing.T, p storetest.Place) {
	began, exited := make(chan bool, 1), make(chan bool)
	defer close(exited)
	old := start(t, p, runtimetest.Env{"LASTCALL_BUDGET": "100ms", "LASTCALL_CLOSE_GRACE": "6s"}, func(context.Context, string) (string, error) {
		began <- true
		<-exited
		return "old", nil
	}, []action.Option{action.Timeout(time.Millisecond)})
	id := old.submit("new")
	receive(t, began)
	storetest.Eventually(t, "it is warned of", func() bool { return len(old.Log("action is still running after its timeout")) > 0 })
	next, lease := serve(t, p, echo[string]), old.store.Lease().ID
	if report := old.Stop(); report.ExitCode != 1 || !strings.Contains(old.Output(), "action job") {
		t.Errorf("%+v", report)
	}
	if op, _, err := next.Get(t.Context(), id); err != nil || op.Replica != lease || next.count(`SELECT COUNT(*) FROM lastcall_replicas WHERE id = $1`, lease) != 1 {
		t.Fatalf("it was let go while it ran: %+v, %v", op, err)
	}
	next.exec(`DELETE FROM lastcall_replicas WHERE id = $1`, lease)
	if op, out := next.await(id, action.Succeeded); out != "new" || op.Crashes != 0 {
		t.Errorf("%q from %+v", out, op)
	}
}

func TestAFailingNetwork(t *testing.T) {
	t.Parallel()
	server := pgtest.Start(t)
	storetest.Suite{
		"a claim whose answer was lost is let go": lostAnswer,
		"an outage uses up no attempt":            outage,
		"many runs lose their lease at once":      manyLost,
		"a slow submission keeps its claim":       slowSubmission,
	}.On(t, func(t *testing.T) storetest.Place {
		return storetest.Place{Address: server.Database(t), Server: server}
	})
}

// The claim's trigger waits for a lock, so the test can cut the line between request and answer.
// It ignores the cancellation that pgx then sends, which would undo the claim.
func lostAnswer(t *testing.T, p storetest.Place) {
	proxy := p.Server.Proxy(t, p.Address)
	watcher := standby(t, p, echo[string])
	r := serve(t, storetest.Place{Address: proxy.URL, Server: p.Server}, echo[string], action.Retry(0, 0))
	pgtest.Exec(t, p.Address, `CREATE TABLE gate (open BOOLEAN);
		CREATE FUNCTION wait() RETURNS TRIGGER LANGUAGE plpgsql AS $$ BEGIN
			LOOP BEGIN
				WHILE NOT EXISTS (SELECT FROM gate) LOOP PERFORM pg_sleep(0.01); END LOOP; RETURN NULL;
			EXCEPTION WHEN query_canceled THEN NULL; END; END LOOP; END $$;
		CREATE CONSTRAINT TRIGGER wait AFTER INSERT OR UPDATE ON lastcall_actions INITIALLY DEFERRED
			FOR EACH ROW WHEN (NEW.state = 'running' AND NEW.token = 1) EXECUTE FUNCTION wait()`)
	for _, through := range []*replica[string, string]{watcher, r} { // claimed from the queue, and as it is submitted
		watcher.exec(`DELETE FROM gate`)
		submitted := make(chan bool)
		go func() { _, _ = through.Submit(t.Context(), "tea"); close(submitted) }()
		storetest.Eventually(t, "the claim is on its way", func() bool {
			return watcher.count(`SELECT COUNT(*) FROM pg_stat_activity WHERE wait_event = 'PgSleep' AND datname = current_database()`) > 0
		})
		proxy.Cut()
		<-submitted
		watcher.exec(`INSERT INTO gate VALUES (TRUE)`)
		storetest.Eventually(t, "it has run", func() bool {
			return watcher.count(`SELECT COUNT(*) FROM pg_stat_activity WHERE wait_event = 'PgSleep' AND datname = current_database()`) == 0 &&
				watcher.count(`SELECT COUNT(*) FROM lastcall_actions WHERE state <> 'succeeded' OR attempts <> 1 OR crashes <> 0`) == 0
		})
	}
	if watcher.count(`SELECT COUNT(*) FROM lastcall_actions WHERE token > 1`) == 0 {
		t.Error("no claim was committed without its answer")
	}
}

func outage(t *testing.T, p storetest.Place) {
	proxy := p.Server.Proxy(t, p.Address)
	began, hung, stopped := make(chan bool, 3), make(chan struct{}), make(chan error, 2)
	r := serve(t, storetest.Place{Address: proxy.URL, Server: p.Server}, func(c context.Context, how string) (string, error) {
		if work.Closed(hung) {
			return how, nil
		}
		began <- true
		err := errors.New("the action's own query failed")
		if <-hung; how == "saves" {
			err = action.Report(c, action.Progress{Done: 1})
			stopped <- err
		}
		return "", err
	}, action.Retry(0, 0))
	saves, fails := r.submit("saves"), r.submit("fails")
	receive(t, began)
	receive(t, began)
	proxy.Hang()
	close(hung)

	c, cancel := context.WithTimeout(t.Context(), 100*time.Millisecond)
	defer cancel()
	w := httptest.NewRecorder()
	if r.Accept(w, httptest.NewRequestWithContext(c, http.MethodPost, "/", nil), "/jobs", ""); w.Code != http.StatusServiceUnavailable {
		t.Errorf("answered %d without a store", w.Code)
	}
	if err := receive(t, stopped); !errors.Is(err, ctx.ErrLeaseLost) {
		t.Error(err)
	}
	proxy.Cut()
	proxy.Heal()
	for _, id := range []string{saves, fails} {
		if op, _ := r.await(id, action.Succeeded); op.Attempts != 1 || op.Crashes != 0 {
			t.Errorf("%+v", op)
		}
	}
}

// Handing it back would put it behind the next submission.
func slowSubmission(t *testing.T, p storetest.Place) {
	r := serve(t, p, func(c context.Context, _ string) (int64, error) {
		run, _ := ctx.RunOf(c)
		return run.Token, nil
	})
	pgtest.Exec(t, p.Address, `CREATE FUNCTION slow() RETURNS TRIGGER LANGUAGE plpgsql AS $$ BEGIN PERFORM pg_sleep(0.3); RETURN NEW; END $$;
		CREATE TRIGGER slow BEFORE INSERT ON lastcall_actions FOR EACH ROW EXECUTE FUNCTION slow()`)
	for range 5 { // a check can come between the commit and its answer
		if _, token := r.await(r.submit(""), action.Succeeded); token == 1 {
			return
		}
	}
	t.Error("every slow submission was handed back")
}

// Uncounting a lease and ending its runs write the same rows, in different orders.
func manyLost(t *testing.T, p storetest.Place) {
	const n = 100
	began := make(chan bool, 3*n)
	r := serve(t, p, func(c context.Context, _ string) (string, error) {
		began <- true
		<-c.Done()
		return "", c.Err()
	}, action.Concurrency(n))
	pgtest.Exec(t, p.Address, `CREATE FUNCTION slow() RETURNS TRIGGER LANGUAGE plpgsql AS $$ BEGIN PERFORM pg_sleep(0.002); RETURN NEW; END $$;
		CREATE TRIGGER slow BEFORE UPDATE ON lastcall_actions FOR EACH ROW WHEN (OLD.state = 'running') EXECUTE FUNCTION slow()`)
	r.exec(fmt.Sprintf(`INSERT INTO lastcall_actions (id, service, kind, state, created, due, input)
		SELECT md5(CAST(n AS TEXT)), 'shop', 'job', 'pending', n, n, '""' FROM generate_series(1, %d) n`, n))
	for range n {
		receive(t, began)
	}
	r.exec(`UPDATE lastcall_replicas SET expires = 1`)
	r.store.Refresh()
	for range n {
		receive(t, began)
	}
	if pgtest.Exec(t, p.Address, `DROP TRIGGER slow ON lastcall_actions`); strings.Contains(r.Output(), "deadlock") {
		t.Error(r.Log("the store is failing"))
	}
}
