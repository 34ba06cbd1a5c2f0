package periodic

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"
)

// A cronModel is a random expression and its meaning, made side by side. It
// shares nothing with the parser or the search, and finds slots by trying every minute.
type cronModel struct {
	text                            string
	repeats                         bool
	seconds, minutes, hours, months [60]bool
	monthDays, weekdays             []func(time.Time) bool // nil if unrestricted
}

// randomList returns a list of values, ranges and steps, and marks them in set.
func randomList(r *rand.Rand, low, high int, set *[60]bool) string {
	var items []string
	for range 1 + r.IntN(3) {
		a := low + r.IntN(high-low+1)
		b, step := a+r.IntN(high-a+1), 1+r.IntN(high-low)
		switch r.IntN(4) {
		case 0:
			items, b = append(items, fmt.Sprint(a)), a
		case 1:
			items, step = append(items, fmt.Sprintf("%d-%d", a, b)), 1
		case 2:
			items = append(items, fmt.Sprintf("%d-%d/%d", a, b, step))
		default:
			items, a, b = append(items, fmt.Sprintf("*/%d", step)), low, high
		}
		for v := a; v <= b; v += step {
			set[v] = true
		}
	}
	return strings.Join(items, ",")
}

func randomField(r *rand.Rand, star float64, low, high int, set *[60]bool) string {
	if r.Float64() >= star {
		return randomList(r, low, high, set)
	}
	for v := low; v <= high; v++ {
		set[v] = true
	}
	return "*"
}

// daysOfMonth lists the days of t's month for which keep holds.
func daysOfMonth(t time.Time, keep func(time.Weekday) bool) (days []int) {
	for d := t.AddDate(0, 0, 1-t.Day()); d.Month() == t.Month(); d = d.Add(24 * time.Hour) {
		if keep(d.Weekday()) {
			days = append(days, d.Day())
		}
	}
	return days
}

func (m *cronModel) randomMonthDay(r *rand.Rand) string {
	last := func(t time.Time) int { return len(daysOfMonth(t, func(time.Weekday) bool { return true })) }
	working := func(t time.Time) []int {
		return daysOfMonth(t, func(d time.Weekday) bool { return d != time.Saturday && d != time.Sunday })
	}
	n := []int{1, 28, 29, 30, 31, 1 + r.IntN(31)}[r.IntN(6)]
	var set [60]bool
	forms := []struct {
		text  string
		picks func(time.Time) bool
	}{
		{randomList(r, 1, 31, &set), func(t time.Time) bool { return set[t.Day()] }},
		{"L", func(t time.Time) bool { return t.Day() == last(t) }},
		{fmt.Sprint("L-", n-1), func(t time.Time) bool { return t.Day() == last(t)-(n-1) }},
		{"LW", func(t time.Time) bool { return t.Day() == slices.Max(working(t)) }},
		{fmt.Sprint(n, "W"), func(t time.Time) bool {
			return n <= last(t) && t.Day() == slices.MinFunc(working(t), func(a, b int) int { return (a-n)*(a-n) - (b-n)*(b-n) })
		}},
	}
	form := forms[max(0, r.IntN(len(forms)+2)-2)]
	m.monthDays = append(m.monthDays, form.picks)
	return form.text
}

func (m *cronModel) randomWeekday(r *rand.Rand) string {
	d, n := r.IntN(8), 1+r.IntN(5)
	alike := func(t time.Time) []int { return daysOfMonth(t, func(w time.Weekday) bool { return int(w) == d%7 }) }
	var set [60]bool
	forms := []struct {
		text  string
		picks func(time.Time) bool
	}{
		{randomList(r, 0, 6, &set), func(t time.Time) bool { return set[t.Weekday()] }},
		{fmt.Sprintf("%d-7/2", n), func(t time.Time) bool { iso := int(t.Weekday()+6)%7 + 1; return iso >= n && (iso-n)%2 == 0 }},
		{fmt.Sprint(d, "L"), func(t time.Time) bool { return t.Day() == slices.Max(alike(t)) }},
		{fmt.Sprint(time.Weekday(d % 7).String()[:3], "#", n), func(t time.Time) bool { return slices.Index(alike(t), t.Day()) == n-1 }},
	}
	form := forms[max(0, r.IntN(len(forms)+2)-2)]
	m.weekdays = append(m.weekdays, form.picks)
	return form.text
}

// randomModel restricts each field of the date with the chance dated.
func randomModel(r *rand.Rand, dated float64) *cronModel {
	m := &cronModel{}
	days := func(item func(*rand.Rand) string) string {
		switch {
		case r.Float64() >= dated:
			return []string{"*", "?"}[r.IntN(2)]
		case r.IntN(3) == 0:
			return item(r) + "," + item(r)
		}
		return item(r)
	}
	// Clocks change on the hour or the half hour, so those minutes find the most.
	var minutes string
	if minute := 30 * r.IntN(4); minute < 60 {
		minutes, m.minutes[minute] = fmt.Sprint(minute), true
	} else {
		minutes = randomField(r, 0.2, 0, 59, &m.minutes)
	}
	// A day field's star, before a step, has a meaning of its own.
	m.repeats, m.text = minutes[0] == '*', strings.Join([]string{
		minutes, randomField(r, 0.25, 0, 23, &m.hours),
		strings.ReplaceAll(days(m.randomMonthDay), "*/", "1-31/"), randomField(r, 1-dated, 1, 12, &m.months),
		strings.ReplaceAll(days(m.randomWeekday), "*/", "0-6/"),
	}, " ")
	if r.IntN(4) == 0 && (m.monthDays == nil || m.weekdays == nil) {
		m.text = randomList(r, 0, 59, &m.seconds) + " " + strings.ReplaceAll(m.text, "?", "*")
	} else {
		m.seconds[0] = true
	}
	return m
}

func (m *cronModel) matchesDay(t time.Time) bool {
	rules := slices.Concat(m.monthDays, m.weekdays)
	return m.months[t.Month()] && (len(rules) == 0 || slices.ContainsFunc(rules, func(picks func(time.Time) bool) bool { return picks(t) }))
}

// slots lists the Unix seconds at which m fires, given what the clock reads at each minute from start.
func (m *cronModel) slots(start int64, clock []time.Time) (slots []int64) {
	days := map[int]bool{}
	matches := func(wall time.Time) bool {
		if _, known := days[wall.YearDay()]; !known {
			days[wall.YearDay()] = m.matchesDay(wall)
		}
		return m.minutes[wall.Minute()] && m.hours[wall.Hour()] && days[wall.YearDay()]
	}
	allHours := !slices.Contains(m.hours[:24], false)
	fired := map[time.Time]bool{}
	for i, wall := range clock {
		now := start + 60*int64(i)
		for skipped := clock[max(i-1, 0)].Add(time.Minute); !allHours && skipped.Before(wall); skipped = skipped.Add(time.Minute) {
			if matches(skipped) && !fired[skipped] {
				slots, fired[skipped] = append(slots, now), true
			}
		}
		if matches(wall) && (allHours || m.repeats || !fired[wall]) {
			fired[wall] = true
			for s, on := range m.seconds {
				if on {
					slots = append(slots, now+int64(s))
				}
			}
		}
	}
	return slices.Compact(slots)
}

// parse returns nil for an expression that never fires, once the model agrees.
func (m *cronModel) parse(t *testing.T, zone string) Schedule {
	s, err := Parse("CRON_TZ=" + zone + " " + m.text)
	if err != nil {
		for day := time.Date(2000, 1, 1, 0, 0, 0, 0, time.UTC); day.Year() < 2028; day = day.AddDate(0, 0, 1) {
			if m.matchesDay(day) {
				t.Fatalf("%v; yet it matches %v", err, day)
			}
		}
	}
	return s
}

func TestCronAgreesWithTheModelAroundChangesOfClocks(t *testing.T) {
	for i, c := range []struct {
		zone string
		year int // one with an unusual change
	}{
		{"America/New_York", 2007}, {"America/Sao_Paulo", 2018}, {"America/Havana", 2012}, {"America/Santiago", 2016},
		{"America/St_Johns", 1988}, {"America/Caracas", 2007}, {"America/Nuuk", 2023}, {"America/Asuncion", 2024},
		{"America/Ciudad_Juarez", 2022}, {"Europe/Berlin", 1980}, {"Europe/Dublin", 1996}, {"Europe/Moscow", 2014},
		{"Africa/Cairo", 2010}, {"Africa/Casablanca", 2018}, {"Asia/Gaza", 2073}, {"Asia/Tehran", 1979},
		{"Asia/Kathmandu", 1985}, {"Asia/Pyongyang", 2018}, {"Australia/Lord_Howe", 1985}, {"Pacific/Apia", 2011},
		{"Pacific/Chatham", 1974}, {"Pacific/Kiritimati", 1994}, {"Pacific/Kwajalein", 1969}, {"Pacific/Norfolk", 2015},
		{"Antarctica/Troll", 2005}, {"Antarctica/Casey", 2020},
	} {
		t.Run(c.zone, func(t *testing.T) {
			t.Parallel()
			r, loc := rand.New(rand.NewPCG(3, uint64(i))), mustZone(t, c.zone)
			// Leap years past a zone's table are where ZoneBounds goes wrong.
			moments := []time.Time{time.Date(2040+4*r.IntN(15), 12, 31, 12, 0, 0, 0, time.UTC)}
			for _, year := range []int{c.year, 1975 + r.IntN(60), 2038 + r.IntN(400)} {
				for day := time.Date(year, 1, 1, 0, 0, 0, 0, time.UTC); day.Year() == year; day = day.AddDate(0, 0, 1) {
					if day.In(loc).Format("-0700") != day.AddDate(0, 0, 1).In(loc).Format("-0700") {
						moments = append(moments, day)
					}
				}
			}
			if len(moments) == 1 {
				t.Fatal("found no change of clocks")
			}
			for _, moment := range moments {
				compareAround(t, r, loc, moment)
			}
		})
	}
}

func compareAround(t *testing.T, r *rand.Rand, loc *time.Location, moment time.Time) {
	start := moment.Add(-30 * time.Hour).Unix()
	clock := make([]time.Time, 84*60)
	for i := range clock {
		at := time.Unix(start+60*int64(i), 0).In(loc)
		clock[i] = time.Date(at.Year(), at.Month(), at.Day(), at.Hour(), at.Minute(), at.Second(), 0, time.UTC)
	}
	end := start + 60*int64(len(clock))
	for range 16 {
		m := randomModel(r, 0.15)
		s := m.parse(t, loc.String())
		if s == nil {
			continue
		}
		slots := m.slots(start, clock)
		// Ask from just before and just after every change, from slots, and from anywhere.
		var asked []int64
		for i := 1; i < len(clock); i++ {
			if now := start + 60*int64(i); clock[i].Sub(clock[i-1]) != time.Minute {
				asked = append(asked, now-3600, now-1, now, now+1, now+1799, now+3599, now+3600)
			}
		}
		for range 100 {
			asked = append(asked, start+r.Int64N(end-start))
			if len(slots) > 0 {
				asked = append(asked, slots[r.IntN(len(slots))])
			}
		}
		for _, after := range asked {
			from := time.Unix(after, r.Int64N(2)*999_999_999).In(loc)
			got := s.Next(from)
			i, _ := slices.BinarySearch(slots, after+1)
			if i < len(slots) && !got.Equal(time.Unix(slots[i], 0)) {
				t.Fatalf("%s after %v: got %v, want %v", s, from, got, time.Unix(slots[i], 0).In(loc))
			}
			if i == len(slots) && got.Unix() < end {
				t.Fatalf("%s after %v: got %v, want none so soon", s, from, got)
			}
		}
	}
}

func TestCronAgreesWithTheModelOnDays(t *testing.T) {
	t.Parallel()
	r := rand.New(rand.NewPCG(4, 5))
	for range 400 {
		m := randomModel(r, 0.6)
		s := m.parse(t, "UTC")
		if s == nil {
			continue
		}
		first := time.Duration(slices.Index(m.hours[:], true)*3600+slices.Index(m.minutes[:], true)*60+slices.Index(m.seconds[:], true)) * time.Second
		day := time.Date(1950+r.IntN(200), 1, 1+r.IntN(365), 0, 0, 0, 0, time.UTC)
		for range 12 {
			from := day.Add(-time.Nanosecond)
			for !m.matchesDay(day) {
				day = day.AddDate(0, 0, 1)
			}
			if got, want := s.Next(from), day.Add(first); !got.Equal(want) {
				t.Fatalf("%s after %v: got %v, want %v", s, from, got, want)
			}
			day = day.AddDate(0, 0, 1)
		}
	}
}
