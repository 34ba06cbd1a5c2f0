package periodic

import (
	"time"

	"github.com/lastcall/lastcall/internal/zone"
)

// A Firing is a coming slot of a schedule, and what a change of clocks does to it.
type Firing struct {
	Time time.Time `json:"time"`
	// MovedFrom is the first matching time, as "2006-01-02 15:04:05", that the
	// clocks skip just before Time. It is empty for a slot that was not moved.
	MovedFrom string `json:"moved_from,omitempty"`
	// Repeated reports that the clocks go back, and show this time twice.
	Repeated bool `json:"repeated,omitempty"`
}

// lastYear is the last that RFC 3339, and so JSON, can write.
const lastYear = 9999

// Upcoming returns the first n slots of s after a time, as a task with the zone
// loc (nil for none) would have them, or the error that would fail its
// registration. The slots of a [Delay] are those of runs that take no time.
// It stops at the end of the year 9999.
func Upcoming(s Schedule, loc *time.Location, after time.Time, n int) ([]Firing, error) {
	s, err := prepare(s, loc)
	if err != nil {
		return nil, err
	}
	t := after
	if _, atOnce := s.(delay); !atOnce {
		t = s.Next(after)
	}
	var firings []Firing
	for ; len(firings) < n && !t.IsZero() && t.Year() <= lastYear; t = s.Next(t) {
		f := Firing{Time: t}
		if cal, ok := s.(*calendar); ok {
			f.MovedFrom, f.Repeated = cal.movedFrom(t), isRepeated(t)
		}
		firings = append(firings, f)
	}
	return firings, nil
}

func (s *calendar) movedFrom(t time.Time) string {
	if s.allHours() {
		return ""
	}
	due, _ := s.nextWall(wallOf(t.Add(-time.Second)))
	if due >= wallOf(t) {
		return ""
	}
	return time.Unix(due, 0).UTC().Format(time.DateTime)
}

func isRepeated(t time.Time) bool {
	for p := zone.From(t.Location(), t.Unix()-zone.Day); ; p = zone.From(t.Location(), p.End) {
		if twin := wallOf(t) - p.Offset; twin != t.Unix() && p.Start <= twin && twin < p.End {
			return true
		}
		if p.End > t.Unix()+zone.Day {
			return false
		}
	}
}

func wallOf(t time.Time) int64 {
	_, offset := t.Zone()
	return t.Unix() + int64(offset)
}
