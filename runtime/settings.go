package runtime

import (
	"errors"
	"fmt"
	"strings"
	"time"

	"go.uber.org/fx"
	"go.uber.org/zap/zapcore"

	"github.com/lastcall/lastcall/internal/env"
	"github.com/lastcall/lastcall/release"
	"github.com/lastcall/lastcall/shutdown"
)

// Settings are those of the whole service.
type Settings struct {
	Development bool          // LASTCALL_ENV=development: no drain wait, console logs, loopback address
	Addr        string        // LASTCALL_ADDR; "off" means no service listener
	LogLevel    zapcore.Level // LASTCALL_LOG_LEVEL, for the default logger
	Run         string        // LASTCALL_RUN: the one task to run before exiting; Defaults cannot set it
	Shutdown    shutdown.Settings
	Release     release.Settings
}

type defaults func(*Settings)

// Defaults lets code change the default settings. The environment still wins.
// A service has at most one.
func Defaults(set func(*Settings)) fx.Option { return fx.Supply(defaults(set)) }

// LoadSettings starts from the built-in settings, applies defaults if it is not
// nil, and then the environment. The error names each bad variable.
func LoadSettings(getenv func(string) string, defaults func(*Settings)) (Settings, error) {
	s := Settings{Addr: ":8080", Shutdown: shutdown.DefaultSettings(), Release: release.DefaultSettings()}
	if defaults != nil {
		defaults(&s)
	}
	mode := env.Read(getenv, "LASTCALL_ENV", &s.Development, env.Either("production", "development"))
	if s.Development {
		s.Shutdown.Drain = 0
		if strings.HasPrefix(s.Addr, ":") {
			s.Addr = "127.0.0.1" + s.Addr
		}
	}
	err := errors.Join(
		mode,
		env.Read(getenv, "LASTCALL_ADDR", &s.Addr, parseAddr),
		env.Read(getenv, "LASTCALL_LOG_LEVEL", &s.LogLevel, parseLevel),
		readTiming(getenv, "LASTCALL_DRAIN", &s.Shutdown.Drain, 0),
		readTiming(getenv, "LASTCALL_BUDGET", &s.Shutdown.Budget, time.Millisecond),
		readTiming(getenv, "LASTCALL_CLOSE_GRACE", &s.Shutdown.CloseGrace, time.Millisecond),
		env.Read(getenv, "LASTCALL_SHUTDOWN", &s.Shutdown.Immediate, env.Either("graceful", "immediate")),
		s.Release.Load(getenv),
	)
	// It must be known before any code runs, or a signal could end the process with 0.
	if s.Run = strings.TrimSpace(getenv("LASTCALL_RUN")); s.Run != "" {
		s.Shutdown.Drain = 0
	}
	return s, err
}

// readTiming also checks a value that was set in code. Its limit keeps sums of timings far from overflow.
func readTiming(getenv env.Source, name string, d *time.Duration, least time.Duration) error {
	err := env.Read(getenv, name, d, env.Duration)
	if err == nil && (*d < least || *d > 30*24*time.Hour) {
		err = &env.Error{Name: name, Value: d.String(), Err: fmt.Errorf("want at least %v and at most 30 days", least)}
	}
	return err
}

func parseAddr(s string) (string, error) {
	if strings.EqualFold(s, env.Off) {
		return env.Off, nil
	}
	addr, err := env.Addr(s)
	if err != nil {
		return "", fmt.Errorf("%w; or %q", err, env.Off)
	}
	return addr, nil
}

func parseLevel(s string) (zapcore.Level, error) {
	level, err := zapcore.ParseLevel(s)
	if err != nil || level > zapcore.ErrorLevel {
		return 0, errors.New("want debug, info, warn or error")
	}
	return level, nil
}
