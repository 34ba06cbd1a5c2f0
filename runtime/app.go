package runtime

import (
	"context"
	"io"
	"reflect"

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
	server *Server
	probes *Probes
}

// newApp makes the coordinator first, since a signal can come during any
// constructor. It learns the author's defaults and logger in configure.
func newApp(h Host) *app {
	if h.Getenv == nil {
		h.Getenv = func(string) string { return "" }
	}
	if h.Output == nil {
		h.Output = io.Discard
	}
	h.Output = zapcore.Lock(zapcore.AddSync(h.Output))
	s, err := LoadSettings(h.Getenv, nil)
	if err != nil { // the start fails with it
		s.Shutdown = shutdown.DefaultSettings()
	}
	return &app{Host: h, sd: shutdown.New(s.Shutdown, newLogger(s, h.Output))}
}

func (a *app) start(c context.Context, opts []fx.Option) error {
	events, debug := &events{c: c}, &debugLog{sd: a.sd}
	hooks := &lifecycle{sd: a.sd, events: events}
	all := []fx.Option{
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
		fx.Module("lastcall", fx.Invoke(a.configure, debug.flush, openAdmin, a.assemble)),
		fx.Options(opts...),
	}
	var built *fx.App
	if err := work.Recover(func() error { built = fx.New(all...); return built.Err() }); err != nil {
		return events.explain(err)
	}
	if built.StopTimeout() != fx.DefaultTimeout {
		a.sd.Log().Warn("fx.StopTimeout gives way to the budget: set LASTCALL_BUDGET and LASTCALL_CLOSE_GRACE instead")
	}
	if err := hooks.start(c, built.StartTimeout()); err != nil {
		return err
	}
	return addServer(a.sd, "http", a.server.Server, a.Listener, a.probes.before)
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
}

// openAdmin makes fx construct the admin listener, if there is one.
func openAdmin(struct {
	fx.In
	Open wiring.AdminOpen `optional:"true"`
}) {
}

func (a *app) assemble(s Settings, server *Server, probes *Probes, state *release.State) {
	a.server, a.probes = server, probes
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
