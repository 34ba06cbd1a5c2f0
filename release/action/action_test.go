package action_test

import (
	"context"
	"errors"
	"fmt"
	"runtime"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"go.uber.org/fx"

	"github.com/lastcall/lastcall/ctx"
	"github.com/lastcall/lastcall/internal/store"
	"github.com/lastcall/lastcall/internal/testing/storetest"
	"github.com/lastcall/lastcall/release"
	"github.com/lastcall/lastcall/release/action"
	"github.com/lastcall/lastcall/runtime/runtimetest"
)

func TestConformance(t *testing.T) {
	t.Parallel()
	suite := storetest.Suite{
		"an operation runs and is listed":     runsAndIsListed,
		"a deploy hands back, uncounted":      deployHandsBack,
		"a demotion hands back, uncounted":    demotionHandsBack,
		"failures are retried, then final":    retries,
		"each way of failing is recorded":     failures,
		"concurrency is bounded":              boundedConcurrency,
		"a backlog is worked off in batches":  backlog,
		"a cancellation is final":             cancellation,
		"an unknown kind waits, and is shown": unknownKind,
		"services do not meet":                servicesAreApart,
		"retention spares the unfinished":     retention,
		"a key returns the first operation":   idempotency,
		"odd input is kept or refused":        oddInput,
		"a transaction decides":               inTransaction,
		"a submission waits for no poll":      noPoll,
		"the handler keeps secrets":           handler,
		"a stale holder cannot write":         staleHolder,
		"only the culprit of crashes fails":   crashLoop,
		"a lost lease is no crash":            lostLease,
		"a stubborn run keeps its lease":      stubborn,
		"a report does not displace a save":   reportsBesideSaves,
		"operations start in order":           inOrder,
		"a retry only ever brings forward":    retryKeepsThePlace,
	}
	// All at once, under the race detector, they would starve each other's leases.
	turns := make(chan bool, 6)
	for name, test := range suite {
		suite[name] = func(t *testing.T, p storetest.Place) {
			turns <- true
			t.Cleanup(func() { <-turns })
			test(t, p)
		}
	}
	suite.Run(t)
}

func runsAndIsListed(t *testing.T, p storetest.Place) {
	r := serve(t, p, echo[string])
	id := r.submit("tea", action.Key("k"))
	op, out := r.await(id, action.Succeeded)
	if out != "tea" || op.Attempts != 1 || op.Kind != "job" || op.Ended.Before(op.Started) || op.Started.Before(op.Created) {
		t.Errorf("%q from %+v", out, op)
	}
	if s := r.summary(); s != (action.KindSummary{Kind: "job", Known: true, Succeeded: 1}) {
		t.Errorf("%+v", s)
	}
	if ops, err := r.runner.List(t.Context(), action.Filter{}); err != nil || len(ops) != 1 || ops[0] != op {
		t.Errorf("%+v, %v", ops, err)
	}
}

func deployHandsBack(t *testing.T, p storetest.Place) {
	began := make(chan bool, 1)
	resume := func(c context.Context, _ string) (int, error) {
		if at, err := action.Checkpoint[int](c); at > 0 || err != nil {
			return at, err
		}
		began <- true
		<-c.Done()
		if cause := context.Cause(c); !errors.Is(cause, ctx.ErrShutdown) {
			t.Errorf("cancelled by %v", cause)
		}
		return 0, errors.Join(c.Err(), action.Save(c, action.Progress{Done: 7}, 7))
	}
	old, watcher := serve(t, p, resume, action.Retry(0, 0)), standby(t, p, resume)
	id := watcher.submit("")
	receive(t, began)
	if report := old.Stop(); report.ExitCode != 0 {
		t.Error(report)
	}
	if op, _, err := watcher.Get(t.Context(), id); err != nil || op.State != action.Pending || op.Attempts+op.Crashes != 0 || op.Progress.Done != 7 {
		t.Fatalf("%+v, %v", op, err)
	}
	if op, out := serve(t, p, resume, action.Retry(0, 0)).await(id, action.Succeeded); out != 7 || op.Attempts != 1 {
		t.Errorf("%d from %+v", out, op)
	}
}

// blocks tells of its start, and of the cause of its cancellation.
func blocks() (run func(context.Context, string) (string, error), began chan ctx.Run, causes chan error) {
	began, causes = make(chan ctx.Run, 100), make(chan error, 100)
	return func(c context.Context, _ string) (string, error) {
		details, _ := ctx.RunOf(c)
		began <- details
		<-c.Done()
		causes <- context.Cause(c)
		return "", c.Err()
	}, began, causes
}

func demotionHandsBack(t *testing.T, p storetest.Place) {
	run, began, causes := blocks()
	as := func(name string, run func(context.Context, string) (string, error)) *replica[string, string] {
		return start(t, p, runtimetest.Env{"LASTCALL_RELEASE": name}, run, []action.Option{action.Retry(0, 0)}, release.FromStore())
	}
	blue, green := as("blue", run), as("green", echo)
	promote := func(name string) {
		_, err := store.Promote(t.Context(), blue.store.DB, "shop", name, true)
		must(t, err)
	}
	promote("blue")
	id := green.submit("tea")
	receive(t, began)
	promote("green")
	if op, out := blue.await(id, action.Succeeded); out != "tea" || op.Attempts != 1 || op.Crashes != 0 || !errors.Is(receive(t, causes), ctx.ErrDemoted) {
		t.Errorf("%q from %+v", out, op)
	}
}

type observer chan observed

type observed struct {
	text  string
	token int64
}

func (o observer) Observe(c context.Context, run ctx.Run) (context.Context, func(ctx.Outcome, error)) {
	return c, func(outcome ctx.Outcome, _ error) {
		o <- observed{fmt.Sprintf("%s %s %d %s", run.Kind, run.Name, run.Attempt, outcome), run.Token}
	}
}

func retries(t *testing.T, p storetest.Place) {
	var calls atomic.Int64
	r := serve(t, p, func(c context.Context, _ string) (int64, error) {
		first, _ := action.Checkpoint[int64](c)
		if n := calls.Add(1); n < 4 {
			return 0, errors.Join(errors.New("no \x00\xff luck"), action.Save(c, action.Progress{}, n), action.Report(c, action.Progress{Done: n}))
		}
		return first, nil
	}, action.Retry(2, 50*time.Millisecond))
	seen := make(observer, 10)
	r.runner.Observe(seen)
	id := r.submit("")
	if op, _ := r.await(id, action.Failed); op.Attempts != 3 || op.Error != "no \uFFFD\uFFFD luck" || op.Ended.Sub(op.Created) < 150*time.Millisecond {
		t.Errorf("%+v", op)
	}
	_, err := r.runner.Retry(t.Context(), id)
	must(t, err)
	if op, checkpoint := r.await(id, action.Succeeded); op.Attempts != 1 || op.Error != "" || checkpoint != 3 {
		t.Errorf("%d from %+v", checkpoint, op)
	}
	var last observed // tokens only rise: a slow submission uses one up without running
	for _, want := range []string{"1 failed", "2 failed", "3 failed", "1 succeeded"} {
		got := receive(t, seen)
		if got.text != "action job "+want || got.token <= last.token {
			t.Errorf("observed %v after %v, want %q", got, last, want)
		}
		last = got
	}
}

func retryKeepsThePlace(t *testing.T, p storetest.Place) {
	r := standby(t, p, echo[string])
	first, second := r.submit(""), r.submit("")
	before, _ := r.await(first, action.Pending)
	if op, err := r.runner.Retry(t.Context(), first); err != nil || op != before {
		t.Errorf("%+v became %+v: %v", before, op, err)
	}
	r.exec(`UPDATE lastcall_actions SET due = due + 3600000000 WHERE id = $1`, second)
	if op, err := r.runner.Retry(t.Context(), second); err != nil || op.Due.Sub(op.Created) >= time.Hour {
		t.Errorf("the backoff goes on: %+v, %v", op, err)
	}
}

func failures(t *testing.T, p storetest.Place) {
	huge := strings.Repeat("x", action.MaxSize)
	r := serve(t, p, func(c context.Context, how string) (string, error) {
		switch how {
		case "permanent":
			return "", fmt.Errorf("wrapped: %w", action.Permanent(errors.New("no such customer")))
		case "long":
			return "", errors.New(strings.Repeat("step: ", 400) + "disk full")
		case "panic":
			panic("oops")
		case "exit":
			runtime.Goexit()
		case "checkpoint":
			return "", action.Save(c, action.Progress{}, huge)
		case "result":
			return huge, nil
		}
		return how, nil
	}, action.Retry(1, time.Millisecond))
	r.exec(`INSERT INTO lastcall_actions (id, service, kind, state, created, due, input) VALUES ('old', 'shop', 'job', 'pending', 1, 1, '{"a": 1}')`)
	for id, want := range map[string]string{
		"old":                  "1 decode the input as string: json: cannot unmarshal object",
		r.submit("permanent"):  "1 wrapped: no such customer",
		r.submit("panic"):      "2 panic: oops",
		r.submit("exit"):       "2 its goroutine exited",
		r.submit("checkpoint"): "1 the checkpoint is too large: 1048578 bytes of JSON, and the limit is 1048576",
		r.submit("result"):     "1 the result is too large",
	} {
		if op, _ := r.await(id, action.Failed); !strings.HasPrefix(fmt.Sprint(op.Attempts, " ", op.Error), want) {
			t.Errorf("want %q: %+v", want, op)
		}
	}
	if op, _ := r.await(r.submit("long"), action.Failed); !strings.HasSuffix(op.Error, "step: disk full") || len(op.Error) > 2100 {
		t.Errorf("a long error is stored as %q", op.Error)
	}
	for _, none := range []action.SubmitOption{action.InTx(nil), action.InPgxTx(pgx.Tx(nil)), action.InPgxTx((*pgxpool.Tx)(nil))} {
		if _, err := r.Submit(t.Context(), "", none); !errors.Is(err, action.ErrInvalid) || !strings.Contains(err.Error(), "it is nil") {
			t.Errorf("a nil transaction gives %v", err)
		}
	}
	r.await(r.submit("fine"), action.Succeeded)
	r.Stop()

	endless, _, _ := blocks()
	r = serve(t, p, endless, action.Retry(1, time.Millisecond), action.Timeout(time.Millisecond))
	if op, _ := r.await(r.submit(""), action.Failed); op.Attempts != 2 || !strings.HasPrefix(op.Error, "timed out after 1ms") {
		t.Errorf("%+v", op)
	}
}

func boundedConcurrency(t *testing.T, p storetest.Place) {
	const submitters, each, limit = 4, 25, 3
	var ran sync.Map
	var full sync.WaitGroup
	full.Add(2 * limit)
	bounded := func() func(context.Context, int) (int, error) {
		var running, calls atomic.Int64
		return func(_ context.Context, n int) (int, error) {
			defer running.Add(-1)
			if _, twice := ran.LoadOrStore(n, true); running.Add(1) > limit || twice {
				t.Errorf("%d ran twice (%v), or over the limit", n, twice)
			}
			if calls.Add(1) <= limit {
				full.Done()
			}
			full.Wait() // both replicas use all their places
			return n, nil
		}
	}
	r, _ := serve(t, p, bounded(), action.Concurrency(limit)), serve(t, p, bounded(), action.Concurrency(limit))
	var submitting sync.WaitGroup
	for i := range submitters {
		submitting.Go(func() {
			for j := range each {
				if _, err := r.Submit(t.Context(), i*each+j); err != nil {
					t.Error(err)
				}
			}
		})
	}
	submitting.Wait()
	storetest.Eventually(t, "all have succeeded", func() bool { return r.summary().Succeeded == submitters*each })
}

func backlog(t *testing.T, p storetest.Place) {
	const n = 300
	var calls atomic.Int64
	r := serve(t, p, func(c context.Context, i int) (int, error) {
		calls.Add(1)
		if run, _ := ctx.RunOf(c); i%3 == 0 && run.Attempt == 1 {
			return 0, errors.New("once more")
		}
		return i, nil
	}, action.Concurrency(100), action.Retry(1, time.Millisecond))
	r.exec(fmt.Sprintf(`WITH RECURSIVE s (n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM s WHERE n < %d)
		INSERT INTO lastcall_actions (id, service, kind, state, created, due, input)
		SELECT 'op' || n, 'shop', 'job', 'pending', n, n, CAST(n AS TEXT) FROM s`, n))
	storetest.Eventually(t, "all have succeeded", func() bool { return r.summary().Succeeded == n })
	if wrong := r.count(`SELECT COUNT(*) FROM lastcall_actions WHERE result <> input`); wrong > 0 || calls.Load() != n+n/3 {
		t.Errorf("%d wrong results, from %d calls", wrong, calls.Load())
	}
}

func cancellation(t *testing.T, p storetest.Place) {
	began, stopped := make(chan string, 10), make(chan error, 10)
	run := func(c context.Context, in string) (string, error) {
		if began <- in; in == "running" {
			<-c.Done()
			stopped <- context.Cause(c)
			stopped <- action.Report(c, action.Progress{Done: 1})
		}
		return "too late", nil
	}
	holder, other := serve(t, p, run, action.Concurrency(1)), standby(t, p, run)
	running := holder.submit("running")
	receive(t, began)
	pending := holder.submit("pending")
	for _, id := range []string{pending, running, running} {
		if op, err := other.Cancel(t.Context(), id); err != nil || op.State != action.Cancelled {
			t.Fatalf("%+v, %v", op, err)
		}
	}
	for range 2 {
		if err := receive(t, stopped); !errors.Is(err, action.ErrCancelled) || !errors.Is(err, context.Canceled) {
			t.Errorf("stopped by %v", err)
		}
	}
	last, _ := holder.await(holder.submit("last"), action.Succeeded)
	if op, err := other.Cancel(t.Context(), last.ID); !errors.Is(err, action.ErrState) || op != last || receive(t, began) != "last" {
		t.Errorf("%+v, %v", op, err)
	}
	if op, err := other.runner.Retry(t.Context(), running); !errors.Is(err, action.ErrState) || op.State != action.Cancelled || op.Progress.Done != 0 {
		t.Errorf("%+v, %v", op, err)
	}
}

func unknownKind(t *testing.T, p storetest.Place) {
	var added *action.Kind[int, int]
	old := serve(t, p, echo[string])
	start(t, p, runtimetest.Env{"LASTCALL_ROLE": "standby"}, echo[string], nil, action.Func("new", echo[int]), fx.Populate(&added))
	op, err := added.Submit(t.Context(), 1)
	must(t, err)
	old.await(old.submit("later"), action.Succeeded)
	if all, err := old.runner.Summary(t.Context()); err != nil || all[1] != (action.KindSummary{Kind: "new", Pending: 1, OldestPending: op.Created}) {
		t.Fatalf("%+v, %v", all, err)
	}
	if _, err := old.Cancel(t.Context(), op.ID); !errors.Is(err, action.ErrNotFound) {
		t.Errorf("one kind reached another's operation: %v", err)
	}
	start(t, p, nil, echo[string], nil, action.Func("new", echo[int]))
	storetest.Eventually(t, "it has run", func() bool {
		all, err := old.runner.Summary(t.Context())
		return err == nil && all[1] == action.KindSummary{Kind: "new", Known: true, Succeeded: 1}
	})
}

func servicesAreApart(t *testing.T, p storetest.Place) {
	shop, bank := standby(t, p, echo[string]), start(t, p, runtimetest.Env{"LASTCALL_SERVICE": "bank"}, echo[string], nil)
	id := shop.submit("a", action.Key("k"))
	bank.await(bank.submit("b", action.Key("k")), action.Succeeded)
	if _, err := bank.runner.Cancel(t.Context(), id); !errors.Is(err, action.ErrNotFound) {
		t.Error(err)
	}
	if s := shop.summary(); s.Pending != 1 || s.Known || s.Succeeded != 0 {
		t.Errorf("%+v", s)
	}
}

func retention(t *testing.T, p storetest.Place) {
	db := p.Open(t)
	must(t, store.Prepare(t.Context(), db))
	add := func(prefix string, n int, state action.State, ended string) store.Stmt {
		return store.SQL(fmt.Sprintf(`WITH RECURSIVE s (n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM s WHERE n < %d)
			INSERT INTO lastcall_actions (id, service, kind, state, created, due, ended, input)
			SELECT '%s' || n, 'shop', 'job', '%s', 1, 1, %s, '""' FROM s`, n, prefix, state, ended))
	}
	const hourAgo = `{now} - 3600000000`
	must(t, db.Run(t.Context(), add("old", 2100, action.Succeeded, "n"), add("kept", 30, action.Succeeded, hourAgo),
		add("failed", 5, action.Failed, hourAgo), add("waits", 3, action.Pending, "NULL")))
	r := standby(t, p, echo[string])
	counts := func(pending, succeeded, failed int64) {
		t.Helper()
		storetest.Eventually(t, "the rest are removed", func() bool {
			return r.count(`SELECT COUNT(*) FROM lastcall_actions`) == int(pending+succeeded+failed) &&
				r.count(`SELECT CAST(SUM(tally) AS BIGINT) FROM lastcall_action_tallies`) == int(succeeded+failed)
		})
		if s := r.summary(); s.Pending != pending || s.Succeeded != succeeded || s.Failed != failed {
			t.Errorf("%+v", s)
		}
	}
	counts(3, 30, 5)
	for range 2 {
		_, err := r.runner.Retry(t.Context(), "failed1")
		must(t, err)
	}
	counts(4, 30, 4)
	standby(t, p, echo[string], action.Retention(time.Second))
	counts(4, 0, 0)
}
