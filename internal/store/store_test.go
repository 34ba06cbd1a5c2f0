package store_test

import (
	"context"
	"errors"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"go.uber.org/zap"

	"github.com/lastcall/lastcall/ctx"
	"github.com/lastcall/lastcall/internal/store"
	"github.com/lastcall/lastcall/internal/testing/storetest"
	"github.com/lastcall/lastcall/internal/valid"
)

func TestConformance(t *testing.T) {
	t.Parallel()
	storetest.Suite{
		"a batch is one transaction":         batchIsOneTransaction,
		"a cancelled write leaves no lock":   cancelledWrites,
		"rows keep text and large numbers":   rowsKeepValues,
		"many replicas create the schema":    manyCreateTheSchema,
		"a newer schema is left untouched":   newerSchemaIsRefused,
		"an expired lease is replaced":       expiredLeaseIsReplaced,
		"a held lease is not released":       heldLeaseIsNotReleased,
		"promotion needs a live replica":     promotion,
		"a subscriber hears another replica": subscriberHears,
	}.Run(t)
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func replica(db store.DB, service, release string) *store.Replica {
	return &store.Replica{DB: db, Service: service, Release: release, Term: store.Term(6 * time.Second), Role: func() string { return "active" }, Log: zap.NewNop()}
}

func join(t *testing.T, p storetest.Place, service, release string) (*store.Replica, *store.Lease) {
	t.Helper()
	r := replica(p.Open(t), service, release)
	must(t, r.Start(t.Context()))
	t.Cleanup(func() { r.Close(context.Background()) })
	var l *store.Lease
	storetest.Eventually(t, "there is a lease", func() bool { l = r.Lease(); return l != nil })
	return r, l
}

func value[T any](t *testing.T, db store.DB, sql string, args ...any) (v T) {
	t.Helper()
	must(t, db.Run(t.Context(), store.SQL(sql, args...).Into(&v)))
	return v
}

func batchIsOneTransaction(t *testing.T, p storetest.Place) {
	db := p.Open(t)
	must(t, store.Prepare(t.Context(), db))
	insert := store.SQL(`INSERT INTO lastcall_services VALUES ($1, '', '', {now})`, "shop")
	if db.Run(t.Context(), insert, insert) == nil || value[int](t, db, `SELECT COUNT(*) FROM lastcall_services`) != 0 {
		t.Fatal("half of a batch was kept")
	}
}

func cancelledWrites(t *testing.T, p storetest.Place) {
	db, other := p.Open(t), p.Open(t)
	must(t, store.Prepare(t.Context(), db))
	write := store.SQL(`UPDATE lastcall_schema SET version = version + 1`)
	tries := 1000
	if p.Server != nil { // each one costs a connection
		tries = 5
	}
	for i := range tries {
		must(t, db.Run(t.Context(), write))
		c, cancel := context.WithTimeout(t.Context(), time.Duration(i%200)*time.Microsecond)
		_ = db.Run(c, write)
		cancel()
		c, cancel = context.WithTimeout(t.Context(), 30*time.Second)
		must(t, other.Run(c, write))
		cancel()
	}
}

func rowsKeepValues(t *testing.T, p storetest.Place) {
	type row struct {
		S string     `json:"s"`
		N store.Time `json:"n"`
		B bool       `json:"b"`
	}
	want := []row{{`'); DROP {now} $1 "\ é`, 1<<62 + 1, true}, {valid.Text("a\x00\xff" + strings.Repeat("é", 5000)), -1, false}, {"12", 0, false}, {"\u2028\u2029<\\u2028 ソ\\'", 0, true}}
	var got []row
	must(t, p.Open(t).Run(t.Context(), store.SQL(`SELECT s, n, b FROM {rows $1 s text, n bigint, b boolean}`, store.Rows(want)).Each(func(r store.Row) error {
		got = append(got, row{})
		v := &got[len(got)-1]
		return r.Scan(&v.S, &v.N, &v.B)
	})))
	if !slices.Equal(got, want) {
		t.Fatalf("got %v", got)
	}
}

func manyCreateTheSchema(t *testing.T, p storetest.Place) {
	if err := store.Check(t.Context(), p.Open(t)); !errors.Is(err, store.ErrNoSchema) {
		t.Fatal(err)
	}
	var wg sync.WaitGroup
	for range 12 {
		db := p.Open(t)
		wg.Go(func() {
			if err := store.Prepare(t.Context(), db); err != nil {
				t.Error(err)
			}
		})
	}
	wg.Wait()
	if n := value[int](t, p.Open(t), `SELECT COUNT(*) FROM lastcall_schema`); n != 1 {
		t.Fatalf("%d versions", n)
	}
	if p.Server == nil && value[string](t, p.Open(t), `SELECT journal_mode FROM pragma_journal_mode`) != "wal" {
		t.Fatal("readers would hold up writers")
	}
}

func newerSchemaIsRefused(t *testing.T, p storetest.Place) {
	r, lease := join(t, p, "shop", "blue")
	must(t, r.DB.Script(t.Context(), `UPDATE lastcall_schema SET version = 7`))
	must(t, store.Prepare(t.Context(), r.DB)) // newer, but compatible
	must(t, r.DB.Script(t.Context(), `UPDATE lastcall_schema SET oldest = 5; DROP TABLE lastcall_runs`))
	<-lease.Context().Done()

	err := replica(p.Open(t), "shop", "green").Start(t.Context())
	if err == nil || !strings.Contains(err.Error(), "needs version 5") {
		t.Fatal(err)
	}
	if r.DB.Run(t.Context(), store.SQL(`SELECT 1 FROM lastcall_runs`)) == nil ||
		value[int](t, r.DB, `SELECT COUNT(*) FROM lastcall_replicas WHERE release = 'green'`) != 0 {
		t.Fatal("the store was changed")
	}
}

func expiredLeaseIsReplaced(t *testing.T, p storetest.Place) {
	r, old := join(t, p, "shop", "blue")
	if off := time.Since(r.Now().Time()); off < -time.Millisecond || off > time.Minute {
		t.Fatalf("the clock is %v behind the store's", off)
	}
	must(t, r.DB.Run(t.Context(), store.SQL(`UPDATE lastcall_replicas SET expires = 1`)))
	if value[bool](t, r.DB, `SELECT `+store.Live("$1"), old.ID) {
		t.Fatal("an expired lease is live")
	}
	<-old.Context().Done()
	if cause := context.Cause(old.Context()); !errors.Is(cause, ctx.ErrLeaseLost) {
		t.Fatal(cause)
	}
	storetest.Eventually(t, "a new lease replaces it", func() bool {
		l := r.Lease()
		return l != nil && value[bool](t, r.DB, `SELECT `+store.Gone("$1")+` AND `+store.Live("$2"), old.ID, l.ID)
	})
}

func heldLeaseIsNotReleased(t *testing.T, p storetest.Place) {
	for holds := range 2 {
		r, l := join(t, p, "shop", "blue")
		for range holds {
			r.Hold(l, store.Crashes{}, true)
		}
		r.Close(t.Context())
		if gone := value[bool](t, r.DB, `SELECT `+store.Gone("$1"), l.ID); gone != (holds == 0) {
			t.Errorf("with %d runs, released is %v", holds, gone)
		}
	}
}

func promotion(t *testing.T, p storetest.Place) {
	blue, lease := join(t, p, "shop", "blue")
	join(t, p, "other", "green")
	promote := func(release string, force bool) (store.Promotion, error) {
		return store.Promote(t.Context(), blue.DB, "shop", release, force)
	}
	if _, err := promote("blue", false); !errors.Is(err, store.ErrNoReplica) || !strings.Contains(err.Error(), "FromStore") {
		t.Fatal(err)
	}
	var active atomic.Value
	var wg sync.WaitGroup
	t.Cleanup(wg.Wait)
	wg.Go(func() { blue.WatchActive(t.Context(), func(release string, _ error) { active.Store(release) }) })
	settles := func(release string) {
		t.Helper()
		storetest.Eventually(t, "it learns of "+release, func() bool { return active.Load() == release })
		if may := value[bool](t, blue.DB, `SELECT `+blue.MayClaim("$1"), lease.ID); may != (release == "blue") {
			t.Fatalf("with %q active, blue may claim: %v", release, may)
		}
	}
	settles("")
	_, err := promote("blue", false)
	must(t, err)
	if _, err := promote("green", false); !errors.Is(err, store.ErrNoReplica) {
		t.Fatal(err)
	}
	settles("blue")
	for range 2 {
		if got, err := promote("green", true); err != nil || got != (store.Promotion{Service: "shop", Active: "green", Previous: "blue"}) {
			t.Fatal(got, err)
		}
	}
	settles("green")
}

// subscriberHears goes by Listen, since Subscribe would pass by polling alone.
func subscriberHears(t *testing.T, p storetest.Place) {
	db := p.Open(t)
	must(t, store.Prepare(t.Context(), db))
	heard, ended := make(chan string, 8), make(chan error, 1)
	c, cancel := context.WithCancel(t.Context())
	defer cancel()
	go func() { ended <- db.Listen(c, func(payload string) { heard <- payload }) }()
	if p.Server != nil && !strings.Contains(p.Address, p.Server.Addr) {
		must(t, <-ended) // behind a pooler
		return
	}
	<-heard
	must(t, p.Open(t).Run(c, store.Notify("shop", "tasks")))
	if got := <-heard; got != "shop\ntasks" {
		t.Fatalf("%q", got)
	}
	cancel()
	<-ended
}
