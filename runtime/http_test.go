package runtime_test

import (
	"bufio"
	"compress/gzip"
	"context"
	"errors"
	"fmt"
	"io"
	"math"
	"net"
	"net/http"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"go.uber.org/fx"
	"go.uber.org/zap"

	"github.com/lastcall/lastcall/ctx"
	"github.com/lastcall/lastcall/runtime"
	"github.com/lastcall/lastcall/runtime/runtimetest"
	"github.com/lastcall/lastcall/shutdown"
)

// work answers 201 after ?for=, or returns unanswered when it is cancelled.
func work(w http.ResponseWriter, r *http.Request) {
	d, _ := time.ParseDuration(r.URL.Query().Get("for"))
	select {
	case <-time.After(d):
		w.WriteHeader(http.StatusCreated)
	case <-r.Context().Done():
	}
}

func call(svc *runtimetest.Service, path string) <-chan runtimetest.Response {
	answer := make(chan runtimetest.Response, 1)
	go func() { answer <- svc.Call("POST", path, "") }()
	synctest.Wait()
	return answer
}

type rawConn struct {
	net.Conn
	*bufio.Reader
}

func dial(t *testing.T, svc *runtimetest.Service, send string) rawConn {
	t.Helper()
	conn, err := svc.Client.Transport.(*http.Transport).DialContext(t.Context(), "", "")
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = conn.Close() })
	c := rawConn{conn, bufio.NewReader(conn)}
	c.send(t, send)
	return c
}

func (c rawConn) send(t *testing.T, text string) {
	t.Helper()
	if text == "" {
		return
	}
	if _, err := io.WriteString(c.Conn, text); err != nil {
		t.Fatal(err)
	}
}

func (c rawConn) want(t *testing.T, status int, closing bool) {
	t.Helper()
	res, err := http.ReadResponse(c.Reader, nil)
	if err != nil {
		t.Fatal(err)
	}
	defer res.Body.Close()
	if res.StatusCode != status || res.Close != closing {
		t.Errorf("got %d, closing: %v; want %d, %v", res.StatusCode, res.Close, status, closing)
	}
}

const get = "GET / HTTP/1.1\r\nHost: x\r\n\r\n"

func TestARequestOutlivesTheSignalAndEndsTheStageAtOnce(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		svc := runtimetest.Start(t, runtime.RouteFunc("/", 20*time.Second, work))
		dial(t, svc, "") // never sends a byte
		answer := call(svc, "/?for=19.001s")
		r := svc.Stop()
		if total := r.Stages[shutdown.Drain] + r.Stages[shutdown.Listeners] + r.Stages[shutdown.Workers]; total != 19001*time.Millisecond ||
			(<-answer).Status != http.StatusCreated || r.Requests != 1 || r.ExitCode != 0 {
			t.Errorf("after %v: %+v", total, r)
		}
	})
}

func TestAnOpenConnectionGetsItsLastAnswer(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		svc := runtimetest.Start(t, runtime.RouteFunc("/{$}", time.Second, work))
		svc.Signal(syscall.SIGTERM)
		svc.Advance(2900 * time.Millisecond)
		idle, lost, halfSent, silent := dial(t, svc, get), dial(t, svc, ""), dial(t, svc, get[:10]), dial(t, svc, "")
		idle.want(t, 201, false)

		svc.Advance(900 * time.Millisecond)
		if err := svc.Call("GET", "/", "").Err; !errors.Is(err, syscall.ECONNREFUSED) {
			t.Errorf("a new connection got: %v", err)
		}
		idle.send(t, get)
		idle.want(t, 201, true)
		lost.send(t, "GET /nowhere HTTP/1.1\r\nHost: x\r\n\r\n")
		lost.want(t, 404, true)

		svc.Advance(2 * time.Second)
		if _, err := silent.ReadByte(); !errors.Is(err, io.EOF) {
			t.Errorf("the silent connection got: %v", err)
		}
		halfSent.send(t, get[10:])
		halfSent.want(t, 201, true)
		want(t, svc.Wait(), 0)
	})
}

func TestOnlyTheBudgetCutsARequest(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var cause error
		svc := runtimetest.Start(t, runtime.RouteFunc("POST /long", time.Hour, func(_ http.ResponseWriter, r *http.Request) {
			<-r.Context().Done()
			cause = context.Cause(r.Context())
		}))
		answer := call(svc, "/long")
		want(t, svc.Stop(), 1, "request POST /long: still running when the budget ended, at runtime_test.TestOnlyTheBudget")
		if res := <-answer; res.Status != http.StatusServiceUnavailable || !errors.Is(cause, ctx.ErrShutdown) {
			t.Errorf("%+v, because %v", res, cause)
		}
		if !strings.Contains(svc.Output(), "longer than the budget") {
			t.Error("the deadline was not pointed out")
		}
	})
}

func TestTheCauseOfASlowBodyIsTheDeadline(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var cause error
		var mux *runtime.Mux
		svc := runtimetest.Start(t, fx.Populate(&mux), runtime.RouteFunc("/", time.Minute, func(_ http.ResponseWriter, r *http.Request) {
			_, _ = io.ReadAll(r.Body)
			cause = context.Cause(r.Context())
		}))
		dial(t, svc, "POST / HTTP/1.1\r\nHost: x\r\nContent-Length: 9\r\n\r\nhalf").want(t, 504, true)
		if route := mux.Routes()[0]; !errors.Is(cause, context.DeadlineExceeded) || route.Expired != 1 || route.InFlight != 0 {
			t.Errorf("%v, %+v", cause, route)
		}
	})
}

func TestAClientThatDoesNotReadCannotHoldAHandler(t *testing.T) {
	flood := func(w http.ResponseWriter, _ *http.Request) {
		for err := error(nil); err == nil; {
			_, err = w.Write(make([]byte, 1000))
		}
	}
	for _, deadline := range []time.Duration{5 * time.Second, ctx.Stream} {
		synctest.Test(t, func(t *testing.T) {
			svc := runtimetest.Start(t, runtime.RouteFunc("/", deadline, flood))
			dial(t, svc, get)
			want(t, svc.Stop(), 0)
		})
	}
}

func TestAStreamHasNoEndButTheShutdown(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		svc := runtimetest.Start(t, runtime.RouteFunc("/events", ctx.Stream, func(w http.ResponseWriter, r *http.Request) {
			w.(http.Flusher).Flush()
			<-r.Context().Done()
			_, _ = fmt.Fprint(w, context.Cause(r.Context()))
		}))
		answer := call(svc, "/events")
		svc.Advance(time.Hour)
		r := svc.Stop()
		if res := <-answer; res.Body != ctx.ErrShutdown.Error() || res.Err != nil || r.Stages[shutdown.Listeners] != 0 || r.ExitCode != 0 {
			t.Errorf("%+v, %+v", res, r)
		}
	})
}

func TestAHijackedConnectionIsAwaitedAndReportedWhenCut(t *testing.T) {
	for closesAfter, code := range map[time.Duration]int{10 * time.Second: 0, time.Hour: 1} {
		synctest.Test(t, func(t *testing.T) {
			var tr trail
			svc := runtimetest.Start(t, tr.pool(), runtime.RouteFunc("/", time.Second, func(w http.ResponseWriter, _ *http.Request) {
				conn, _, _ := w.(http.Hijacker).Hijack()
				go func() { // the handler returns, as those of many WebSocket servers do
					_ = conn.SetReadDeadline(time.Now().Add(closesAfter))
					_, err := conn.Read(make([]byte, 1))
					if !errors.Is(err, io.ErrClosedPipe) {
						tr.add("-socket")
					}
					_ = conn.Close()
				}()
			}))
			dial(t, svc, get)
			svc.Advance(0)
			if r := svc.Stop(); code == 0 {
				want(t, r, 0)
				tr.want(t, "-socket -pool")
			} else {
				want(t, r, 1, "listener http: requests or connections cut: 1")
			}
		})
	}
}

func TestAPanicIsLoggedAndNeverPassesForAnAnswer(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		svc := runtimetest.Start(t,
			runtime.RouteFunc("/early", time.Second, func(http.ResponseWriter, *http.Request) { panic("boom") }),
			runtime.RouteFunc("/abort", time.Second, func(http.ResponseWriter, *http.Request) { panic(http.ErrAbortHandler) }),
			runtime.RouteFunc("/late", time.Second, func(w http.ResponseWriter, _ *http.Request) { w.(http.Flusher).Flush(); panic("boom") }),
		)
		if res := svc.Call("GET", "/early", ""); res.Status != http.StatusInternalServerError || strings.Contains(res.Body, "boom") {
			t.Errorf("%+v", res)
		}
		if svc.Call("POST", "/late", "").Err == nil || svc.Call("POST", "/abort", "").Err == nil {
			t.Error("a broken answer looked whole")
		}
		log := svc.Log("handler panicked")
		if len(log) != 2 || log[0].Fields["route"] != "/early" || !strings.Contains(log[0].Fields["stack"], "http_test.go") {
			t.Error(log)
		}
	})
}

func TestMiddlewareKeepsTheRouteAndCannotReachTheProbes(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		svc := runtimetest.Start(t,
			runtime.RouteFunc("GET /items/{id}", time.Second, func(w http.ResponseWriter, r *http.Request) {
				left, _ := ctx.Remaining(r.Context())
				_, _ = fmt.Fprintf(w, "%s %s %v", ctx.Route(r.Context()), r.PathValue("id"), left)
			}),
			fx.Invoke(func(s *runtime.Server) {
				next := s.Handler
				s.Handler = http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
					if !strings.HasPrefix(r.URL.Path, "/items") {
						panic("denied")
					}
					next.ServeHTTP(w, r.WithContext(context.WithoutCancel(r.Context())))
				})
			}))
		if got := svc.Call("GET", "/items/7", "").Body; got != "GET /items/{id} 7 1s" {
			t.Error(got)
		}
		if ready, other := svc.Call("GET", "/ready", "").Status, svc.Call("GET", "/other", "").Status; ready != 200 || other != 500 {
			t.Error(ready, other)
		}
	})
}

func TestABadRouteFailsTheStart(t *testing.T) {
	for says, bad := range map[string]fx.Option{
		`route "/x": the deadline is 0s`:       runtime.RouteFunc("/x", 0, work),
		`route "/y": the deadline is -1ns`:     fx.Invoke(func(m *runtime.Mux) { m.Handle("/y", -1, http.NotFoundHandler()) }),
		`or the function is nil`:               runtime.ReadyCheck[*zap.Logger]("db", nil),
		`route "/x": the handler is nil`:       runtime.RouteFunc("/x", time.Second, nil),
		`route "GET /ready": the runtime`:      runtime.RouteFunc("GET /ready", time.Second, work),
		`route "items": parsing`:               runtime.RouteFunc("items", time.Second, work),
		`"/taken" conflicts with pattern "/ta`: runtime.RouteFunc("/taken", time.Second, work),
	} {
		synctest.Test(t, func(t *testing.T) {
			want(t, launch(t, runtime.RouteFunc("/taken", time.Second, work), bad).Wait(), 3, says)
		})
	}
}

func TestReadyChecks(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var state atomic.Value
		state.Store("down")
		svc := runtimetest.Start(t, fx.Provide(newClient), runtime.ReadyCheck("db", func(*client, context.Context) error {
			switch state.Load() {
			case "down":
				return errors.New("password=secret")
			case "slow":
				time.Sleep(10 * time.Second)
			case "broken":
				panic("boom")
			}
			return nil
		}))
		probe := func(path, body string) {
			t.Helper()
			began := time.Now()
			if res := svc.Call("GET", path, ""); res.Body != body+"\n" || (res.Status == 200) != (body == "ok") || time.Since(began) != 0 {
				t.Errorf("%s while %v: %+v after %v", path, state.Load(), res, time.Since(began))
			}
		}
		svc.Advance(0) // the first check has seen "down"
		probe("/ready", "failing: db")
		for _, next := range []string{"up", "broken", "up", "slow"} {
			state.Store(next)
			svc.Advance(3500 * time.Millisecond)
			probe("/ready", map[bool]string{true: "ok", false: "failing: db"}[next == "up"])
			probe("/live", "ok")
		}
		if n := len(svc.Log("ready check fails")); n != 3 {
			t.Errorf("%d lines for 3 failures", n)
		}
		svc.Signal(syscall.SIGTERM)
		svc.Advance(0)
		probe("/ready", "shutting down")
		probe("/live", "ok")
	})
}

func TestNothingIsServedUntilTheStartHasFinished(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		began := time.Now()
		svc := launch(t, onStart(func(context.Context) error { time.Sleep(5 * time.Second); return nil }))
		if res := svc.Call("GET", "/ready", ""); res.Status != 200 || time.Since(began) != 5*time.Second {
			t.Errorf("%+v after %v", res, time.Since(began))
		}
	})
}

func middleware(wrap func(http.ResponseWriter) (http.ResponseWriter, func() error)) fx.Option {
	return fx.Invoke(func(s *runtime.Server) {
		next := s.Handler
		s.Handler = http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			w, done := wrap(w)
			next.ServeHTTP(w, r)
			_ = done()
		})
	})
}

// zipped has no Unwrap, like much middleware.
type zipped struct {
	http.ResponseWriter
	zip *gzip.Writer
}

func (z zipped) Write(p []byte) (int, error) { return z.zip.Write(p) }

func TestDeadlinesWorkThroughOpaqueMiddleware(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		svc := runtimetest.Start(t,
			runtime.RouteFunc("/", time.Minute, func(_ http.ResponseWriter, r *http.Request) { _, _ = io.ReadAll(r.Body); <-r.Context().Done() }),
			middleware(func(w http.ResponseWriter) (http.ResponseWriter, func() error) {
				w.Header().Set("Content-Encoding", "gzip")
				zip := gzip.NewWriter(w)
				return zipped{w, zip}, zip.Close
			}))
		if res := svc.Call("GET", "/", ""); res.Status != 504 || res.Body != "Gateway Timeout\n" {
			t.Errorf("%+v", res)
		}
		began := time.Now()
		dial(t, svc, "POST / HTTP/1.1\r\nHost: x\r\nContent-Length: 9\r\n\r\nhalf").want(t, 504, true)
		if took := time.Since(began).Round(time.Second); took != time.Minute {
			t.Error("the body was read for", took)
		}
	})
}

func TestAHandlerOutsideTheMuxIsAwaitedPastItsConnection(t *testing.T) {
	for takes, code := range map[time.Duration]int{10 * time.Second: 0, time.Hour: 1} {
		synctest.Test(t, func(t *testing.T) {
			var tr trail
			svc := runtimetest.Start(t, tr.pool(), fx.Invoke(func(s *runtime.Server) {
				s.Handler = http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
					conn, _, _ := w.(http.Hijacker).Hijack()
					_ = conn.Close()
					select {
					case <-time.After(takes):
						tr.add("-handler")
					case <-t.Context().Done():
					}
				})
			}))
			dial(t, svc, get)
			if want(t, svc.Stop(), code); code == 0 {
				tr.want(t, "-handler -pool")
			}
		})
	}
}

func TestAnsweredClientsCannotHoldTheShutdown(t *testing.T) {
	const unsent = " HTTP/1.1\r\nHost: x\r\nExpect: 100-continue\r\nContent-Length: 9\r\n\r\n"
	for _, request := range []string{"POST /nowhere" + unsent, "POST /stream" + unsent, "POST /live" + unsent, "GET /hijack HTTP/1.1\r\nHost: x\r\n\r\n"} {
		synctest.Test(t, func(t *testing.T) {
			svc := runtimetest.Start(t,
				runtime.RouteFunc("/stream", ctx.Stream, http.NotFound),
				runtime.RouteFunc("POST /live", math.MaxInt64, func(w http.ResponseWriter, _ *http.Request) { _, _ = w.Write(make([]byte, 5000)) }),
				runtime.RouteFunc("/hijack", time.Second, func(w http.ResponseWriter, _ *http.Request) {
					_, _, _ = w.(http.Hijacker).Hijack()
					panic("boom")
				}))
			conn, read := dial(t, svc, request), make(chan int64)
			go func() { n, _ := io.Copy(io.Discard, conn.Reader); read <- n }()
			r := svc.Stop()
			if n := <-read; r.ExitCode != 0 || r.Stages[shutdown.Listeners] > 2*time.Second || strings.Contains(request, "/live") && n < 5000 {
				t.Errorf("%q: %d bytes, %v, %v", request, n, r.Stages, r)
			}
		})
	}
}
