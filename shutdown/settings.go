package shutdown

import (
	"errors"
	"fmt"
	"time"

	"github.com/lastcall/lastcall/internal/env"
)

// Settings are the timings of a shutdown. It never takes longer than their sum.
type Settings struct {
	Drain      time.Duration // LASTCALL_DRAIN: keep serving after the signal
	Budget     time.Duration // LASTCALL_BUDGET: for listeners and workers, after the drain wait
	CloseGrace time.Duration // LASTCALL_CLOSE_GRACE: after the budget; then the process exits
	Immediate  bool          // LASTCALL_SHUTDOWN=immediate: wait for nothing
}

// longest keeps sums of timings far from overflow.
const longest = 30 * 24 * time.Hour

// DefaultSettings fit the 30 s that Kubernetes allows a pod by default.
func DefaultSettings() Settings {
	return Settings{Drain: 3 * time.Second, Budget: 20 * time.Second, CloseGrace: 3 * time.Second}
}

// Load overrides s from the environment and checks the result. The error joins
// one error for each bad variable.
func (s *Settings) Load(getenv func(string) string) error {
	timing := func(name string, d *time.Duration, least time.Duration) error {
		if err := env.Read(getenv, name, d, env.Duration); err != nil {
			return err
		}
		if *d < least || *d > longest {
			return &env.Error{Name: name, Value: d.String(), Err: fmt.Errorf("want at least %v and at most 30 days", least)}
		}
		return nil
	}
	return errors.Join(
		timing("LASTCALL_DRAIN", &s.Drain, 0),
		timing("LASTCALL_BUDGET", &s.Budget, time.Millisecond),
		timing("LASTCALL_CLOSE_GRACE", &s.CloseGrace, time.Millisecond),
		env.Read(getenv, "LASTCALL_SHUTDOWN", &s.Immediate, env.Either("graceful", "immediate")),
	)
}
