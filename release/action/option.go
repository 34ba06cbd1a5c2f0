package action

import (
	"fmt"
	"math/rand/v2"
	"time"

	"github.com/lastcall/lastcall/internal/valid"
	"github.com/lastcall/lastcall/internal/work"
)

// An Option changes how a kind runs. A bad one fails the start.
type Option func(*options) error

type options struct {
	timeout, backoff, retention time.Duration
	concurrency, retries        int
}

var defaults = options{timeout: time.Hour, concurrency: 10, retries: 9, backoff: time.Second, retention: 7 * 24 * time.Hour}

// Timeout cancels an attempt after d, which counts as a failure. The default is
// an hour. An operation that is resumed gets d anew.
func Timeout(d time.Duration) Option {
	return func(o *options) error { o.timeout = d; return valid.Duration("Timeout", d) }
}

// Concurrency lets each replica run n operations of the kind at once. The default is 10.
func Concurrency(n int) Option {
	return func(o *options) error {
		if o.concurrency = n; n < 1 {
			return fmt.Errorf("option Concurrency: want at least 1, not %d", n)
		}
		return nil
	}
}

// Retry tries a failed operation up to n more times: after backoff, then twice
// as long each time until that is an hour. The default is Retry(9, time.Second),
// and Retry(0, 0) turns retries off.
func Retry(n int, backoff time.Duration) Option {
	return func(o *options) error { o.retries, o.backoff = n, backoff; return valid.Retry(n, backoff) }
}

// Retention removes an operation, and frees its key, d after it has finished.
// The default is seven days.
func Retention(d time.Duration) Option {
	return func(o *options) error { o.retention = d; return valid.Duration("Retention", d) }
}

// wait is the backoff after an attempt. Up to a tenth is added, so that what
// failed together does not come back together.
func (o *options) wait(attempt int) time.Duration {
	d := work.Backoff{First: o.backoff, Longest: time.Hour}.After(attempt)
	return d + rand.N(d/10+1)
}

// Permanent marks an error that a retry would not cure: the operation fails at
// once. Permanent(nil) is nil.
func Permanent(err error) error { return work.Permanent(err) }
