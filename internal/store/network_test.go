package store_test

import (
	"context"
	"fmt"
	"math/rand/v2"
	"net/url"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/lastcall/lastcall/internal/store"
	"github.com/lastcall/lastcall/internal/testing/pgtest"
	"github.com/lastcall/lastcall/internal/testing/storetest"
	"github.com/lastcall/lastcall/internal/work"
)

func TestConnections(t *testing.T) {
	t.Parallel()
	server := pgtest.Start(t)
	storetest.Suite{
		"a cut leaves no lock": cutLeavesNoLock,
		"a cut leaves no lock behind a pooler": func(t *testing.T, p storetest.Place) {
			p.Address = server.Pooler(t, p.Address, "default_pool_size = 10")
			cutLeavesNoLock(t, p)
		},
		"waits for a lock take one connection": waitsTakeOneConnection,
		"calls do not starve the runtime":      callsDoNotStarve,
		"the lease holds at the limit":         fullLimit,
		"the lease holds past a silent host":   silentHost,
		"closing does not wait for silence":    closesDespiteSilence,
		"any text fits a SQL_ASCII database": func(t *testing.T, p storetest.Place) {
			pgtest.Exec(t, p.Address, `CREATE DATABASE ascii ENCODING 'SQL_ASCII' TEMPLATE template0`)
			p.Address += "&dbname=ascii"
			rowsKeepValues(t, p)
		},
		"text stays text under old quoting": func(t *testing.T, p storetest.Place) {
			p.Address += "&standard_conforming_strings=off&client_encoding=SJIS"
			rowsKeepValues(t, p)
		},
	}.On(t, func(t *testing.T) storetest.Place {
		return storetest.Place{Address: server.Database(t), Server: server}
	})
}

// cutLeavesNoLock cuts a large write, and the large read beside it, at their edges and at seeded places.
func cutLeavesNoLock(t *testing.T, p storetest.Place) {
	proxy, other := p.Server.Proxy(t, p.Address), p.Open(t)
	db := storetest.Place{Address: proxy.URL, Server: p.Server}.Open(t)
	must(t, other.Script(t.Context(), `CREATE TABLE t AS SELECT 0 AS n, '' AS text`))
	const size = 1 << 20
	stmts := []store.Stmt{
		store.SQL(`SELECT text FROM t, generate_series(1, 10)`),
		store.SQL(`UPDATE t SET text = $1`, "marked"+strings.Repeat("x", size)),
		store.SQL(`UPDATE t SET n = n + 1 RETURNING n`),
		store.Notify("shop", "tasks"),
	}
	cuts := []func() <-chan struct{}{func() <-chan struct{} { return proxy.Silence(pgtest.Answers, 0) }}
	for _, last := range []int{0, 1, 5, 6, 40} {
		cuts = append(cuts, func() <-chan struct{} { return proxy.Withhold("marked", last) })
	}
	random := rand.New(rand.NewPCG(1, 2))
	for _, direction := range []pgtest.Direction{pgtest.Requests, pgtest.Answers, pgtest.Answers} {
		cuts = append(cuts, func() <-chan struct{} { return proxy.Silence(direction, random.IntN(size)) })
	}
	for i, cut := range cuts {
		must(t, db.Run(t.Context(), stmts...))
		c, cancel := context.WithCancel(t.Context())
		var sending sync.WaitGroup
		silent := cut()
		sending.Go(func() { _ = db.Run(c, stmts...) })
		<-silent
		time.Sleep(50 * time.Millisecond) // lets the server get as far as it can
		bounded, stop := context.WithTimeout(t.Context(), 20*time.Second)
		if err := other.Run(bounded, store.SQL(`UPDATE t SET n = n + 1`)); err != nil {
			t.Errorf("cut %d: %v", i, err)
		}
		stop()
		cancel()
		sending.Wait()
		proxy.EndSilence()
	}
}

// lock holds a lock until the returned function is called.
func lock(t *testing.T, p storetest.Place, sql string) (release func()) {
	conn, err := pgx.Connect(t.Context(), p.Address)
	must(t, err)
	release = func() { _ = conn.Close(context.Background()) }
	t.Cleanup(release)
	_, err = conn.Exec(t.Context(), `BEGIN; `+sql)
	must(t, err)
	return release
}

func waitsTakeOneConnection(t *testing.T, p storetest.Place) {
	const waiters = 20
	db := p.Open(t)
	must(t, db.Script(t.Context(), `CREATE TABLE t AS SELECT 0 AS n`))
	release := lock(t, p, `UPDATE t SET n = n`)
	var waiting sync.WaitGroup
	for range waiters {
		waiting.Go(func() {
			if err := db.Run(t.Context(), store.SQL(`UPDATE t SET n = n + 1`), store.SQL(`SELECT n FROM t`)); err != nil {
				t.Error(err)
			}
		})
	}
	// One that has begun to answer is not sent again, since its rows would be read twice.
	must(t, db.Script(t.Context(), `CREATE TABLE u AS SELECT 0 AS n`))
	var rows []int
	if err := db.Run(t.Context(), store.SQL(`UPDATE u SET n = 1 RETURNING n`).Each(store.Append(&rows)), store.SQL(`UPDATE t SET n = n`)); err == nil || len(rows) > 1 {
		t.Errorf("%v, %v", rows, err)
	}
	storetest.Eventually(t, "one waits", func() bool {
		return value[bool](t, db, `SELECT COUNT(*) = 1 FROM pg_stat_activity WHERE wait_event_type = 'Lock' AND datname = current_database()`)
	})
	release()
	if waiting.Wait(); value[int](t, db, `SELECT n FROM t`) != waiters {
		t.Error("a write was lost, or made twice")
	}
}

// holds fails unless a lease is renewed for longer than its term.
func holds(t *testing.T, r *store.Replica, l *store.Lease) {
	t.Helper()
	work.Sleep(l.Context(), time.Duration(r.Term), nil)
	if !l.Valid() {
		t.Fatal("the lease was lost")
	}
}

func callsDoNotStarve(t *testing.T, p storetest.Place) {
	r, l := join(t, p, "shop", "blue")
	var calling sync.WaitGroup
	t.Cleanup(calling.Wait)
	for range 100 {
		calling.Go(func() { _ = r.DB.Run(t.Context(), store.SQL(`SELECT pg_sleep(25)`)) })
	}
	holds(t, r, l)
	var sessions int
	must(t, r.Round(t.Context(), store.SQL(`SELECT COUNT(*) FROM pg_stat_activity WHERE datname = current_database() AND backend_type = 'client backend'`).Into(&sessions)))
	if sessions > 9 {
		t.Errorf("%d connections", sessions)
	}
}

func fullLimit(t *testing.T, p storetest.Place) {
	admin := p.Open(t)
	must(t, store.Prepare(t.Context(), admin))
	must(t, admin.Script(t.Context(), `CREATE USER app PASSWORD '`+pgtest.Password+`'; GRANT SELECT, INSERT, UPDATE, DELETE ON ALL TABLES IN SCHEMA public TO app`))
	r, l := join(t, storetest.Place{Address: strings.Replace(p.Address, "//postgres:", "//app:", 1), Server: p.Server}, "shop", "blue")
	must(t, r.Round(t.Context(), store.SQL(`SELECT 1`)))
	must(t, r.Call(t.Context(), store.SQL(`SELECT 1`)))
	must(t, admin.Script(t.Context(), `ALTER USER app CONNECTION LIMIT 0`))

	c, cancel := context.WithTimeout(t.Context(), 50*time.Millisecond)
	defer cancel()
	if r.DB.Run(c, store.SQL(`SELECT pg_sleep(20)`)) == nil {
		t.Fatal("the call did not time out")
	}
	// The lease's own connection goes too, so it has to share that of the claims.
	storetest.Eventually(t, "the lease's connection is ended", func() bool {
		return value[bool](t, admin, `SELECT COUNT(pg_terminate_backend(pid)) > 0 FROM pg_stat_activity WHERE usename = 'app' AND query LIKE '%' || $1 || '%'`, l.ID)
	})
	holds(t, r, l)
	must(t, r.Round(t.Context(), store.SQL(`SELECT 1`)))
}

func silentHost(t *testing.T, p storetest.Place) {
	first, second := p.Server.Proxy(t, p.Address), p.Server.Proxy(t, p.Address)
	host := func(proxy *pgtest.Proxy) string {
		u, err := url.Parse(proxy.URL)
		must(t, err)
		return u.Host
	}
	p.Address = strings.Replace(first.URL, host(first), fmt.Sprint(host(first), ",", host(second)), 1) + "&pool_max_conn_lifetime=1s"
	r, l := join(t, p, "shop", "blue")
	first.Hang()
	holds(t, r, l)
	must(t, r.Call(t.Context(), store.SQL(`SELECT 1`)))
}

func closesDespiteSilence(t *testing.T, p storetest.Place) {
	proxy := p.Server.Proxy(t, p.Address)
	db := storetest.Place{Address: proxy.URL, Server: p.Server}.Open(t)
	lanes := []store.Lane{store.Claims, store.Leases}
	for _, lane := range lanes {
		must(t, db.RunIn(t.Context(), lane, store.SQL(`SELECT 1`)))
	}
	proxy.Hang()
	for _, lane := range lanes { // the first breaks its connection, and so the second's is pinged
		c, cancel := context.WithTimeout(t.Context(), 100*time.Millisecond)
		_ = db.RunIn(c, lane, store.SQL(`SELECT 1`))
		cancel()
	}
	began := time.Now()
	if must(t, db.Close()); time.Since(began) > 10*time.Second { // pgx would take 15 s
		t.Error("it took", time.Since(began))
	}
}
