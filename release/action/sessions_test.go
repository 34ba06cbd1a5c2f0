package action_test

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"github.com/jackc/pgx/v5"

	"github.com/lastcall/lastcall/internal/store"
	"github.com/lastcall/lastcall/internal/testing/need"
	"github.com/lastcall/lastcall/internal/testing/pgtest"
	"github.com/lastcall/lastcall/internal/testing/storetest"
	"github.com/lastcall/lastcall/release/action"
	"github.com/lastcall/lastcall/runtime/runtimetest"
)

// These tests put the store beside other users of its database.

func TestBesideOtherSessions(t *testing.T) {
	t.Parallel()
	server := pgtest.Start(t, "autovacuum=off", "max_prepared_transactions=1")
	storetest.Suite{
		"a transaction finds the store's schema": searchPath,
		"another database is refused":            anotherDatabase,
		"a commit wakes, without a NOTIFY in it": commitWakes,
		"a key that is held keeps nothing back":  heldKey,
		"a silent submission keeps nothing back": silentSubmission,
		"an end passes over a locked row":        lockedEnd,
		"an end that is not recorded is told of": unrecordedEnd,
		"an old snapshot costs little":           oldSnapshot,
	}.On(t, func(t *testing.T) storetest.Place {
		return storetest.Place{Address: server.Database(t), Server: server}
	})
}

// begin begins a transaction of the author's.
func begin(t *testing.T, url, sql string) pgx.Tx {
	conn, err := pgx.Connect(t.Context(), url)
	must(t, err)
	t.Cleanup(func() { _ = conn.Close(context.Background()) })
	tx, err := conn.Begin(t.Context())
	must(t, err)
	_, err = tx.Exec(t.Context(), sql)
	must(t, err)
	return tx
}

func searchPath(t *testing.T, p storetest.Place) {
	pgtest.Exec(t, p.Address, `CREATE SCHEMA "Ops {schema} $1"`)
	r := serve(t, storetest.Place{Address: p.Address + `&search_path=%22Ops%20%7Bschema%7D%20%241%22`, Server: p.Server}, echo[string])
	for range 2 { // without, and then with, another store's tables on its own path
		tx := begin(t, p.Address, `SELECT 1`)
		id := r.submit("tea", action.InPgxTx(tx), action.Key("k"))
		must(t, tx.Commit(t.Context()))
		r.await(id, action.Succeeded)
		must(t, store.Prepare(t.Context(), p.Open(t)))
	}
	pgtest.Exec(t, p.Address, `DO $$ BEGIN ASSERT NOT EXISTS (SELECT FROM lastcall_actions); END $$`)
}

func anotherDatabase(t *testing.T, p storetest.Place) {
	// The other server's database has the same name as the store's.
	server, other := pgtest.Start(t), pgtest.Start(t)
	r := serve(t, storetest.Place{Address: server.Database(t), Server: server}, echo[string])
	empty, twin, sibling := p.Address, other.Database(t), server.Database(t)
	for _, url := range []string{twin, sibling} {
		must(t, store.Prepare(t.Context(), storetest.Place{Address: url, Server: server}.Open(t)))
	}
	for _, url := range []string{empty, twin, sibling} {
		if _, err := r.Submit(t.Context(), "tea", action.InPgxTx(begin(t, url, `SELECT 1`))); !errors.Is(err, store.ErrElsewhere) {
			t.Errorf("%s: %v", url, err)
		}
	}

	// A server that has restarted is still the same one.
	server.Stop()
	server.Resume()
	tx := begin(t, strings.Replace(sibling, "test2", "test1", 1), `SELECT 1`)
	id := r.submit("tea", action.InPgxTx(tx))
	must(t, tx.Commit(t.Context()))
	r.await(id, action.Succeeded)
}

// commitWakes has a standby submit, so that the news has to cross the store.
func commitWakes(t *testing.T, p storetest.Place) {
	other := standby(t, p, echo[int])
	startsWithoutPolls(t, p, func(_ *replica[int, int], i int) {
		tx := begin(t, p.Address, `SELECT 1`)
		for range 2 { // the second finds the first
			other.submit(i, action.InPgxTx(tx), action.Key(fmt.Sprint(i)))
		}
		_, err := tx.Exec(t.Context(), `PREPARE TRANSACTION 'p'`) // which PostgreSQL refuses after a NOTIFY
		must(t, err)
		pgtest.Exec(t, p.Address, `COMMIT PREPARED 'p'`)
	})
}

func heldKey(t *testing.T, p storetest.Place) {
	r := serve(t, p, echo[string])
	tx := begin(t, p.Address, `SELECT 1`)
	id := r.submit("tea", action.InPgxTx(tx), action.Key("k"))
	var retries sync.WaitGroup
	for range 12 {
		retries.Go(func() {
			if op, err := r.Submit(t.Context(), "tea", action.Key("k")); err != nil || op.ID != id {
				t.Errorf("%+v, %v", op, err)
			}
		})
	}
	storetest.Eventually(t, "they wait", func() bool {
		return r.count(`SELECT COUNT(*) FROM pg_stat_activity WHERE wait_event_type = 'Lock' AND datname = current_database()`) > 0
	})
	r.await(r.submit("other"), action.Succeeded)
	must(t, tx.Commit(t.Context()))
	retries.Wait()
}

func silentSubmission(t *testing.T, p storetest.Place) {
	proxy, ran := p.Server.Proxy(t, p.Address), make(chan string, 1)
	r := serve(t, storetest.Place{Address: proxy.URL, Server: p.Server},
		func(_ context.Context, in string) (string, error) { ran <- in; return in, nil }, action.Concurrency(1))
	r.await(r.submit("first"), action.Succeeded)
	receive(t, ran)
	answered := make(chan bool)
	proxy.Withhold("unanswered", 0)
	go func() { _, _ = r.Submit(t.Context(), "unanswered"); close(answered) }()
	receive(t, ran)
	select {
	case <-answered:
		t.Error("it ran only when the submission had given up")
	default:
	}
	proxy.EndSilence()
	<-answered
}

// gated is an action that returns when it is told to.
func gated() (run func(context.Context, string) (string, error), began chan bool, finish chan bool) {
	began, finish = make(chan bool, 10), make(chan bool)
	return func(_ context.Context, in string) (string, error) {
		if in == "gated" {
			began <- true
			<-finish
		}
		return in, nil
	}, began, finish
}

func lockedEnd(t *testing.T, p storetest.Place) {
	run, began, finish := gated()
	r := serve(t, p, run, action.Concurrency(1))
	id := r.submit("gated")
	receive(t, began)
	tx := begin(t, p.Address, `SELECT FROM lastcall_actions FOR UPDATE`)
	close(finish)
	r.await(r.submit("other"), action.Succeeded)
	must(t, tx.Commit(t.Context()))
	if op, _ := r.await(id, action.Succeeded); op.Attempts != 1 || len(began) > 0 {
		t.Errorf("%+v", op)
	}
}

func unrecordedEnd(t *testing.T, p storetest.Place) {
	run, began, finish := gated()
	r := start(t, p, runtimetest.Env{"LASTCALL_BUDGET": "2s", "LASTCALL_CLOSE_GRACE": "2s"}, run, nil)
	r.submit("gated")
	receive(t, began)
	begin(t, p.Address, `SELECT FROM lastcall_actions FOR UPDATE`)
	close(finish)
	if report := r.Stop(); report.ExitCode != 1 || !strings.Contains(report.String(), "not recorded") {
		t.Error(report)
	}
}

// oldSnapshot counts the index entries that claims read, which does not depend on the machine.
func oldSnapshot(t *testing.T, p storetest.Place) {
	const n, batch = 4000, 10
	db := p.Open(t)
	must(t, store.Prepare(t.Context(), db))
	must(t, db.Script(t.Context(), fmt.Sprintf(`INSERT INTO lastcall_actions (id, service, kind, state, created, due, input)
		SELECT 'op' || n, 'shop', 'job', 'pending', n, n + 1, '0' FROM generate_series(1, %d) n`, n)))
	begin(t, p.Address, `SET TRANSACTION ISOLATION LEVEL REPEATABLE READ; SELECT 1`)
	r := serve(t, p, echo[int], action.Concurrency(batch))
	r.await(fmt.Sprint("op", n), action.Succeeded)

	// One that takes its place behind where the queue is being read is still found.
	r.exec(`INSERT INTO lastcall_actions (id, service, kind, state, created, due, input) VALUES ('late', 'shop', 'job', 'pending', 1, 1, '0')`)
	r.await("late", action.Succeeded)
	r.Stop()
	var read int
	storetest.Eventually(t, "the statistics are in", func() bool {
		must(t, db.Run(t.Context(), store.SQL(`SELECT idx_tup_read FROM pg_stat_user_indexes WHERE indexrelname = 'lastcall_actions_pending'`).Into(&read)))
		return read >= n
	})
	if fromTheStart := n * n / batch; read > fromTheStart/4 {
		t.Errorf("%d entries were read; reading from the start each time takes %d", read, fromTheStart)
	}
}

func inOrder(t *testing.T, p storetest.Place) {
	const n = 200
	ran := make(chan int, n)
	r := serve(t, p, func(_ context.Context, i int) (int, error) { ran <- i; return i, nil }, action.Concurrency(1))
	other := standby(t, p, echo[int])
	for i := range n {
		[]*replica[int, int]{r, r, other}[i%3].submit(i)
	}
	for i := range n {
		if got := receive(t, ran); got != i {
			t.Fatalf("%d ran in place of %d", got, i)
		}
	}
}

func TestATransactionOnSQLite(t *testing.T) {
	t.Parallel()
	dir := storetest.InMemory(t)
	path, other := filepath.Join(dir, "store.db"), filepath.Join(dir, "other.db")
	r := serve(t, storetest.Place{Address: path}, echo[string])
	must(t, store.Prepare(t.Context(), storetest.Place{Address: other}.Open(t)))
	submit := func(file, first string) (action.Operation, error) {
		db, err := sql.Open("sqlite", file+"?_pragma=busy_timeout(30000)")
		must(t, err)
		defer db.Close()
		db.SetMaxOpenConns(1)
		_, err = db.Exec(first)
		must(t, err)
		tx, err := db.Begin()
		must(t, err)
		defer func() { must(t, tx.Commit()) }()
		return r.Submit(t.Context(), "tea", action.InTx(tx))
	}
	if _, err := submit(other, `SELECT 1`); !errors.Is(err, store.ErrElsewhere) {
		t.Error(err)
	}
	op, err := submit(other, `ATTACH '`+path+`' AS "the store"`)
	must(t, err)
	r.await(op.ID, action.Succeeded)
	for range 50 { // a deferred transaction, while the store writes too
		_, err := submit(path, `SELECT 1`)
		must(t, err)
	}
}

func TestADeletedFileTakesNoSubmission(t *testing.T) {
	t.Parallel()
	// Each waits for a stop to give up on its store, so they run at once, whatever -parallel says.
	var files sync.WaitGroup
	defer files.Wait()
	for _, suffix := range []string{"", "-wal", "-shm"} {
		files.Go(func() { t.Run("store.db"+suffix, func(t *testing.T) { deletedFile(t, suffix) }) })
	}
}

func deletedFile(t *testing.T, suffix string) {
	p := storetest.Place{Address: filepath.Join(t.TempDir(), "store.db")}
	r := serve(t, p, echo[string])
	if err := os.Remove(p.Address + suffix); err != nil {
		t.Skip("this system keeps a file that is open: ", err)
	}
	if _, err := r.Submit(t.Context(), "tea"); err == nil || !strings.Contains(err.Error(), "store.db"+suffix+" was deleted") {
		t.Error(err)
	}
	storetest.Eventually(t, "the log says why", func() bool { return strings.Contains(r.Output(), "was deleted") })
	next := serve(t, p, echo[string])
	id := next.submit("tea")
	r.Stop()
	next.await(id, action.Succeeded)
}

func TestPollersShareAFewConnections(t *testing.T) {
	t.Parallel()
	if _, err := os.Stat("/proc/self/fd"); err != nil {
		need.Missing(t, "needs /proc, to count open files")
	}
	path := filepath.Join(storetest.InMemory(t), "store.db")
	r := serve(t, storetest.Place{Address: path}, echo[string])
	id := r.submit("tea")
	var polling sync.WaitGroup
	for range 500 {
		polling.Go(func() {
			if _, _, err := r.Get(t.Context(), id); err != nil {
				t.Error(err)
			}
		})
	}
	polling.Wait()
	// SQLite keeps the descriptors of closed connections while any other has a lock.
	descriptors, _ := filepath.Glob("/proc/self/fd/*")
	open := 0
	for _, fd := range descriptors {
		if target, _ := os.Readlink(fd); target == path {
			open++
		}
	}
	if open == 0 || open > 7 {
		t.Errorf("the file is open %d times", open)
	}
}
