package strays

import (
	"context"
	"io"
	"net/http"
	"path/filepath"
	"runtime/pprof"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"go.uber.org/fx"

	"github.com/lastcall/lastcall/internal/testing/storetest"
	"github.com/lastcall/lastcall/periodic"
	"github.com/lastcall/lastcall/release/action"
	"github.com/lastcall/lastcall/release/sqlite"
	"github.com/lastcall/lastcall/runtime"
	"github.com/lastcall/lastcall/runtime/runtimetest"
	"github.com/lastcall/lastcall/runtime/worker"
	"github.com/lastcall/lastcall/shutdown"
)

func TestEachKindOfWorkHasItsStraysNamed(t *testing.T) {
	for name, start := range map[string]func(*testing.T, func(context.Context) error) *runtimetest.Service{
		"request": func(t *testing.T, fn func(context.Context) error) *runtimetest.Service {
			return requested(t, func(c context.Context) { _ = fn(c) })
		},
		"handler outside the mux": func(t *testing.T, fn func(context.Context) error) *runtimetest.Service {
			return requested(t, nil, fx.Invoke(func(s *runtime.Server) {
				s.Handler = http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) { _ = fn(r.Context()) })
			}))
		},
		"call to another server": func(t *testing.T, fn func(context.Context) error) *runtimetest.Service {
			var sd *shutdown.Coordinator
			s := runtimetest.Start(t, fx.Populate(&sd))
			run, _ := sd.Admit(t.Context(), shutdown.NewWork(shutdown.Request, "/shop/Get"))
			defer run.Done()
			_ = run.Do(fn)
			return s
		},
		"task": func(t *testing.T, fn func(context.Context) error) *runtimetest.Service {
			s := runtimetest.Start(t, periodic.Func("sync", periodic.Every(time.Hour), fn))
			s.Advance(time.Hour)
			return s
		},
		"job of a worker": func(t *testing.T, fn func(context.Context) error) *runtimetest.Service {
			var pool *worker.Pool[int]
			return runtimetest.Start(t, fx.Populate(&pool),
				worker.JobsFunc("mail", 1, 1, func(c context.Context, _ int) error { return fn(c) }),
				worker.Func("feed", func(c context.Context) error { _ = pool.Submit(c, 1); <-c.Done(); return nil }))
		},
		"message": func(t *testing.T, fn func(context.Context) error) *runtimetest.Service {
			fetch := func(c context.Context, _ int) ([]int, error) { <-c.Done(); return []int{1}, nil }
			return runtimetest.Start(t, worker.ConsumeFunc("orders", 1, fetch, func(c context.Context, _ int) error { return fn(c) }))
		},
		"action": func(t *testing.T, fn func(context.Context) error) *runtimetest.Service {
			var kind *action.Kind[int, int]
			s := runtimetest.Env{"LASTCALL_SERVICE": "shop"}.Start(t, sqlite.Store(filepath.Join(storetest.InMemory(t), "shop.db")), fx.Populate(&kind),
				action.Func("ship", func(c context.Context, n int) (int, error) { return n, fn(c) }))
			if _, err := kind.Submit(t.Context(), 1); err != nil {
				t.Fatal(err)
			}
			s.Advance(5 * time.Second)
			return s
		},
	} {
		bubble(t, name, func(t *testing.T, over chan struct{}) {
			s := start(t, func(c context.Context) error {
				pprof.Do(c, pprof.Labels("tenant", "a"), func(context.Context) { go send(over) })
				go send(over)
				return nil
			})
			synctest.Wait()
			runtimetest.Start(t) // beside which only the service's own label counts
			u := wantNamed(t, s, "goroutine strays.send").Unfinished[0]
			if u.Count != 2 || !strings.HasPrefix(u.Where, "strays.send (kit_test.go:") || !slices.Equal(warnings(s), []string{"strays.send"}) {
				t.Errorf("%v, with warnings of %q", u, warnings(s))
			}
		})
	}
}

func relay(hops int, until <-chan struct{}) {
	if hops == 0 {
		go send(until)
	} else {
		go relay(hops-1, until)
	}
}

func TestEachWayToStartAGoroutine(t *testing.T) {
	for name, tc := range map[string]struct {
		start       func(over chan struct{})
		want, where string
	}{
		"a closure":      {func(over chan struct{}) { go func() { <-over }() }, "strays.TestEachWay", ""},
		"a wait group":   {func(over chan struct{}) { new(sync.WaitGroup).Go(func() { send(over) }) }, "strays.TestEachWay", "strays.send"},
		"one by another": {func(over chan struct{}) { relay(3, over) }, "strays.send", ""},
		"a deep stack":   {func(over chan struct{}) { go func() { descend(500, func() { <-over }) }() }, "strays.TestEachWay", "…"},
		"a library's function": {func(over chan struct{}) {
			r, w := io.Pipe()
			shutdown.GoExempt(func() { <-over; _ = w.Close() })
			go io.ReadAll(r) //nolint:errcheck // as an author would
		}, "io.ReadAll", "started by strays.TestEachWay"},
	} {
		bubble(t, name, func(t *testing.T, over chan struct{}) {
			r := wantNamed(t, requested(t, func(context.Context) { tc.start(over) }), "goroutine "+tc.want)
			if !strings.Contains(r.Unfinished[0].Where, tc.where) {
				t.Error(r)
			}
		})
	}
}

// The task starts it at the last moment, and most looks find its successor yet to run.
func TestAStrayThatKeepsStartingAnother(t *testing.T) {
	bubble(t, "relay", func(t *testing.T, over chan struct{}) {
		s := runtimetest.Start(t, periodic.Func("sync", periodic.Every(time.Hour), func(c context.Context) error {
			<-c.Done()
			go relay(20_000, over)
			return nil
		}))
		s.Advance(time.Hour)
		wantNamed(t, s, "goroutine strays.send")
	})
}

func TestMiddlewareWithLabelsOfItsOwn(t *testing.T) {
	for name, wrap := range map[string]func(next http.Handler, w http.ResponseWriter, r *http.Request){
		"passes its context on": func(next http.Handler, w http.ResponseWriter, r *http.Request) {
			pprof.Do(r.Context(), pprof.Labels("tenant", "a"), func(c context.Context) { next.ServeHTTP(w, r.WithContext(c)) })
		},
		"keeps its context": func(next http.Handler, w http.ResponseWriter, r *http.Request) {
			pprof.Do(r.Context(), pprof.Labels("tenant", "a"), func(context.Context) { next.ServeHTTP(w, r) })
		},
		"uses the background": func(next http.Handler, w http.ResponseWriter, r *http.Request) {
			pprof.Do(context.Background(), pprof.Labels("tenant", "a"), func(context.Context) { next.ServeHTTP(w, r) })
		},
	} {
		around := func(next http.Handler) http.Handler {
			return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { wrap(next, w, r) })
		}
		for place, install := range map[string]func(*runtime.Server, *runtime.Mux, http.Handler){
			"the mux": func(s *runtime.Server, m *runtime.Mux, h http.Handler) {
				m.Handle("/", time.Second, h)
				s.Handler = around(m)
			},
			"a route": func(_ *runtime.Server, m *runtime.Mux, h http.Handler) { m.Handle("/", time.Second, around(h)) },
		} {
			bubble(t, name+" around "+place, func(t *testing.T, over chan struct{}) {
				var profile strings.Builder
				s := runtimetest.Start(t, fx.Invoke(func(s *runtime.Server, m *runtime.Mux) {
					go pprof.Do(context.Background(), pprof.Labels("part", "cache"), func(context.Context) { <-over })
					pprof.Do(context.Background(), pprof.Labels("part", "index"), func(context.Context) {
						go func() { time.Sleep(time.Second); go descend(0, func() { <-over }) }()
					})
					install(s, m, http.HandlerFunc(func(http.ResponseWriter, *http.Request) {
						_ = pprof.Lookup("goroutine").WriteTo(&profile, 1)
						go send(over)
					}))
				}))
				get(t, s)
				wantNamed(t, s, "goroutine strays.send")
				if !strings.Contains(profile.String(), `"tenant":"a"`) {
					t.Error("the handler ran without the middleware's label")
				}
			})
		}
	}
}

func TestARequestAfterOneThatDroppedTheLabel(t *testing.T) {
	bubble(t, "on one connection", func(t *testing.T, over chan struct{}) {
		handle := func() { pprof.Do(context.Background(), pprof.Labels("tenant", "a"), func(context.Context) {}) }
		s := requested(t, func(context.Context) { handle() })
		handle = func() { go send(over) }
		synctest.Wait()
		get(t, s)
		wantNamed(t, s, "goroutine strays.send")
	})
}

func TestWorkThatALibraryLaunchesIsNamed(t *testing.T) {
	bubble(t, "http.TimeoutHandler", func(t *testing.T, over chan struct{}) {
		mux := http.NewServeMux()
		mux.HandleFunc("/", func(http.ResponseWriter, *http.Request) { send(over) })
		s := runtimetest.Start(t, runtime.RouteFunc("/", time.Minute, http.TimeoutHandler(mux, time.Second, "").ServeHTTP))
		s.Call("GET", "/", "")
		wantNamed(t, s, "goroutine strays")
	})
	bubble(t, "sync.OnceFunc", func(t *testing.T, over chan struct{}) {
		once := []func(){sync.OnceFunc(func() { send(over) })}
		wantNamed(t, requested(t, func(context.Context) { go once[0]() }), "goroutine strays")
	})
	bubble(t, "context.AfterFunc at the shutdown", func(t *testing.T, over chan struct{}) {
		s := runtimetest.Start(t, periodic.Func("sync", periodic.Delay(time.Hour), func(c context.Context) error {
			context.AfterFunc(c, func() { send(over) })
			<-c.Done()
			return nil
		}))
		s.Advance(0)
		wantNamed(t, s, "goroutine strays")
	})
}
