package periodic

import (
	"time"

	"go.uber.org/zap"

	"github.com/lastcall/lastcall/internal/valid"
	"github.com/lastcall/lastcall/internal/work"
	"github.com/lastcall/lastcall/internal/zone"
)

// An Option changes how a task runs. A bad one fails the registration.
type Option func(*options) error

type options struct {
	finish, atStart, everyReplica, once bool
	timeout, jitter, backoff            time.Duration
	retries                             int
	zone                                *time.Location
	log                                 *zap.Logger // nil for the scheduler's
}

// Finish lets a run in progress end by itself. At shutdown it is awaited without
// being cancelled, and on demotion it gets one budget.
func Finish() Option {
	return func(o *options) error { o.finish = true; return nil }
}

// RunAtStart adds a run whenever the process becomes active, and when the task
// is added to one that is. With a store, the replicas of a release share that run.
func RunAtStart() Option {
	return func(o *options) error { o.atStart = true; return nil }
}

// EveryReplica is for local work, such as refreshing a cache. The task runs on
// every replica, in either role, and takes no claim.
func EveryReplica() Option {
	return func(o *options) error { o.everyReplica = true; return nil }
}

// AtMostOnce is for work that is worse repeated than missed. A run that a crash, a
// shutdown or a demotion cuts short is not run again, even with a store. The report
// lists one that returned an error once cancelled as abandoned.
func AtMostOnce() Option {
	return func(o *options) error { o.once = true; return nil }
}

// Timeout cancels a run after d, even a Finish one. Each retry gets d anew.
func Timeout(d time.Duration) Option {
	return func(o *options) error { o.timeout = d; return valid.Duration("Timeout", d) }
}

// Jitter starts each run up to d after its slot. The offset follows from the
// task's name, so it is the same on every replica and after every restart.
func Jitter(d time.Duration) Option {
	return func(o *options) error { o.jitter = d; return valid.Duration("Jitter", d) }
}

// Retry tries a failed run up to n more times: after backoff, then twice as long
// each time. It gives up rather than wait into the next slot, and no retry
// starts once a shutdown has begun or the process is demoted, or after a
// [Permanent] error. Retry(0, 0) is none.
func Retry(n int, backoff time.Duration) Option {
	return func(o *options) error { o.retries, o.backoff = n, backoff; return valid.Retry(n, backoff) }
}

// Permanent marks an error that a retry would not cure, so none follows. It is the
// same mark as action.Permanent. Permanent(nil) is nil.
func Permanent(err error) error { return work.Permanent(err) }

// Zone reads a cron schedule in the named zone, such as "Europe/Berlin".
func Zone(name string) Option {
	return func(o *options) (err error) { o.zone, err = zone.Load(name); return err }
}
