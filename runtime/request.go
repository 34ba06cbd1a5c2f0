package runtime

import (
	"context"
	"errors"
	"net/http"
	"sync"
	"time"

	"go.uber.org/zap"

	"github.com/lastcall/lastcall/ctx"
	"github.com/lastcall/lastcall/internal/respond"
	"github.com/lastcall/lastcall/internal/routes"
	"github.com/lastcall/lastcall/internal/scope"
	"github.com/lastcall/lastcall/internal/wiring"
	"github.com/lastcall/lastcall/internal/work"
	"github.com/lastcall/lastcall/shutdown"
)

// A cancelled stream has this long to write its last events.
const streamGrace = 5 * time.Second

// serving is what the requests of a server share.
type serving struct {
	sd     *shutdown.Coordinator
	log    *zap.Logger
	routes *routes.Table
	budget func() time.Duration
	full   sync.Once // the warning of too many routes
}

func newServing(sd *shutdown.Coordinator, log *zap.Logger, table *routes.Table) *serving {
	return &serving{sd: sd, log: log, routes: table, budget: wiring.Of(sd).Budget}
}

func (s *serving) setDeadline(route *routes.Route, d time.Duration) {
	if route.SetDeadline(d) {
		route.WarnIfLonger(s.budget(), s.sd.Log())
	}
}

// route is a pattern of the Mux.
type route struct {
	env      *serving
	log      *zap.Logger // the author's, as the route's fx.Module has it
	counts   *routes.Route
	deadline time.Duration
	handler  http.Handler
	mounted  bool // it was given to Mux.Handle
	noRouter bool // it is a function, and its pattern is no subtree
}

func (rt *route) ServeHTTP(rw http.ResponseWriter, r *http.Request) {
	w, req := respond.Wrap(rw, r), rt.env.newRequest(r, rt.log, rt.counts.Name)
	run, err := wiring.Of(rt.env.sd).Engine.Admit(&req.scope, work.Work{Kind: work.Request, Name: rt.counts.Name})
	if err != nil {
		w.Refuse(http.StatusServiceUnavailable)
		return
	}
	req.run, req.counts, req.exchange.NoRouter = run, rt.counts, rt.noRouter
	req.counts.InFlight.Add(1)
	defer req.done()
	run.Execute(&work.Plan{}, func(context.Context) error {
		req.serve(w, r, rt.deadline, rt.handler)
		return nil
	}, func(result work.Result) { req.answerPanic(w, result.Err) })
}

// serveUnrouted serves a request before, or without, a route of the Mux.
func (s *serving) serveUnrouted(w *respond.Writer, r *http.Request, h http.Handler) {
	req := s.newRequest(r, s.log, "")
	defer req.done()
	req.answerPanic(w, work.Recover(func() error { req.serve(w, r, 0, h); return nil }))
}

// request is a request in flight. It is the owner of its exchange, and so follows
// what a mounted router makes of it.
type request struct {
	env      *serving
	scope    scope.Request
	exchange respond.Exchange

	run      *work.Run     // without a route of the Mux, only a stream has one
	counts   *routes.Route // nil until it has a name
	renamed  bool
	deadline time.Duration
}

func (s *serving) newRequest(r *http.Request, log *zap.Logger, route string) *request {
	req := &request{env: s}
	req.exchange.Context, req.exchange.Owner = req.scope.Init(r.Context(), log, route, r.Header["X-Request-Id"]), req
	return req
}

func (req *request) serve(w *respond.Writer, r *http.Request, d time.Duration, h http.Handler) {
	if req.exchange.Serve(w, r, d, h) && req.counts != nil {
		req.counts.Expired.Add(1)
	}
}

func (req *request) done() {
	if req.counts != nil {
		req.counts.InFlight.Add(-1)
	}
	if req.run != nil {
		req.run.Recycle()
	}
}

// Rename implements respond.Owner.
func (req *request) Rename(pattern string) {
	counts := req.env.routes.Find(pattern)
	if counts == nil {
		req.env.full.Do(func() {
			req.env.sd.Log().Warn("there are too many routes to name: give ctx.SetRoute the pattern, not the path", zap.Int("limit", routes.Most))
		})
		return
	}
	if req.counts != nil {
		req.counts.InFlight.Add(-1)
	}
	req.counts, req.renamed = counts, true
	counts.InFlight.Add(1)
	if counts.Deadline() == 0 {
		counts.SetDeadline(req.deadline)
	}
	req.scope.Rename(&counts.Name)
	if req.run != nil {
		req.run.Rename(counts.Name)
	}
}

// Retime implements respond.Owner.
func (req *request) Retime(d time.Duration, endStream context.CancelCauseFunc) {
	wasStream := req.deadline == respond.Endless
	if req.deadline = d; req.renamed {
		req.env.setDeadline(req.counts, d)
	}
	if endStream == nil && !wasStream {
		return
	}
	req.exchange.Grace = min(streamGrace, req.env.budget()/2)
	if req.run == nil {
		req.run, _ = wiring.Of(req.env.sd).Engine.Admit(&req.scope, work.Work{Kind: work.Request, Name: req.scope.Route()})
	}
	if req.run != nil {
		req.run.SetStream(endStream)
	} else if endStream != nil {
		endStream(ctx.ErrShutdown)
	}
}

// answerPanic answers 500 for a panic, if there was one. If the answer has begun it
// breaks the connection, so that the client cannot take a part for the whole.
func (req *request) answerPanic(w *respond.Writer, err error) {
	if err == nil {
		return
	}
	if !errors.Is(err, http.ErrAbortHandler) {
		req.env.sd.Log().Error("handler panicked", append(req.scope.Fields(), work.ErrorFields(err)...)...)
		if !w.Answered() {
			w.Refuse(http.StatusInternalServerError)
			return
		}
	}
	w.Abort()
}
