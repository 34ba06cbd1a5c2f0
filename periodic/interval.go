package periodic

import (
	"errors"
	"fmt"
	"math"
	"strings"
	"time"
)

// intervalUnits are the spellings of each unit, in lower case.
var intervalUnits = map[string]time.Duration{
	"ns": time.Nanosecond, "us": time.Microsecond, "µs": time.Microsecond, "μs": time.Microsecond,
	"ms": time.Millisecond, "millisecond": time.Millisecond, "milliseconds": time.Millisecond,
	"s": time.Second, "sec": time.Second, "secs": time.Second, "second": time.Second, "seconds": time.Second,
	"m": time.Minute, "min": time.Minute, "mins": time.Minute, "minute": time.Minute, "minutes": time.Minute,
	"h": time.Hour, "hr": time.Hour, "hrs": time.Hour, "hour": time.Hour, "hours": time.Hour,
	"d": 24 * time.Hour, "day": 24 * time.Hour, "days": 24 * time.Hour,
}

// parseInterval reads lower-case text such as "90s", "1d12h" or "5 minutes".
func parseInterval(text string) (time.Duration, error) {
	if text == "" {
		return 0, errors.New("interval: missing: write one such as 90s")
	}
	if text[0] == '-' {
		return 0, fmt.Errorf("interval: %q is negative", text)
	}
	var sum time.Duration
	for rest := strings.TrimPrefix(text, "+"); rest != ""; {
		afterNumber := strings.TrimLeft(rest, "0123456789.")
		number := rest[:len(rest)-len(afterNumber)]
		end := strings.IndexAny(afterNumber, "0123456789.")
		if end < 0 {
			end = len(afterNumber)
		}
		name := strings.TrimSpace(afterNumber[:end])
		rest = afterNumber[end:]

		unit, known := intervalUnits[name]
		switch {
		case strings.Trim(number, ".") == "" || strings.Count(number, ".") > 1:
			return 0, fmt.Errorf("interval: %q is not a number with a unit, such as 90s or 1h30m", text)
		case name == "":
			return 0, fmt.Errorf("interval: %s has no unit: add ms, s, m, h or d", number)
		case !known:
			return 0, fmt.Errorf("interval: %q is not a unit: use ms, s, m, h or d", name)
		}
		// ParseDuration keeps fractions exact, but its largest unit is the hour.
		base := min(unit, time.Hour)
		d, err := time.ParseDuration(number + formatInterval(base)[1:])
		if err != nil || d > (math.MaxInt64-sum)/(unit/base) {
			return 0, fmt.Errorf("interval: %q is above the maximum of 292 years", text)
		}
		sum += d * (unit / base)
	}
	return sum, checkInterval(sum)
}

func checkInterval(d time.Duration) error {
	if d < time.Millisecond {
		return fmt.Errorf("interval: %v is below the minimum of 1ms", d)
	}
	return nil
}

// formatInterval writes 1h where Duration.String writes 1h0m0s.
func formatInterval(d time.Duration) string {
	s := d.String()
	switch {
	case d == 0:
		return s
	case d%time.Hour == 0:
		return strings.TrimSuffix(s, "0m0s")
	case d%time.Minute == 0:
		return strings.TrimSuffix(s, "0s")
	}
	return s
}
