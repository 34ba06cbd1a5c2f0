package runtime

import (
	"errors"
	"fmt"
	"net/http"
	"regexp"
	"strings"
	"time"

	"go.uber.org/fx"
	"go.uber.org/zap"

	"github.com/lastcall/lastcall/ctx"
	"github.com/lastcall/lastcall/internal/respond"
	"github.com/lastcall/lastcall/internal/routes"
	"github.com/lastcall/lastcall/internal/wiring"
	"github.com/lastcall/lastcall/internal/work"
	"github.com/lastcall/lastcall/shutdown"
)

// Route serves a pattern with a method of T, which fx injects. See [Mux.Handle].
func Route[T any](pattern string, deadline time.Duration, method func(T, http.ResponseWriter, *http.Request)) fx.Option {
	return fx.Invoke(func(m *Mux, log *zap.Logger, receiver T) error {
		if method == nil {
			return m.add(pattern, deadline, log, nil, false)
		}
		return m.add(pattern, deadline, log, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { method(receiver, w, r) }), false)
	})
}

// RouteFunc serves a pattern with a function. See [Mux.Handle].
func RouteFunc(pattern string, deadline time.Duration, h http.HandlerFunc) fx.Option {
	return fx.Invoke(func(m *Mux, log *zap.Logger) error { return m.add(pattern, deadline, log, h, false) })
}

// Mux is the service's router. Each request on it has a deadline and a logger,
// and is awaited at shutdown.
type Mux struct {
	table //nolint:unused // wiring.Of reads it
	env   *serving
	mux   http.ServeMux
}

type table = wiring.Private[routes.Table] //nolint:unused // as above

func newMux(sd *shutdown.Coordinator, log *zap.Logger) *Mux {
	m := new(Mux)
	m.env = newServing(sd, log.WithOptions(sd.OnFatal()), wiring.Of(m))
	return m
}

// Handle serves a pattern of http.ServeMux with h, which can be another router.
// The deadline works as in [ctx.Deadline], and must be positive or [ctx.Stream].
// A bad registration fails the service, with exit code 3.
func (m *Mux) Handle(pattern string, deadline time.Duration, h http.Handler) {
	if err := m.add(pattern, deadline, m.env.log, h, true); err != nil {
		m.env.sd.Fail("start", err)
	}
}

// ServeHTTP implements http.Handler.
func (m *Mux) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	if rt := m.keepingSlashes(r); rt != nil {
		r.Pattern = rt.counts.Name
		rt.ServeHTTP(w, r)
		return
	}
	m.mux.ServeHTTP(w, r)
}

// keepingSlashes returns the router that is to get a path with doubled slashes, which
// http.ServeMux would redirect. One with dots for a segment is still redirected.
func (m *Mux) keepingSlashes(r *http.Request) *route {
	if !strings.Contains(r.URL.Path, "//") || dotSegment.MatchString(r.URL.Path) {
		return nil
	}
	single := *r.URL
	single.Path, single.RawPath = slashes.ReplaceAllString(single.Path, "/"), slashes.ReplaceAllString(single.RawPath, "/")
	h, pattern := m.mux.Handler(&http.Request{Method: r.Method, Host: r.Host, URL: &single})
	_, prefix, _ := strings.Cut(pattern, "/")
	if rt, ok := h.(*route); ok && rt.mounted && strings.HasPrefix(r.URL.Path, "/"+prefix) {
		return rt
	}
	return nil
}

var (
	slashes      = regexp.MustCompile(`//+`)
	dotSegment   = regexp.MustCompile(`/\.\.?(/|$)`)
	probePattern = regexp.MustCompile(`^((GET|HEAD)\s+)?[^/\s]*/(ready|live)$`)
	rootPattern  = regexp.MustCompile(`^(GET\s+)?[^/\s]*/$`)
	registeredAt = regexp.MustCompile(` \(registered at [^)]*\)`) // always this file
)

// add registers h, which was given as a function unless it is mounted.
func (m *Mux) add(pattern string, deadline time.Duration, log *zap.Logger, h http.Handler, mounted bool) error {
	r := &route{
		env: m.env, log: log.WithOptions(m.env.sd.OnFatal()), counts: wiring.Of(m).Add(pattern), deadline: deadline, handler: named(h),
		mounted: mounted, noRouter: !mounted && !strings.HasSuffix(pattern, "/") && !strings.HasSuffix(pattern, "...}"),
	}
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

	m.env.setDeadline(r.counts, deadline)
	if mounted && rootPattern.MatchString(pattern) {
		m.env.sd.Log().Info("the runtime answers /ready and /live in place of this router: move its checks to runtime.ReadyCheck", zap.String("route", pattern))
	}
	return nil
}

// named has the requests of an http.ServeMux named after its patterns.
func named(h http.Handler) http.Handler {
	mux, ok := h.(*http.ServeMux)
	if !ok {
		return h
	}
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if _, pattern := mux.Handler(r); r.Method != http.MethodConnect { // whose redirect has the path for a pattern
			ctx.SetRoute(r, pattern)
		}
		mux.ServeHTTP(w, r)
	})
}

// RouteStatus is a route and its counts.
type RouteStatus struct {
	Pattern  string
	Deadline time.Duration
	InFlight int64
	Expired  int64 // requests that reached the deadline
}

// Routes lists the routes in order of registration. Those of a mounted router come
// with their first request.
func (m *Mux) Routes() []RouteStatus {
	var list []RouteStatus
	for _, r := range wiring.Of(m).List() {
		list = append(list, RouteStatus{r.Name, r.Deadline(), r.InFlight.Load(), r.Expired.Load()})
	}
	return list
}
