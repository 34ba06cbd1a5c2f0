package runtime

import (
	"cmp"
	"context"
	"net"
	"net/http"
	"runtime/pprof"
	"time"

	"go.uber.org/zap"

	"github.com/lastcall/lastcall/internal/drain"
	"github.com/lastcall/lastcall/internal/respond"
	"github.com/lastcall/lastcall/internal/routes"
	"github.com/lastcall/lastcall/internal/wiring"
	"github.com/lastcall/lastcall/shutdown"
)

// Server is the service's HTTP server. Adjust it in an fx.Invoke: its limits,
// TLSConfig to serve TLS, Protocols for HTTP/2 without TLS, or Handler to wrap
// the Mux in middleware. The runtime starts and stops it.
type Server struct{ *http.Server }

func newServer(s Settings, mux *Mux) *Server {
	srv := &http.Server{Addr: s.Addr, Handler: mux}
	limit(srv)
	return &Server{srv}
}

// limit fills in the limits that srv leaves at zero.
func limit(srv *http.Server) {
	srv.ReadHeaderTimeout = cmp.Or(srv.ReadHeaderTimeout, 10*time.Second)
	srv.ReadTimeout = cmp.Or(srv.ReadTimeout, 30*time.Second) // a route's deadline replaces it
	srv.IdleTimeout = cmp.Or(srv.IdleTimeout, 11*time.Minute) // balancers, at up to ten, must close first
	srv.MaxHeaderBytes = cmp.Or(srv.MaxHeaderBytes, 128<<10)
}

// AddServer serves srv on srv.Addr, with the same limits and the same lossless
// shutdown as the service's own server. Call it from a constructor or an fx.Invoke.
func AddServer(sd *shutdown.Coordinator, name string, srv *http.Server) error {
	limit(srv)
	env := newServing(sd, sd.Log().With(zap.String("listener", name)), new(routes.Table))
	return env.addServer(name, srv, nil, func(h http.Handler) http.Handler { return h })
}

func (s *serving) addServer(name string, srv *http.Server, socket net.Listener, outermost func(http.Handler) http.Handler) error {
	d := drain.New(srv, s.budget())
	serve := func(l net.Listener) error {
		log := s.sd.Log().With(zap.String("listener", name))
		if srv.ErrorLog == nil {
			srv.ErrorLog, _ = zap.NewStdLogAt(log, zap.WarnLevel)
		}
		base := context.Background()
		if srv.BaseContext != nil {
			base = srv.BaseContext(l)
		}
		base = wiring.Of(s.sd).Engine.Labelled(base)
		_, direct := srv.Handler.(*Mux)
		h := outermost(cmp.Or[http.Handler](srv.Handler, http.DefaultServeMux))
		return d.Serve(base, l, log, func(w *respond.Writer, r *http.Request) {
			pprof.SetGoroutineLabels(base) // each time, since the connection's last request may have dropped them
			if direct {
				h.ServeHTTP(w, r)
			} else {
				s.serveUnrouted(w, r, h)
			}
		})
	}
	return s.sd.AddListener(name, shutdown.Listener{Addr: srv.Addr, Socket: socket, Serve: serve, Stop: d.Stop, Exact: true, Close: d.Close})
}
