package periodic

import (
	"errors"
	"fmt"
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

// Cron fires by the calendar. An expr that [Parse] refuses fails the registration.
func Cron(expr string) Schedule {
	s, err := Parse(expr)
	if err != nil {
		return invalid{expr, err}
	}
	return s
}

type every time.Duration

func (e every) Next(t time.Time) time.Time {
	return t.Add(time.Duration(int64(e) - t.UnixNano()%int64(e))).Round(0)
}

func (e every) String() string { return "@every " + time.Duration(e).String() }

type delay time.Duration

func (d delay) Next(t time.Time) time.Time { return t.Add(time.Duration(d)) }

func (d delay) String() string { return "@delay " + time.Duration(d).String() }

func checkInterval(d time.Duration) error {
	if d < time.Millisecond {
		return fmt.Errorf("interval: %v is below the minimum of 1ms", d)
	}
	return nil
}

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
		return nil, s.err
	case *calendar:
		return s.in(zone)
	}
	return s, nil
}
