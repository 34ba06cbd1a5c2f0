package periodic

import (
	"fmt"
	"math"
	"slices"
	"strings"
	"time"

	"github.com/robfig/cron/v3"
)

// A dayRule reports whether it picks a day, given its weekday and the month's last day.
type dayRule func(day, last int, weekday time.Weekday) bool

// A dayFilter picks from the days that robfig/cron proposes, for an expression with L, W or #.
type dayFilter struct {
	rules               []dayRule
	monthDays, weekdays uint64 // the plain items beside the rules, as bits
}

// takeOver moves the day fields that have plain items out of spec, which then proposes every day.
func (f dayFilter) takeOver(spec *cron.SpecSchedule, monthDays, weekdays bool) *dayFilter {
	if monthDays {
		f.monthDays = spec.Dom
	}
	if weekdays {
		f.weekdays = spec.Dow
	}
	spec.Dom, spec.Dow = math.MaxUint64, math.MaxUint64
	return &f
}

func (f *dayFilter) picks(t time.Time) bool {
	year, month, day := t.Date()
	weekday := t.Weekday()
	if f.monthDays&(1<<day) != 0 || f.weekdays&(1<<weekday) != 0 {
		return true
	}
	last := time.Date(year, month+1, 0, 0, 0, 0, 0, time.UTC).Day()
	return slices.ContainsFunc(f.rules, func(rule dayRule) bool { return rule(day, last, weekday) })
}

// parseDayRule returns nil for an item that is not written with L, W or #.
func parseDayRule(place int, item string) (rule dayRule, err error) {
	switch {
	case place == monthDayField && (item[0] == 'l' || strings.HasSuffix(item, "w")):
		rule, err = parseMonthDayRule(item)
	case place == weekdayField && (strings.Contains(item, "#") || strings.HasSuffix(item, "l")):
		rule, err = parseWeekdayRule(item)
	}
	if err != nil {
		return nil, fmt.Errorf("in %q, %w", strings.ToUpper(item), err)
	}
	return rule, nil
}

// parseMonthDayRule reads L, L-n, and either of them or a day followed by W.
func parseMonthDayRule(item string) (dayRule, error) {
	base, nearest := strings.CutSuffix(item, "w")
	var n int
	var err error
	back, fromEnd := strings.CutPrefix(base, "l-")
	switch {
	case base == "l":
		fromEnd = true
	case fromEnd:
		n, err = numberIn(back, 0, 30)
	default:
		n, err = numberIn(base, 1, 31)
	}
	if err != nil {
		return nil, fmt.Errorf("%w: the forms are L, L-3, LW and 15W", err)
	}
	return func(day, last int, weekday time.Weekday) bool {
		target := n
		if fromEnd {
			target = last - n
		}
		switch {
		case !nearest:
			return day == target
		case target < 1 || target > last || weekday == time.Saturday || weekday == time.Sunday:
			return false
		case weekday == time.Friday: // stands in for Saturday, and for a Sunday that ends the month
			return day == target || day == target-1 || day == target-2 && target == last
		case weekday == time.Monday: // stands in for Sunday, and for a Saturday that begins the month
			return day == target || day == target+1 || day == target+2 && target == 1
		}
		return day == target
	}, nil
}

// parseWeekdayRule reads dL and d#n.
func parseWeekdayRule(item string) (dayRule, error) {
	name, nth, counted := strings.Cut(item, "#")
	if !counted {
		name = strings.TrimSuffix(item, "l")
	}
	d, err := cronFields[weekdayField].value(name)
	var n int
	if err == nil && counted {
		n, err = numberIn(nth, 1, 5)
	}
	if err != nil {
		return nil, fmt.Errorf("%w: the forms are FRIL and FRI#2", err)
	}
	return func(day, last int, weekday time.Weekday) bool {
		if counted {
			return int(weekday) == d && (day+6)/7 == n
		}
		return int(weekday) == d && day+7 > last
	}, nil
}
