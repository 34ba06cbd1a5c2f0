// Package admin shows what a service is doing: a status page, the same as JSON,
// and controls to run, pause and resume tasks.
//
// It has a listener of its own, which opens before the author's constructors run
// and closes at the exit, so it can show a slow start and a stuck shutdown. Its
// requests are no part of the work that a shutdown waits for.
package admin

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"sync"
	"time"

	"go.uber.org/fx"
	"go.uber.org/zap"

	"github.com/lastcall/lastcall/internal/env"
	"github.com/lastcall/lastcall/internal/wiring"
	"github.com/lastcall/lastcall/runtime"
	"github.com/lastcall/lastcall/shutdown"
)

// Module serves the status page on LASTCALL_ADMIN_ADDR, and provides [*Server].
var Module = fx.Module("admin", fx.Provide(open), fx.Invoke(serveStatus))

// Server is the admin listener.
type Server struct {
	mux http.ServeMux
}

// Handle serves a pattern of http.ServeMux, such as a profiler's, behind the same
// checks as the page. Only /ready, /live and /metrics are exempt from the token.
func (s *Server) Handle(pattern string, h http.Handler) { s.mux.Handle(pattern, h) }

type params struct {
	fx.In
	Shutdown *shutdown.Coordinator
	Probes   *runtime.Probes
	Getenv   env.Source
	Defaults defaults           `optional:"true"`
	Socket   wiring.AdminSocket `optional:"true"`
}

func open(p params) (*Server, wiring.AdminOpen, error) {
	if wiring.Of(p.Shutdown).Engine.OneOff != "" { // the live service may have the port
		return new(Server), wiring.AdminOpen{}, nil
	}
	settings, err := LoadSettings(p.Getenv, p.Defaults)
	if err != nil {
		return nil, wiring.AdminOpen{}, err
	}
	var socket net.Listener
	if p.Socket != nil {
		socket = p.Socket()
	} else if socket, err = net.Listen("tcp", settings.Addr); err != nil {
		return nil, wiring.AdminOpen{}, &env.Error{Name: addrVariable, Value: settings.Addr, Err: err}
	}

	s := new(Server)
	s.Handle("GET /ready", p.Probes)
	s.Handle("GET /live", p.Probes)
	servePage(s)
	serve(p.Shutdown, socket, &guard{Settings: settings, next: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		// Routes are added while the service is built, so one that is missing may yet come.
		if _, pattern := s.mux.Handler(r); pattern == "" && p.Shutdown.Stage() == shutdown.Starting {
			http.Error(w, "starting", http.StatusServiceUnavailable)
			return
		}
		s.mux.ServeHTTP(w, r)
	})})
	return s, wiring.AdminOpen{}, nil
}

// serve runs a server until the exit, which cuts its connections and waits for them.
func serve(sd *shutdown.Coordinator, socket net.Listener, h http.Handler) {
	log := sd.Log().With(zap.String("listener", "admin"))
	c, cancel := context.WithCancel(context.Background())
	var running sync.WaitGroup
	srv := &http.Server{
		Handler:        h,
		BaseContext:    func(net.Listener) context.Context { return c },
		ReadTimeout:    10 * time.Second,
		WriteTimeout:   time.Minute,
		IdleTimeout:    2 * time.Minute,
		MaxHeaderBytes: 64 << 10,
		ConnState: func(_ net.Conn, state http.ConnState) {
			switch state {
			case http.StateNew:
				running.Add(1)
			case http.StateClosed, http.StateHijacked:
				running.Done()
			}
		},
	}
	srv.ErrorLog, _ = zap.NewStdLogAt(log, zap.WarnLevel)
	log.Info("listening", zap.Stringer("addr", socket.Addr()))
	running.Go(func() {
		if err := srv.Serve(socket); !errors.Is(err, http.ErrServerClosed) {
			sd.Fail("listener admin", fmt.Errorf("serve: %w", err))
		}
	})
	sd.AtExit(func(context.Context) {
		cancel()
		_ = srv.Close()
		running.Wait()
	})
}
