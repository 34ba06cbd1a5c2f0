// Package runtime assembles a service: settings, a logger, an HTTP server with
// probes, the scheduler, and a shutdown whose exit code can be trusted.
//
//	func main() {
//		runtime.Main(
//			fx.Provide(NewPool, NewItems),
//			runtime.Route("POST /items", 5*time.Second, (*Items).Create),
//			periodic.Task("items-sync", periodic.Every(time.Hour), (*Items).Sync),
//		)
//	}
//
// It provides [Settings], *zap.Logger, [*Mux], [*Server], [*Probes],
// *shutdown.Coordinator, *release.State and *periodic.Scheduler to fx.
package runtime

import (
	"context"
	"io"
	"net"
	"os"
	"os/signal"
	"syscall"
	"time"

	"go.uber.org/fx"

	"github.com/lastcall/lastcall/internal/wiring"
	"github.com/lastcall/lastcall/shutdown"
)

// Main runs the service until it is told to stop, and exits with the report's code.
func Main(opts ...fx.Option) {
	signals := make(chan os.Signal, 8)
	signal.Notify(signals, syscall.SIGTERM, os.Interrupt)
	signal.Notify(make(chan os.Signal, 1), syscall.SIGPIPE) // a closed log must not kill the process
	hangups := make(chan os.Signal, 1)
	if !signal.Ignored(syscall.SIGHUP) { // as under nohup
		signal.Notify(hangups, syscall.SIGHUP)
	}
	host := Host{Signals: signals, Hangups: hangups, Getenv: os.Getenv, Environ: os.Environ, Output: os.Stdout, TerminationLog: "/dev/termination-log"}
	os.Exit(Run(host, opts...).ExitCode)
}

// Host is what a service takes from the process around it. Any field can be left out.
type Host struct {
	Signals        <-chan os.Signal    // any signal begins the shutdown
	Hangups        <-chan os.Signal    // SIGHUP: it is logged, and begins the shutdown only in development
	Listener       net.Listener        // in place of LASTCALL_ADDR, unless that is off; Run closes it
	Getenv         func(string) string // nil means an empty environment
	Environ        func() []string     // lists it as NAME=VALUE, for the warning of unknown variables
	Output         io.Writer           // of the default logger; nil discards
	TerminationLog string              // a file for the short report, used if it exists
}

// Run is Main without the process: it returns the report, and never exits.
// Work named in the report may still be running.
func Run(h Host, opts ...fx.Option) shutdown.Report {
	a := newApp(h)
	if h.Listener != nil {
		defer h.Listener.Close()
	}
	done := make(chan shutdown.Report)
	go func() {
		done <- a.sd.Run(func(c context.Context) error { return a.start(c, opts) }, h.TerminationLog)
	}()

	var interrupted time.Time
	for {
		select {
		case report := <-done:
			return report
		case _, open := <-h.Hangups:
			switch {
			case !open:
				h.Hangups = nil
			case a.development.Load(): // its terminal has closed
				a.sd.Stop("SIGHUP")
			default:
				a.sd.Log().Info("SIGHUP does not stop the service: send SIGTERM for that")
			}
		case sig, open := <-h.Signals:
			switch {
			case !open:
				h.Signals = nil
			case sig == syscall.SIGTERM:
				a.sd.Stop("SIGTERM")
			case sig != os.Interrupt:
				a.sd.Stop(sig.String())
			case interrupted.IsZero():
				interrupted = time.Now()
				a.sd.Stop("SIGINT")
			case time.Since(interrupted) >= time.Second: // sooner, it is one Ctrl-C passed on by a parent
				a.sd.Log().Warn("second SIGINT: giving up waiting")
				wiring.Of(a.sd).Hurry("SIGINT", time.Second)
			}
		}
	}
}

// Validate is fx.ValidateApp with all that the runtime provides. It finds missing
// types and cycles, and calls no constructor, so it checks no route, task or setting.
func Validate(opts ...fx.Option) error {
	a := newApp(Host{})
	events := &events{c: context.Background()}
	if err := fx.ValidateApp(a.options(events, &lifecycle{sd: a.sd, events: events}, opts)); err != nil {
		return events.explain(err)
	}
	return nil
}
