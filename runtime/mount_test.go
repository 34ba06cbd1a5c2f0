package runtime_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"go.uber.org/fx"

	"github.com/lastcall/lastcall/ctx"
	"github.com/lastcall/lastcall/internal/routes"
	"github.com/lastcall/lastcall/runtime"
	"github.com/lastcall/lastcall/runtime/runtimetest"
	"github.com/lastcall/lastcall/shutdown"
)

func mount(pattern string, d time.Duration, h http.HandlerFunc) fx.Option {
	return fx.Invoke(func(m *runtime.Mux) { m.Handle(pattern, d, h) })
}

func TestALateEmpty200IsAnAnswerOnlyFromAFunctionForOnePath(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		late := func(w http.ResponseWriter, r *http.Request) {
			<-r.Context().Done()
			w.WriteHeader(http.StatusOK)
			_, _ = io.WriteString(w, r.URL.RawQuery)
		}
		svc := runtimetest.Start(t, runtime.RouteFunc("/own", time.Second, late), runtime.RouteFunc("/tree/", time.Second, late), mount("/mounted", time.Second, late))
		for path, status := range map[string]int{"/own": 200, "/tree/x": 504, "/mounted": 504, "/mounted?paid": 200} {
			if res := svc.Call("GET", path, ""); res.Status != status {
				t.Errorf("%s: %+v", path, res)
			}
		}
	})
}

func TestALongerDeadlineKeepsWhatMiddlewareHasSet(t *testing.T) {
	type key struct{}
	errDenied := errors.New("denied")
	for name, tc := range map[string]struct {
		middleware func(context.Context) (context.Context, context.CancelFunc)
		lasts      time.Duration
		cause      error
	}{
		"a value": {context.WithCancel, time.Minute, context.DeadlineExceeded},
		"its own limit": {func(c context.Context) (context.Context, context.CancelFunc) {
			return context.WithTimeout(c, time.Second)
		}, time.Second, context.DeadlineExceeded},
		"a cancellation": {func(c context.Context) (context.Context, context.CancelFunc) {
			c, cancel := context.WithCancelCause(c)
			time.AfterFunc(2*time.Second, func() { cancel(errDenied) })
			return c, func() { cancel(nil) }
		}, 2 * time.Second, errDenied},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				svc := runtimetest.Start(t, mount("/", 5*time.Second, func(w http.ResponseWriter, r *http.Request) {
					c, cancel := tc.middleware(context.WithValue(r.Context(), key{}, "user"))
					defer cancel()
					began := time.Now()
					ctx.Deadline(time.Minute)(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
						c = r.Context()
						<-c.Done()
					})).ServeHTTP(w, r.WithContext(c))
					if c.Value(key{}) != "user" || time.Since(began) != tc.lasts || !errors.Is(context.Cause(c), tc.cause) {
						t.Errorf("%v after %v: %v", c.Value(key{}), time.Since(began), context.Cause(c))
					}
				}))
				if res := svc.Call("GET", "/", ""); res.Status < 503 {
					t.Errorf("%+v", res)
				}
			})
		})
	}
}

func TestMiddlewareThatCancelsOnItsWayOutSpoilsNoAnswer(t *testing.T) {
	for _, d := range []time.Duration{time.Second, time.Minute, ctx.Stream} {
		synctest.Test(t, func(t *testing.T) {
			svc := runtimetest.Start(t, mount("/", 5*time.Second, func(w http.ResponseWriter, r *http.Request) {
				c, cancel := context.WithCancel(r.Context())
				c = ctx.WithDeadline(r.WithContext(c), d).Context()
				cancel()
				<-c.Done()
				w.WriteHeader(http.StatusOK)
			}))
			if res := svc.Call("GET", "/", ""); res.Status != http.StatusOK {
				t.Errorf("%v: %+v", d, res)
			}
		})
	}
}

func TestAWriteAfterTimeoutHandlerHasAnsweredSparesTheNextRequest(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		late := http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
			time.Sleep(2 * time.Second)
			_, _ = w.Write(make([]byte, 5000))
		})
		svc := runtimetest.Start(t, runtime.RouteFunc("/next", time.Minute, work),
			mount("/", 5*time.Second, http.TimeoutHandler(ctx.Deadline(3*time.Second)(late), time.Second, "").ServeHTTP))
		if first, next := svc.Call("POST", "/", ""), svc.Call("POST", "/next?for=30s", ""); first.Status != 503 || next.Status != 201 {
			t.Errorf("%+v, then %+v", first, next)
		}
	})
}

func TestALongerDeadlineCoversTheBodyAndSeesTheClientLeave(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ended := make(chan string, 1)
		svc := runtimetest.Start(t, mount("/", time.Second, func(_ http.ResponseWriter, r *http.Request) {
			r = ctx.WithDeadline(r, time.Hour)
			body, _ := io.ReadAll(r.Body)
			<-r.Context().Done()
			ended <- fmt.Sprint(string(body), " ", context.Cause(r.Context()))
		}))
		conn := dial(t, svc, "POST / HTTP/1.1\r\nHost: x\r\nContent-Length: 8\r\n\r\nhalf")
		svc.Advance(time.Minute)
		conn.send(t, "more")
		_ = conn.Close()
		if got := <-ended; got != "halfmore context canceled" {
			t.Error(got)
		}
	})
}

func TestARouteUnderAStreamIsFinished(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		svc := runtimetest.Start(t, mount("/", ctx.Stream, ctx.Deadline(15*time.Second)(http.HandlerFunc(work)).ServeHTTP))
		answer := call(svc, "/?for=10s")
		if want(t, svc.Stop(), 0); (<-answer).Status != http.StatusCreated {
			t.Error("it was cancelled")
		}
	})
}

func TestARouterInPlaceOfTheMux(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		hook := make(chan bool, 1)
		svc := runtimetest.Start(t, fx.Invoke(func(s *runtime.Server) {
			s.RegisterOnShutdown(func() { hook <- true })
			s.Handler = http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
				ctx.SetRoute(r, "/own")
				ctx.Logger(r.Context()).Info("called")
				<-ctx.WithDeadline(r, map[string]time.Duration{"/": time.Second, "/stream": ctx.Stream}[r.URL.Path]).Context().Done()
				w.WriteHeader(http.StatusOK)
			})
		}))
		if res, log := svc.Call("GET", "/", ""), svc.Log("called"); res.Status != 504 || len(log) != 1 || log[0].Fields["route"] != "GET /own" {
			t.Errorf("%+v, %v", res, log)
		}
		call(svc, "/stream")
		if want(t, svc.Stop(), 0); !<-hook {
			t.Error("the function of RegisterOnShutdown was not called")
		}
	})
}

func TestASecondPortHasALogger(t *testing.T) {
	svc := runtimetest.Env{"LASTCALL_DRAIN": "0s"}.Start(t, fx.Invoke(func(sd *shutdown.Coordinator) error {
		return runtime.AddServer(sd, "internal", &http.Server{Addr: "127.0.0.1:0", Handler: http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
			ctx.Logger(r.Context()).Info("called")
		})})
	}))
	for len(svc.Log("ready")) == 0 {
		time.Sleep(time.Millisecond)
	}
	res, err := http.Get("http://" + svc.Log("listening")[0].Fields["addr"])
	if err != nil {
		t.Fatal(err)
	}
	_ = res.Body.Close()
	svc.Stop()
	if log := svc.Log("called"); len(log) != 1 || log[0].Fields["listener"] != "internal" || log[0].Fields["request_id"] == "" {
		t.Error(log)
	}
}

func TestMiddlewareSeesTheRoutesRequestID(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		id := func(w http.ResponseWriter, r *http.Request) { _, _ = io.WriteString(w, ctx.RequestID(r.Context())) }
		svc := runtimetest.Start(t, runtime.RouteFunc("/", time.Second, id), fx.Invoke(func(s *runtime.Server, mux *runtime.Mux) {
			s.Handler = http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { id(w, r); mux.ServeHTTP(w, r) })
		}))
		if both := svc.Call("GET", "/", "").Body; len(both) != 32 || both[:16] != both[16:] {
			t.Error(both)
		}
	})
}

func TestClientsCannotGrowTheTableOfRoutes(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var mux *runtime.Mux
		svc := runtimetest.Start(t, fx.Populate(&mux), mount("/", time.Second, func(_ http.ResponseWriter, r *http.Request) { ctx.SetRoute(r, r.URL.Path) }))
		if svc.Call("INVENTED", "/x", ""); mux.Routes()[1].Pattern != "/x" {
			t.Error(mux.Routes())
		}
		for i := range routes.Most + 5 {
			mux.ServeHTTP(httptest.NewRecorder(), httptest.NewRequest(http.MethodGet, fmt.Sprint("/", i), nil))
		}
		if n := strings.Count(svc.Output(), "too many routes"); len(mux.Routes()) != routes.Most || n != 1 {
			t.Errorf("%d routes, %d warnings", len(mux.Routes()), n)
		}
	})
}

// As behind http.TimeoutHandler, whose goroutine can outlive the request.
func TestARouterThatComesTooLateChangesNothing(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var mux *runtime.Mux
		var old *http.Request
		svc := runtimetest.Start(t, fx.Populate(&mux), mount("/", time.Second, func(_ http.ResponseWriter, r *http.Request) { old = r }))
		svc.Call("GET", "/", "")
		if ctx.SetRoute(old, "/late"); ctx.WithDeadline(old, ctx.Stream).Context().Err() == nil || len(mux.Routes()) != 1 {
			t.Error(mux.Routes())
		}
	})
}

func TestAMountedRouterGetsDoubledSlashesButNoDots(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		says := func(name string) http.HandlerFunc {
			return func(w http.ResponseWriter, r *http.Request) { _, _ = io.WriteString(w, name+" "+r.URL.Path) }
		}
		svc := runtimetest.Start(t, mount("/", time.Second, says("root")), mount("/admin/", time.Second, says("admin")), runtime.RouteFunc("/files/", time.Second, says("files")))
		for path, body := range map[string]string{
			"/fetch/https://x/y": "root /fetch/https://x/y",
			"/admin/a//b":        "admin /admin/a//b",
			"//admin/a":          "admin /admin/a",
			"/x//../admin/a":     "admin /admin/a",
			"/files/a//b":        "files /files/a/b",
		} {
			if res := svc.Call("GET", path, ""); res.Body != body {
				t.Errorf("%s: %+v", path, res)
			}
		}
		if n := strings.Count(svc.Output(), "answers /ready and /live in place of this router"); n != 1 {
			t.Errorf("%d lines about the probes", n)
		}
	})
}
