package periodic

import (
	"errors"
	"math"
	"time"
)

// A Schedule says when a task runs. Any robfig/cron schedule is one.
type Schedule interface {
	// Next returns the first slot after t, or the zero time if there is none.
	Next(t time.Time) time.Time
}

// Every fires at multiples of d since the Unix epoch, so every replica has the
// same slots, and a restart does not move them. A d below a millisecond fails
// the registration.
func Every(d time.Duration) Schedule {
	if err := checkInterval(d); err != nil {
		return invalid{every(d).String(), err}
	}
	return every(d)
}

// Delay fires at once, and then d after each run ends. A d below a millisecond
// fails the registration.
func Delay(d time.Duration) Schedule {
	if err := checkInterval(d); err != nil {
		return invalid{delay(d).String(), err}
	}
	return delay(d)
}

// Cron fires by the calendar: expr has five fields, or six with seconds first,
// or is a word such as @daily. One that [Parse] refuses fails the registration.
//
// Its zone is that of a CRON_TZ= prefix, else the task's, else the process's,
// and Next answers in that zone. A time that a change of clocks skips fires at
// the end of the gap, and one that it repeats fires the first time, or both times
// if the minute field begins with a star. An expr that covers all 24 hours instead
// fires whenever the clock matches.
func Cron(expr string) Schedule {
	s, err := parse(expr)
	if err != nil {
		return invalid{expr, err}
	}
	return s
}

type every time.Duration

func (e every) Next(t time.Time) time.Time {
	d := time.Duration(e)
	if sec := t.Unix(); 0 <= sec && sec < int64((math.MaxInt64-d)/time.Second) {
		return time.Unix(0, (t.UnixNano()/int64(d)+1)*int64(d)).In(t.Location())
	}
	// Truncate works for any year, but is slower and counts from the year 1.
	epoch := time.Unix(0, 0)
	phase := epoch.Sub(epoch.Truncate(d))
	return t.Add(-phase).Truncate(d).Add(phase).Add(d)
}

func (e every) String() string { return "@every " + formatInterval(time.Duration(e)) }

type delay time.Duration

func (d delay) Next(t time.Time) time.Time { return t.Add(time.Duration(d)) }

func (d delay) String() string { return "@delay " + formatInterval(time.Duration(d)) }

// invalid carries a constructor's error to the registration. It never fires.
type invalid struct {
	text string
	err  error
}

func (invalid) Next(time.Time) time.Time { return time.Time{} }

func (s invalid) String() string { return s.text }

// prepare checks s at registration and gives a cron schedule the task's zone, if not nil.
func prepare(s Schedule, zone *time.Location) (Schedule, error) {
	switch s := s.(type) {
	case nil:
		return nil, errors.New("schedule is nil")
	case invalid:
		return nil, scheduleError(s.text, s.err)
	case *calendar:
		return s.in(zone)
	}
	return s, nil
}
