package runtime

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"regexp"
	"time"

	"go.uber.org/fx"
	"go.uber.org/zap"

	"github.com/lastcall/lastcall/ctx"
	"github.com/lastcall/lastcall/internal/respond"
	"github.com/lastcall/lastcall/internal/routes"
	"github.com/lastcall/lastcall/internal/scope"
	"github.com/lastcall/lastcall/internal/wiring"
	"github.com/lastcall/lastcall/internal/work"
	"github.com/lastcall/lastcall/shutdown"
)

// Route serves a pattern with a method of T, which fx injects. See [Mux.Handle].
func Route[T any](pattern string, deadline time.Duration, method func(T, http.ResponseWriter, *http.Request)) fx.Option {
	return fx.Invoke(func(m *Mux, receiver T) error {
		if method == nil {
			return m.add(pattern, deadline, nil)
		}
		return m.add(pattern, deadline, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { method(receiver, w, r) }))
	})
}

// RouteFunc serves a pattern with a function. See [Mux.Handle].
func RouteFunc(pattern string, deadline time.Duration, h http.HandlerFunc) fx.Option {
	return fx.Invoke(func(m *Mux) error { return m.add(pattern, deadline, h) })
}

// Mux is the service's router. Each request on it has a deadline and a logger,
// and is awaited at shutdown.
type Mux struct {
	table
	sd  *shutdown.Coordinator
	log *zap.Logger
	mux http.ServeMux
}

type table = wiring.Private[routes.Table]

func newMux(sd *shutdown.Coordinator, log *zap.Logger) *Mux {
	return &Mux{sd: sd, log: log.WithOptions(sd.OnFatal())}
}

// Handle serves a pattern of http.ServeMux with h, which can be another router.
// The deadline works as in [ctx.Deadline], and must be positive or [ctx.Stream].
// A bad registration fails the service, with exit code 3.
func (m *Mux) Handle(pattern string, deadline time.Duration, h http.Handler) {
	if err := m.add(pattern, deadline, h); err != nil {
		m.sd.Fail("start", err)
	}
}

// ServeHTTP implements http.Handler.
func (m *Mux) ServeHTTP(w http.ResponseWriter, r *http.Request) { m.mux.ServeHTTP(w, r) }

var (
	probePattern = regexp.MustCompile(`^((GET|HEAD)\s+)?[^/\s]*/(ready|live)$`)
	registeredAt = regexp.MustCompile(` \(registered at [^)]*\)`) // always this file
)

func (m *Mux) add(pattern string, deadline time.Duration, h http.Handler) error {
	kind := work.Request
	if deadline == ctx.Stream {
		kind = work.Stream
	}
	r := &route{mux: m, work: work.Work{Kind: kind, Name: pattern}, deadline: deadline, handler: h, counts: wiring.Of(m).Add(pattern)}

	err := respond.CheckDeadline(deadline)
	if f, isFunc := h.(http.HandlerFunc); h == nil || isFunc && f == nil {
		err = errors.New("the handler is nil")
	}
	if probePattern.MatchString(pattern) {
		err = errors.New("the runtime answers this probe; add to it with runtime.ReadyCheck")
	}
	if err == nil {
		err = work.Recover(func() error { m.mux.Handle(pattern, r); return nil })
	}
	if p, ok := errors.AsType[*work.Panic](err); ok {
		err = errors.New(registeredAt.ReplaceAllString(p.Err.Error(), ""))
	}
	if err != nil {
		return fmt.Errorf("route %q: %w", pattern, err)
	}

	if budget := wiring.Of(m.sd).Budget(); deadline > budget {
		m.sd.Log().Warn("a route's deadline is longer than the budget, so a shutdown may cut it short",
			zap.String("route", pattern), zap.Stringer("deadline", deadline), zap.Stringer("budget", budget))
	}
	r.counts.SetDeadline(deadline)
	return nil
}

// RouteStatus is a route and its counts.
type RouteStatus struct {
	Pattern  string
	Deadline time.Duration
	InFlight int64
	Expired  int64 // requests that reached the deadline
}

// Routes lists the routes in order of registration.
func (m *Mux) Routes() []RouteStatus {
	var list []RouteStatus
	for _, r := range wiring.Of(m).List() {
		list = append(list, RouteStatus{r.Name, r.Deadline(), r.InFlight.Load(), r.Expired.Load()})
	}
	return list
}

type route struct {
	mux      *Mux
	work     work.Work
	deadline time.Duration
	handler  http.Handler
	counts   *routes.Route
}

// A cancelled stream has this long to write its last events.
const streamGrace = 5 * time.Second

func (rt *route) ServeHTTP(rw http.ResponseWriter, r *http.Request) {
	sd, w := rt.mux.sd, respond.Wrap(rw, r)
	request := scope.NewRequest(r.Context(), rt.mux.log, rt.work.Name, r.Header["X-Request-Id"])
	run, err := wiring.Of(sd).Engine.Admit(request, rt.work)
	if err != nil {
		w.Refuse(http.StatusServiceUnavailable)
		return
	}
	defer run.Recycle()
	rt.counts.InFlight.Add(1)
	defer rt.counts.InFlight.Add(-1)

	if rt.deadline == ctx.Stream {
		defer w.Stream(run.Context(), r, min(streamGrace, wiring.Of(sd).Budget()/2))()
	}
	run.Execute(&work.Plan{}, func(c context.Context) error {
		if w.Serve(c, rt.deadline, rt.handler, r) {
			rt.counts.Expired.Add(1)
		}
		return nil
	}, func(result work.Result) {
		if result.Err != nil {
			answerPanic(w, result.Err, sd.Log().With(request.Fields()...))
		}
	})
}

// answerPanic answers 500. If the answer has begun it breaks the connection, so
// that the client cannot take a part for the whole.
func answerPanic(w *respond.Writer, err error, log *zap.Logger) {
	if !errors.Is(err, http.ErrAbortHandler) {
		log.Error("handler panicked", work.ErrorFields(err)...)
		if !w.Answered() {
			w.Refuse(http.StatusInternalServerError)
			return
		}
	}
	w.Abort()
}
