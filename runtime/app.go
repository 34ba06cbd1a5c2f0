package runtime

import (
	"context"
	"io"
	"reflect"
	"slices"
	"strings"
	"sync/atomic"

	"go.uber.org/fx"
	"go.uber.org/fx/fxevent"
	"go.uber.org/zap"
	"go.uber.org/zap/zapcore"

	"github.com/lastcall/lastcall/internal/env"
	"github.com/lastcall/lastcall/internal/wiring"
	"github.com/lastcall/lastcall/internal/work"
	"github.com/lastcall/lastcall/periodic"
	"github.com/lastcall/lastcall/release"
	"github.com/lastcall/lastcall/shutdown"
)

// app builds and starts the fx application. fx only constructs: the hooks and
// the shutdown are run here, where each can be bounded and named.
type app struct {
	Host
	sd     *shutdown.Coordinator
	mux    *Mux
	server *Server
	probes *Probes

	development atomic.Bool // read at a signal
}

// newApp makes the coordinator first, since a signal can come during any
// constructor. It learns the author's defaults and logger in configure.
func newApp(h Host) *app {
	if h.Getenv == nil {
		h.Getenv = func(string) string { return "" }
	}
	if h.Environ == nil {
		h.Environ = func() []string { return nil }
	}
	if h.Output == nil {
		h.Output = io.Discard
	}
	h.Output = zapcore.Lock(zapcore.AddSync(h.Output))
	s, err := LoadSettings(h.Getenv, nil)
	if err != nil { // the start fails with it
		s.Shutdown = shutdown.DefaultSettings()
	}
	a := &app{Host: h, sd: shutdown.New(s.Shutdown, newLogger(s, h.Output))}
	a.development.Store(s.Development)
	wiring.Of(a.sd).Engine.OneOff = s.Run
	return a
}

// options are the runtime's and then the author's.
func (a *app) options(events *events, hooks *lifecycle, authors []fx.Option) fx.Option {
	debug := &debugLog{sd: a.sd}
	return fx.Options(
		fx.WithLogger(func() fxevent.Logger { return debug }),
		fx.Supply(a.sd, env.Source(a.Getenv)),
		fx.Provide(a.settings, a.logger, newMux, newServer, newProbes, func(s Settings) release.Settings { return s.Release }),
		release.Module,
		periodic.Module,
		fx.Options(wiring.Linked...),
		fx.Decorate(
			func(theirs fxevent.Logger) fxevent.Logger { events.next = theirs; return events },
			func() fx.Lifecycle { return hooks },
			func() fx.Shutdowner { return shutdowner{a.sd} },
		),
		// Modules are invoked before the root, and this one before the author's.
		fx.Module("lastcall", fx.Invoke(a.configure, debug.flush, a.warnOfUnknownVariables, openAdmin, a.assemble)),
		fx.Options(authors...),
		a.schedulerIfOneOff(),
	)
}

// schedulerIfOneOff builds the scheduler even for an app without tasks, which it has to refuse.
func (a *app) schedulerIfOneOff() fx.Option {
	if wiring.Of(a.sd).Engine.OneOff == "" {
		return fx.Options()
	}
	return fx.Invoke(func(*periodic.Scheduler) {})
}

func (a *app) start(c context.Context, opts []fx.Option) error {
	events := &events{c: c}
	hooks := &lifecycle{sd: a.sd, events: events}
	var built *fx.App
	if err := work.Recover(func() error { built = fx.New(a.options(events, hooks, opts)); return built.Err() }); err != nil {
		return events.explain(err)
	}
	events.ignored.warn(a.sd.Log())
	if built.StopTimeout() != fx.DefaultTimeout {
		a.sd.Log().Warn("fx.StopTimeout gives way to the budget: set LASTCALL_BUDGET and LASTCALL_CLOSE_GRACE instead")
	}
	if err := hooks.start(c, built.StartTimeout()); err != nil {
		return err
	}
	return a.listen()
}

// listen adds the service's own listener, unless it is off or the process is there for one run.
func (a *app) listen() error {
	oneOff := wiring.Of(a.sd).Engine.OneOff != ""
	if a.server.Addr != env.Off && !oneOff {
		return a.mux.env.addServer("http", a.server.Server, a.Listener, a.probes.before)
	}
	if a.Listener != nil {
		_ = a.Listener.Close() // so that its clients are refused, rather than left waiting
	}
	if oneOff {
		return nil
	}
	level, routes := zap.InfoLevel, len(a.mux.Routes())
	if routes > 0 {
		level = zap.WarnLevel
	}
	a.sd.Log().Log(level, "LASTCALL_ADDR=off: there is no service listener", zap.Int("routes_not_served", routes))
	return nil
}

// extras is what an app may lack.
type extras struct {
	fx.In
	Defaults defaults        `optional:"true"`
	TestOver wiring.TestOver `optional:"true"`
}

func (a *app) settings(e extras) (Settings, error) {
	wiring.Of(a.sd).AfterFatal = e.TestOver // the settings come before any logger
	return LoadSettings(a.Getenv, e.Defaults)
}

func (a *app) configure(s Settings, log *zap.Logger) {
	wiring.Of(a.sd).Configure(s.Shutdown, log)
	a.development.Store(s.Development)
}

// warnOfUnknownVariables logs no value, since a misspelt name may hold a secret.
func (a *app) warnOfUnknownVariables() {
	for _, entry := range slices.Sorted(slices.Values(a.Environ())) {
		name, _, _ := strings.Cut(entry, "=")
		if nearest, misspelt := env.Misspelt(name, a.Getenv); misspelt {
			a.sd.Log().Warn("an unknown variable is ignored", zap.String("variable", name), zap.String("nearest", nearest))
		}
	}
}

// openAdmin makes fx construct the admin listener, if there is one.
func openAdmin(struct {
	fx.In
	Open wiring.AdminOpen `optional:"true"`
}) {
}

func (a *app) assemble(s Settings, mux *Mux, server *Server, probes *Probes, state *release.State) {
	a.mux, a.server, a.probes = mux, server, probes
	a.sd.Log().Info("starting", zap.String("service", state.Service()), zap.String("release", state.Name()),
		zap.Stringer("drain", s.Shutdown.Drain), zap.Stringer("budget", s.Shutdown.Budget), zap.Stringer("close_grace", s.Shutdown.CloseGrace))
	if s.Shutdown.Immediate {
		a.sd.Log().Warn("LASTCALL_SHUTDOWN=immediate: a shutdown will cut requests short")
	}
}

// shutdowner keeps the exit code, which fx's own drops once stopping has begun.
type shutdowner struct{ sd *shutdown.Coordinator }

func (s shutdowner) Shutdown(opts ...fx.ShutdownOption) error {
	code := 0
	for _, o := range opts {
		if v := reflect.ValueOf(o); v.IsValid() && v.Type() == reflect.TypeOf(fx.ExitCode(0)) {
			code = int(v.Int()) // fx has no other way to read it
		}
	}
	wiring.Of(s.sd).Exit("fx.Shutdowner", code)
	return nil
}
