// Package contract is the one suite of what deadlines and a shutdown promise, for
// any router or server, on each transport. It runs in virtual time.
package contract

import (
	"context"
	"errors"
	"io"
	"net/http"
	"slices"
	"strings"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"go.uber.org/fx"

	"github.com/lastcall/lastcall/ctx"
	"github.com/lastcall/lastcall/runtime"
	"github.com/lastcall/lastcall/runtime/runtimetest"
	"github.com/lastcall/lastcall/shutdown"
)

// Route is one of the four that a subject has.
type Route int

// The routes.
const (
	Item   Route = iota // it has the default deadline, of 5 s
	Pay                 // 2 s
	Report              // 15 s
	Events              // a stream
)

var deadlines = [...]time.Duration{5 * time.Second, 2 * time.Second, 15 * time.Second, ctx.Stream}

// Work is what each handler calls. A handler succeeds if it returns nil, and
// otherwise gives up in the way that is usual for its router.
type Work = func(context.Context) error

// Subject is a router or a server.
type Subject struct {
	Names [4]string // by Route, as logs and metrics are to have them
	// Start runs a service with the options. call returns the status as HTTP has it,
	// or 0 if there was no whole answer.
	Start func(t *testing.T, tr Transport, work Work, opts ...fx.Option) (svc *runtimetest.Service, call func(Route) int)
}

// HTTP is the subject whose app serves GET /items/7, POST /orders/7/pay, POST /reports
// and GET /events. param is how its patterns write the 7.
func HTTP(app func(Work) fx.Option, param string) Subject {
	requests := [4]string{"GET /items/7", "POST /orders/7/pay", "POST /reports", "GET /events"}
	s := Subject{Start: func(t *testing.T, tr Transport, work Work, opts ...fx.Option) (*runtimetest.Service, func(Route) int) {
		svc := runtimetest.Start(t, app(work), tr.Serve(), fx.Options(opts...))
		client := tr.Client(svc.Client.Transport.(*http.Transport).DialContext)
		return svc, func(route Route) int {
			method, path, _ := strings.Cut(requests[route], " ")
			req, _ := http.NewRequestWithContext(t.Context(), method, tr.URL(path), strings.NewReader("{}"))
			res, err := client.Do(req)
			if err != nil {
				return 0
			}
			defer res.Body.Close()
			if res.ProtoAtLeast(2, 0) != tr.HTTP2 {
				t.Errorf("the answer is in %s", res.Proto)
			}
			if _, err := io.Copy(io.Discard, res.Body); err != nil {
				return 0
			}
			return res.StatusCode
		}
	}}
	for i, request := range requests {
		s.Names[i] = strings.Replace(request, "7", param, 1)
	}
	return s
}

// Run tests the subject on the transports.
func (s Subject) Run(t *testing.T, transports ...Transport) {
	for _, tr := range transports {
		for name, test := range map[string]func(*trial){
			"each route has its own deadline":    ownDeadlines,
			"a route is logged as itself":        ownNames,
			"a request outlives the signal":      finishes,
			"a stream ends only at the shutdown": streams,
			"the report names a stuck route":     stuck,
			"a panic is a 500":                   panics,
			"a goroutine is awaited":             awaitsGoroutines,
		} {
			t.Run(tr.Name+"/"+name, func(t *testing.T) {
				synctest.Test(t, func(t *testing.T) {
					t.Cleanup(func() { time.Sleep(time.Minute) }) // for the timers of connections that were cut
					x := &trial{T: t, names: s.Names}
					x.svc, x.call = s.Start(t, tr, func(c context.Context) error { return x.work(c) }, fx.Populate(&x.mux))
					test(x)
				})
			})
		}
	}
}

type trial struct {
	*testing.T
	names [4]string
	svc   *runtimetest.Service
	call  func(Route) int
	mux   *runtime.Mux
	work  Work
}

func takes(d time.Duration) Work {
	return func(c context.Context) error {
		select {
		case <-time.After(d):
			return nil
		case <-c.Done():
			return c.Err()
		}
	}
}

// begin returns once the request has reached its handler.
func (x *trial) begin(route Route) <-chan int {
	status := make(chan int, 1)
	go func() { status <- x.call(route) }()
	synctest.Wait()
	return status
}

func (x *trial) counts(route Route) runtime.RouteStatus {
	all := x.mux.Routes()
	if i := slices.IndexFunc(all, func(r runtime.RouteStatus) bool { return r.Pattern == x.names[route] }); i >= 0 {
		return all[i]
	}
	x.Fatalf("%q is not among %v", x.names[route], all)
	return runtime.RouteStatus{}
}

func succeeded(status int) bool { return status/100 == 2 }

func ownDeadlines(x *trial) {
	for _, route := range []Route{Item, Pay, Report} {
		x.work = takes(deadlines[route] - time.Millisecond)
		if status := x.call(route); !succeeded(status) {
			x.Errorf("%s, in time: %d", x.names[route], status)
		}
		x.work = takes(time.Hour)
		began, answer := time.Now(), x.begin(route)
		if n := x.counts(route).InFlight; n != 1 {
			x.Errorf("%s has %d in flight", x.names[route], n)
		}
		if status := <-answer; status != http.StatusGatewayTimeout || time.Since(began) != deadlines[route] {
			x.Errorf("%s, too slow: %d after %v", x.names[route], status, time.Since(began))
		}
		synctest.Wait()
		if got, want := x.counts(route), (runtime.RouteStatus{Pattern: x.names[route], Deadline: deadlines[route], Expired: 1}); got != want {
			x.Errorf("got %+v, want %+v", got, want)
		}
	}
}

func ownNames(x *trial) {
	x.work = func(c context.Context) error { ctx.Logger(c).Info(ctx.Route(c)); return nil }
	for route, name := range x.names {
		x.call(Route(route))
		if log := x.svc.Log(name); len(log) != 1 || log[0].Fields["route"] != name || log[0].Fields["request_id"] == "" {
			x.Errorf("%s: %v", name, log)
		}
	}
}

func finishes(x *trial) {
	x.work = takes(14 * time.Second)
	answer := x.begin(Report)
	if r := x.svc.Stop(); !succeeded(<-answer) || r.ExitCode != 0 || r.Requests != 1 || r.Cancelled != 0 || r.Stages[shutdown.Listeners] > 12*time.Second {
		x.Errorf("%+v", r)
	}
}

func streams(x *trial) {
	cause := make(chan error, 1)
	x.work = func(c context.Context) error { <-c.Done(); cause <- context.Cause(c); return c.Err() }
	answer := x.begin(Events)
	x.svc.Advance(time.Hour)
	x.svc.Signal(syscall.SIGTERM)
	if x.svc.Advance(2 * time.Second); len(answer)+len(cause) > 0 || x.counts(Events).Deadline != ctx.Stream {
		x.Fatalf("it ended before the listeners closed, or is no stream: %+v", x.counts(Events))
	}
	r := x.svc.Wait()
	if err := <-cause; !errors.Is(err, ctx.ErrShutdown) || <-answer == 0 || r.ExitCode != 0 || r.Cancelled != 1 || r.Stages[shutdown.Listeners] > 2*time.Second {
		x.Errorf("%v: %+v", err, r)
	}
}

func stuck(x *trial) {
	x.work = func(context.Context) error { <-x.Context().Done(); return nil }
	x.begin(Pay)
	x.begin(Events)
	r := x.svc.Stop()
	for _, want := range []string{"request " + x.names[Pay], "stream " + x.names[Events]} {
		if r.ExitCode != 1 || !strings.Contains(r.String(), "\n"+want+": still running when the budget ended, at contract.stuck") {
			x.Errorf("want %q in: %v", want, r)
		}
	}
}

func panics(x *trial) {
	x.work = func(context.Context) error { panic("boom") }
	if status, log := x.call(Pay), x.svc.Log("handler panicked"); status != http.StatusInternalServerError || len(log) != 1 || log[0].Fields["route"] != x.names[Pay] {
		x.Errorf("%d, %v", status, log)
	}
}

func awaitsGoroutines(x *trial) {
	sent := make(chan bool, 1)
	x.work = func(context.Context) error {
		go func() { time.Sleep(10 * time.Second); sent <- true }()
		return nil
	}
	if status, r := x.call(Pay), x.svc.Stop(); !succeeded(status) || r.ExitCode != 0 || len(sent) == 0 {
		x.Errorf("%d, sent: %d, %+v", status, len(sent), r)
	}
}
