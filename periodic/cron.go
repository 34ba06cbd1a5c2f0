package periodic

import (
	"fmt"
	"math"
	"math/bits"
	"time"

	"github.com/robfig/cron/v3"

	"github.com/lastcall/lastcall/internal/zone"
)

// calendar is a cron schedule. It keeps two kinds of time apart, both in
// seconds: an instant is Unix time, and a wall is what a clock reads, counted as
// if it were UTC. robfig/cron sees only walls.
type calendar struct {
	text    string // without the zone
	spec    cron.SpecSchedule
	days    *dayFilter     // nil without L, W or #
	zone    *time.Location // nil for the process's, until the registration
	named   bool           // the zone was asked for
	repeats bool           // the minute field begins with a star, so a repeated hour has its slots again
}

func (s *calendar) String() string {
	if s.named && s.zone != time.Local {
		return "CRON_TZ=" + s.zone.String() + " " + s.text
	}
	return s.text
}

// in returns s with its zone settled: its own, else loc, else the process's.
func (s *calendar) in(loc *time.Location) (Schedule, error) {
	if s.named {
		if loc != nil && loc.String() != s.zone.String() {
			return nil, scheduleError(s.String(), fmt.Errorf("zone: %s contradicts %s: give only one", s.zone, loc))
		}
		return s, nil
	}
	settled := *s
	settled.zone, settled.named = loc, loc != nil
	if loc == nil {
		var err error
		if settled.zone, err = zone.Process(); err != nil {
			return nil, scheduleError(s.text, fmt.Errorf("zone: %w", err))
		}
	}
	return &settled, nil
}

func (s *calendar) Next(t time.Time) time.Time {
	loc := s.zone
	if loc == nil {
		loc, _ = zone.Process() // the registration reports the error
	}
	var instant int64
	var ok bool
	if s.allHours() {
		instant, ok = s.firstShown(loc, t.Unix(), math.MaxInt64)
	} else if instant, ok = s.firstReached(loc, t.Unix()); ok && s.repeats {
		if again, sooner := s.firstShown(loc, t.Unix(), instant); sooner {
			instant = again
		}
	}
	if !ok {
		return time.Time{}
	}
	return time.Unix(instant, 0).In(loc)
}

func (s *calendar) allHours() bool {
	const all = 1<<24 - 1
	return s.spec.Hour&all == all
}

// firstShown returns the first later instant at which the clock shows a matching
// wall, if that is before a limit.
func (s *calendar) firstShown(loc *time.Location, after, limit int64) (int64, bool) {
	for p := zone.From(loc, after+1); p.Start < limit; p = zone.From(loc, p.End) {
		wall, ok := s.nextWall(p.Start - 1 + p.Offset)
		if !ok || wall-p.Offset < p.End {
			return wall - p.Offset, ok && wall-p.Offset < limit
		}
	}
	return 0, false
}

// firstReached returns the first later instant at which the clock reaches or
// passes a matching wall that it has not reached before. That one rule puts a
// skipped time at the end of the gap, and a repeated one at its first occurrence.
func (s *calendar) firstReached(loc *time.Location, after int64) (int64, bool) {
	p := zone.From(loc, after-zone.Day)
	reached := p.Start + p.Offset
	for ; p.End <= after; p = zone.From(loc, p.End) {
		reached = max(reached, p.End-1+p.Offset)
	}
	wall, ok := s.nextWall(max(reached, after+p.Offset))
	for ok && wall-p.Offset >= p.End {
		p = zone.From(loc, p.End)
	}
	return max(wall-p.Offset, p.Start), ok
}

// nextWall returns the first matching wall after the given one.
func (s *calendar) nextWall(after int64) (int64, bool) {
	const (
		year       = 365 * zone.Day
		lookahead  = 4 * year  // robfig/cron gives up after five
		longestGap = 41 * year // a fifth Monday of February, across 2100
	)
	for limit := after + longestGap; after < limit; {
		t := s.spec.Next(time.Unix(s.headStart(after+1)-1, 0).UTC())
		switch {
		case t.IsZero():
			after += lookahead
		case s.days == nil || s.days.picks(t):
			return t.Unix(), true
		default:
			after = t.Unix() - secondOfDay(t.Unix()) + zone.Day - 1
		}
	}
	return 0, false
}

// headStart moves wall on to a time of day that matches, which robfig/cron
// would reach by trying every second, minute and hour on the way.
func (s *calendar) headStart(wall int64) int64 {
	now := secondOfDay(wall)
	midnight := wall - now
	var first int64 // the earliest match of the smaller fields
	skip := func(set uint64, unit, width int64) {
		at, lowest := now/unit%width, int64(bits.TrailingZeros64(set))
		n := width - at + lowest
		if set>>at != 0 {
			n = int64(bits.TrailingZeros64(set >> at))
		}
		if n > 0 {
			now += n*unit - now%unit + first
		}
		first += lowest * unit
	}
	skip(s.spec.Second, 1, 60)
	skip(s.spec.Minute, 60, 60)
	skip(s.spec.Hour, 60*60, 24)
	return midnight + now
}

func secondOfDay(wall int64) int64 { return (wall%zone.Day + zone.Day) % zone.Day }
