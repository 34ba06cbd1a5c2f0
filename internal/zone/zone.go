// Package zone finds time zones by name, and the periods between their changes of clocks.
package zone

import (
	"fmt"
	"math"
	"os"
	"regexp"
	"slices"
	"strings"
	"sync"
	"time"
	_ "time/tzdata" // Most container images have no zone data.
)

// Day is 24 hours in seconds. No change of clocks has been larger.
const Day = 24 * 60 * 60

var (
	// loaded lets all schedules in a zone share its data, which takes kilobytes.
	loaded sync.Map // lower-case name → *time.Location

	// wellFormed keeps out other paths to one file, which would grow loaded without bound.
	wellFormed = regexp.MustCompile(`^[\w+-]+(/[\w+-]+)*$`)
	word       = regexp.MustCompile(`[a-z]+`)

	// oddWords are the words of zone names that are not simply capitalised.
	oddWords = strings.Fields(`ACT CDT CET CHAT CST EDT EET EST GB GMT HST IN LHI MDT MET MST
		NSW NZ PDT PRC PST ROC ROK SU UCT US UTC WET au es of BajaNorte BajaSur
		ComodRivadavia DeNoronha DumontDUrville EasterIsland McMurdo`)
)

// Load returns the zone with an IANA name, given in any letter case.
func Load(name string) (*time.Location, error) {
	name = strings.TrimSpace(name)
	key := strings.ToLower(name)
	if loc, ok := loaded.Load(key); ok {
		return loc.(*time.Location), nil
	}
	if wellFormed.MatchString(name) {
		for _, spelling := range []string{word.ReplaceAllStringFunc(key, capitalise), name} {
			if loc, err := time.LoadLocation(spelling); err == nil {
				loaded.Store(key, loc)
				return loc, nil
			}
		}
	}
	return nil, fmt.Errorf("%q is unknown: use a name such as Europe/Berlin or UTC", name)
}

func capitalise(w string) string {
	if i := slices.IndexFunc(oddWords, func(odd string) bool { return strings.EqualFold(odd, w) }); i >= 0 {
		return oddWords[i]
	}
	return strings.ToUpper(w[:1]) + w[1:]
}

// Process returns the process's zone. That is time.Local, unless Go could not
// load TZ and silently took UTC: because the name is wrong, or because another
// package read the clock before the embedded data was registered.
func Process() (*time.Location, error) {
	if time.Local == time.UTC || time.Local.String() != "UTC" {
		return time.Local, nil
	}
	name := strings.TrimPrefix(os.Getenv("TZ"), ":")
	if name == "" || name == "UTC0" || name == "/etc/localtime" {
		return time.Local, nil
	}
	loc, err := Load(name)
	if err != nil {
		return time.Local, fmt.Errorf("the TZ variable: %w", err)
	}
	return loc, nil
}

// A Period is a stretch of Unix seconds, from Start up to but not including
// End, in which a zone's clock is Offset seconds ahead of UTC. The next period
// may have the same offset.
type Period struct{ Start, End, Offset int64 }

// From returns the period of loc that starts at the Unix second start.
func From(loc *time.Location, start int64) Period {
	t := time.Unix(start, 0).In(loc)
	_, offset := t.Zone()
	p := Period{start, math.MaxInt64, int64(offset)}
	if _, end := t.ZoneBounds(); !end.IsZero() {
		p.End = end.Unix()
	}
	if p.End <= start {
		// Past a zone's table, ZoneBounds ends every year after 365 days, leap years too.
		p.End += Day
	}
	return p
}
