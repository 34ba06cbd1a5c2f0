package shutdown

import "time"

// Settings are the timings of a shutdown. It never takes longer than their sum.
type Settings struct {
	Drain      time.Duration // LASTCALL_DRAIN: keep serving after the signal
	Budget     time.Duration // LASTCALL_BUDGET: for listeners and workers, after the drain wait
	CloseGrace time.Duration // LASTCALL_CLOSE_GRACE: after the budget; then the process exits
	Immediate  bool          // LASTCALL_SHUTDOWN=immediate: wait for nothing
}

// DefaultSettings fit the 30 s that Kubernetes allows a pod by default.
func DefaultSettings() Settings {
	return Settings{Drain: 3 * time.Second, Budget: 20 * time.Second, CloseGrace: 3 * time.Second}
}
