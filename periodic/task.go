package periodic

import (
	"context"
	"errors"
	"fmt"
	"hash/fnv"
	"math"
	"strings"
	"time"

	"github.com/lastcall/lastcall/ctx"
	"github.com/lastcall/lastcall/internal/valid"
	"github.com/lastcall/lastcall/internal/work"
)

// instant is a wall-clock time in Unix nanoseconds: a third the size of a
// time.Time, of which each task would hold several.
type instant int64

// never is later than any instant, or any store.Time.
const never = math.MaxInt64

var endOfTime = time.Unix(0, math.MaxInt64/8*7) // 2225; sums with options stay in range

func instantOf(t time.Time) instant {
	if t.IsZero() || t.After(endOfTime) {
		return never
	}
	return instant(t.UnixNano())
}

// add saturates at never.
func (i instant) add(d time.Duration) instant {
	if d > 0 && i > never-instant(d) {
		return never
	}
	return i + instant(d)
}

func (i instant) sub(j instant) time.Duration { return time.Duration(i - j) }

func (i instant) time() time.Time {
	if i == 0 || i == never {
		return time.Time{}
	}
	return time.Unix(0, int64(i))
}

// spec is what a task was registered with. It never changes.
type spec struct {
	work     work.Work
	schedule Schedule
	fn       func(context.Context) error
	*options // jitter is the task's own offset
}

// task is a spec and its state, which the scheduler's lock guards.
type task struct {
	spec
	position
	run             *work.Run // nil unless it is running
	runIsLocal      bool      // it was an EveryReplica task when that run began
	paused, removed bool
	owed            bool    // a RunAtStart run waits for the one before it
	outcome         uint8   // of the last run, as an index into outcomes
	slot            instant // the last that came, so that a clock set back repeats none

	runs, failures, skipped uint32
	started, succeeded      instant
	took                    time.Duration
	trouble                 *trouble // nil until there is some
}

var outcomes = [...]ctx.Outcome{"", ctx.Succeeded, ctx.Failed, ctx.TimedOut, ctx.Cancelled}

var noOptions = new(options)

const longestName = 200

func newSpec(name string, s Schedule, fn func(context.Context) error, opts []Option) (spec, error) {
	switch {
	case strings.TrimSpace(name) == "":
		return spec{}, errors.New("the name is empty")
	case !valid.Line(name, longestName):
		return spec{}, fmt.Errorf("want a name of one line and at most %d bytes", longestName)
	case fn == nil:
		return spec{}, errors.New("the function is nil")
	}
	o := noOptions
	if len(opts) > 0 {
		o = new(options)
	}
	if err := valid.Options(o, opts); err != nil {
		return spec{}, err
	}
	s, err := prepare(s, o.zone)
	if err != nil {
		return spec{}, err
	}
	if o.jitter > 0 {
		o.jitter = offset(name, o.jitter)
	}
	kind := work.Task
	if o.finish {
		kind = work.Finish
	}
	return spec{work.Work{Kind: kind, Name: name}, s, fn, o}, nil
}

// offset maps a name into [0, span), the same way in every release.
func offset(name string, span time.Duration) time.Duration {
	h := fnv.New64a()
	_, _ = h.Write([]byte(name))
	x := h.Sum64()
	x = (x ^ x>>32) * 0x9e3779b97f4a7c15 // FNV alone keeps similar names close
	return time.Duration((x ^ x>>29) % uint64(span))
}

// slotAfter returns t's first slot after i, or never.
func (s *Scheduler) slotAfter(t *task, i instant) (next instant) {
	from := time.Unix(0, int64(i))
	if t.zone != nil {
		from = from.In(t.zone)
	}
	err := work.Recover(func() error {
		if next = instantOf(t.schedule.Next(from)); next <= i {
			return fmt.Errorf("the slot after %v is not in the future", from)
		}
		return nil
	})
	if err != nil {
		s.sd.Log().With(t.work.Field()).Error("a task's schedule failed, so it will not run again", work.ErrorFields(err)...)
		return never
	}
	return next
}

// delay returns the interval of a Delay schedule, and whether s has one.
func (s *spec) delay() (time.Duration, bool) {
	d, ok := s.schedule.(delay)
	return time.Duration(d), ok
}
