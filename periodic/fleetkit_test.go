package periodic_test

import (
	"context"
	"maps"
	"path/filepath"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"go.uber.org/fx"

	"github.com/lastcall/lastcall/ctx"
	"github.com/lastcall/lastcall/internal/store"
	"github.com/lastcall/lastcall/internal/testing/storetest"
	"github.com/lastcall/lastcall/periodic"
	"github.com/lastcall/lastcall/release"
	"github.com/lastcall/lastcall/runtime/runtimetest"
)

// shop is the replicas of one service, and what their one task, "job", has done.
type shop struct {
	*testing.T
	place storetest.Place
	db    store.DB
	env   runtimetest.Env

	mu   sync.Mutex
	seen []*jobRun
}

type jobRun struct {
	ctx.Run
	by    *member
	c     context.Context
	began time.Time
}

type member struct {
	*runtimetest.Service
	*periodic.Scheduler
	replica *store.Replica
	release string
}

func newShop(t *testing.T, p storetest.Place) *shop {
	return &shop{T: t, place: p, db: p.Open(t), env: runtimetest.Env{"LASTCALL_SERVICE": "shop", "LASTCALL_DRAIN": "0s"}}
}

// inVirtualTime runs a test on SQLite, whose clock is the bubble's.
func inVirtualTime(t *testing.T, test func(*shop)) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		test(newShop(t, storetest.Place{Address: filepath.Join(t.TempDir(), "store.db")}))
	})
}

// job registers the task. Each run is noted, and then does work, if any.
func (s *shop) job(schedule periodic.Schedule, work func(*jobRun) error, opts ...periodic.Option) func(*member) fx.Option {
	return func(m *member) fx.Option {
		return periodic.Func("job", schedule, func(c context.Context) error {
			details, _ := ctx.RunOf(c)
			run := &jobRun{details, m, c, time.Now()}
			s.mu.Lock()
			s.seen = append(s.seen, run)
			s.mu.Unlock()
			if work == nil {
				return nil
			}
			return work(run)
		}, opts...)
	}
}

// firstBlocks is work whose first run lasts until it is cancelled.
func firstBlocks(r *jobRun) error {
	if r.Token > 1 {
		return nil
	}
	<-r.c.Done()
	return r.c.Err()
}

func (s *shop) start(name string, job func(*member) fx.Option, opts ...fx.Option) *member {
	s.Helper()
	m := &member{release: name}
	s.env["LASTCALL_RELEASE"] = name
	m.Service = maps.Clone(s.env).Start(s, s.place.Option(), job(m), fx.Populate(&m.Scheduler, &m.replica), fx.Options(opts...))
	return m
}

func (s *shop) follower(name string, job func(*member) fx.Option) *member {
	s.Helper()
	return s.start(name, job, release.FromStore())
}

func (s *shop) promote(name string) {
	s.Helper()
	_, err := store.Promote(s.Context(), s.db, "shop", name, true)
	s.ok(err)
}

func (s *shop) ok(err error) {
	s.Helper()
	if err != nil {
		s.Fatal(err)
	}
}

func (s *shop) runs() []*jobRun {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Clone(s.seen)
}

// await waits for the nth run to begin.
func (s *shop) await(n int) *jobRun {
	s.Helper()
	storetest.Eventually(s, "the task has run", func() bool { return len(s.runs()) >= n })
	return s.runs()[n-1]
}

// after lets virtual time pass, and checks the number of runs so far.
func (s *shop) after(d time.Duration, want int) {
	s.Helper()
	time.Sleep(d)
	synctest.Wait()
	if runs := s.runs(); len(runs) != want {
		for _, r := range runs {
			s.Log(r.began.UTC(), r.by.release, r.Slot.UTC(), r.Token)
		}
		s.Fatalf("at %v: %d runs, want %d", time.Now().UTC(), len(runs), want)
	}
}

// history waits until the store has these outcomes, oldest first.
func (s *shop) history(want ...string) (runs []store.Run) {
	s.Helper()
	storetest.Eventually(s, "the runs are recorded", func() bool {
		var err error
		runs, err = store.Runs(s.Context(), s.db, "shop", "job")
		return err == nil && len(runs) >= len(want)
	})
	slices.Reverse(runs)
	if !slices.EqualFunc(runs, want, func(r store.Run, outcome string) bool { return r.Outcome == outcome }) {
		s.Fatalf("history %+v, want %v", runs, want)
	}
	return runs
}

func (s *shop) status() store.Status {
	s.Helper()
	st, err := store.ReadStatus(s.Context(), s.db, "shop")
	s.ok(err)
	return st
}

func (m *member) quiet(t testing.TB) {
	t.Helper()
	for _, e := range m.Log("") {
		if e.Fields["level"] != "info" || e.Fields["task"] != "" {
			t.Errorf("logged %v", e)
		}
	}
}
