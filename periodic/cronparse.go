package periodic

import (
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/robfig/cron/v3"
)

var cronParser = cron.NewParser(cron.Second | cron.Minute | cron.Hour | cron.Dom | cron.Month | cron.Dow)

var cronWords = map[string]string{
	"hourly":   "0 * * * *",
	"daily":    "0 0 * * *",
	"midnight": "0 0 * * *",
	"weekly":   "0 0 * * 0",
	"monthly":  "0 0 1 * *",
	"yearly":   "0 0 1 1 *",
	"annually": "0 0 1 1 *",
}

// The places of the fields in a six-field expression.
const (
	secondField = iota
	minuteField
	hourField
	monthDayField
	monthField
	weekdayField
)

type cronField struct {
	name     string
	min, max int
	unit     string   // of an interval that could replace too wide a step
	names    []string // of min, min+1 and so on
}

var cronFields = [...]cronField{
	secondField:   {"second", 0, 59, "s", nil},
	minuteField:   {"minute", 0, 59, "m", nil},
	hourField:     {"hour", 0, 23, "h", nil},
	monthDayField: {"day of month", 1, 31, "d", nil},
	monthField: {"month", 1, 12, "", strings.Fields(
		"january february march april may june july august september october november december")},
	weekdayField: {"day of week", 0, 6, "d", strings.Fields(
		"sunday monday tuesday wednesday thursday friday saturday")},
}

func parseCronWord(name string, extra []string, loc *time.Location) (Schedule, error) {
	fields, ok := cronWords[name]
	if !ok {
		return nil, fmt.Errorf("descriptor: %q is unknown: use @hourly, @daily, @weekly, @monthly, @yearly, "+
			"or @every or @delay with a space and an interval", "@"+name)
	}
	if len(extra) > 0 {
		return nil, fmt.Errorf("descriptor: @%s takes nothing after it, found %q", name, extra[0])
	}
	s, err := parseCron(strings.Fields(fields), loc)
	if err == nil {
		s.(*calendar).text = "@" + name
	}
	return s, err
}

// parseCron reads lower-case fields. It refuses what robfig/cron would misread,
// sets aside the days that it cannot express, and has it parse the rest.
func parseCron(words []string, loc *time.Location) (Schedule, error) {
	fields := [...]string{secondField: "0", weekdayField: ""}
	if n := len(words); n != 5 && n != 6 {
		return nil, fmt.Errorf("fields: found %d, want 5 (minute, hour, day of month, month, day of week), "+
			"or 6 with the second first; there is no year, and a list has no spaces", n)
	}
	copy(fields[len(fields)-len(words):], words)
	byMonthDay, byWeekday := !isEveryDay(fields[monthDayField]), !isEveryDay(fields[weekdayField])
	starred := strings.ContainsAny(fields[monthDayField]+fields[weekdayField], "*?")
	repeats := strings.HasPrefix(fields[minuteField], "*")

	var days dayFilter
	for i, text := range fields {
		var err error
		if fields[i], err = plainField(i, text, &days); err != nil {
			return nil, fmt.Errorf("%s: %w", cronFields[i].name, err)
		}
	}
	if byMonthDay && byWeekday && len(words) == 6 {
		return nil, errors.New("day of month and day of week: with six fields, restricting both is ambiguous " +
			"(Spring needs both to match, robfig/cron either): make one ?, use a form such as MON#1, " +
			"or write five fields to match either")
	}
	if weekday := words[len(words)-1]; len(words) == 6 && words[monthDayField] == "?" && !strings.Contains(weekday, "0") && numberedWeekday.MatchString(weekday) {
		return nil, fmt.Errorf("day of week: after a ?, a number is ambiguous: write %s if it is Quartz's, whose Sunday is 1, or %s if it is Spring's",
			strings.ToUpper(nameWeekdays(weekday, 1)), strings.ToUpper(nameWeekdays(weekday, 0)))
	}
	if byMonthDay && byWeekday && starred {
		return nil, errors.New("day of month and day of week: with a star in one, restricting both is ambiguous " +
			"(crontab needs both to match, robfig/cron either): use a form such as SUN#1, " +
			"or write a range in place of the star to match either")
	}
	parsed, err := cronParser.Parse(strings.Join(fields[:], " "))
	if err != nil {
		return nil, fmt.Errorf("fields: %w", err)
	}

	s := &calendar{text: strings.ToUpper(strings.Join(words, " ")), spec: *parsed.(*cron.SpecSchedule), zone: loc, named: loc != nil, repeats: repeats}
	s.spec.Location = time.UTC
	if len(days.rules) > 0 {
		s.days = days.takeOver(&s.spec, fields[monthDayField] != "*", fields[weekdayField] != "*")
	}
	if byMonthDay && !byWeekday {
		if _, ok := s.nextWall(0); !ok {
			return nil, fmt.Errorf("day of month: %q never comes in month %q", words[len(words)-3], words[len(words)-2])
		}
	}
	return s, nil
}

func isAny(field string) bool { return field == "*" || field == "?" }

// isEveryDay reports whether a day field leaves the choice to the other, in crontab and robfig/cron alike.
func isEveryDay(field string) bool { return isAny(strings.TrimSuffix(field, "/1")) }

// plainField returns a field as robfig/cron reads it rightly, less the items
// that it adds to days. The result is "*" if the field is that or has no other item.
func plainField(place int, text string, days *dayFilter) (string, error) {
	isDay := place == monthDayField || place == weekdayField
	switch {
	case !isDay && strings.Contains(text, "?"):
		return "", errors.New("? belongs to the day fields: write * here")
	case isAny(text), isDay && isEveryDay(text):
		return "*", nil
	}
	plain := make([]string, 0, 8)
	for item := range strings.SplitSeq(text, ",") {
		if item == "" {
			return "", fmt.Errorf("%q has an empty item: write a list as 1,2,3", text)
		}
		rule, err := parseDayRule(place, item)
		if err != nil {
			return "", err
		}
		if rule != nil {
			days.rules = append(days.rules, rule)
			continue
		}
		if item, err = plainItem(place, item); err != nil {
			return "", err
		}
		plain = append(plain, item)
	}
	if len(plain) == 0 {
		return "*", nil
	}
	return strings.Join(plain, ","), nil
}

// plainItem checks a value, range or step, and rewrites it in numbers within
// robfig/cron's bounds. It leaves no star, which would make a day field unrestricted.
func plainItem(place int, item string) (string, error) {
	f := &cronFields[place]
	span, stepText, stepped := strings.Cut(item, "/")
	low, high, step := f.min, f.max, 1
	var err error
	if stepped {
		if step, err = f.step(stepText); err != nil {
			return "", err
		}
	}
	if from, to, ranged := strings.Cut(span, "-"); !isAny(span) {
		if from == "" || ranged && to == "" {
			return "", fmt.Errorf("%q is incomplete: write a value, a range such as 1-5, or a step such as */2", item)
		}
		if low, err = f.value(from); err != nil {
			return "", err
		}
		if !ranged && !stepped {
			return strconv.Itoa(low), nil
		}
		if ranged {
			if high, err = f.value(to); err != nil {
				return "", err
			}
		}
		if place == weekdayField && high == 0 && (low > 0 || from != to && strings.HasSuffix(to, "7")) {
			high = 7
		}
	}
	if low > high {
		return "", fmt.Errorf("the range %q runs backwards: write %s", span, f.wrapped(low, high, step))
	}
	plain := strconv.Itoa(low) + "-" + strconv.Itoa(min(high, f.max)) + "/" + strconv.Itoa(step)
	if high > f.max && (high-low)%step == 0 {
		plain += ",0" // the Sunday that ends the week
	}
	return plain, nil
}

// wrapped writes a range that passes the end of the field as two, in step.
func (f *cronField) wrapped(low, high, step int) string {
	if step == 1 {
		return fmt.Sprintf("%d-%d,%d-%d", low, f.max, f.min, high)
	}
	text := fmt.Sprintf("%d-%d/%d", low, f.max, step)
	if resumes := f.min + step - 1 - (f.max-low)%step; resumes <= high {
		text += fmt.Sprintf(",%d-%d/%d", resumes, high, step)
	}
	return text
}

// value reads a number or a name, whole or cut to three letters or more. Sunday is 0.
func (f *cronField) value(text string) (int, error) {
	if i := slices.IndexFunc(f.names, func(name string) bool { return len(text) >= 3 && strings.HasPrefix(name, text) }); i >= 0 {
		return f.min + i, nil
	}
	top := f.max
	if f == &cronFields[weekdayField] {
		top = 7
	}
	n, err := numberIn(text, f.min, top)
	if err != nil && f.names != nil {
		return 0, fmt.Errorf("%w or a name such as %s", err, strings.ToUpper(f.names[1][:3]))
	}
	return n % (f.max + 1), err
}

func (f *cronField) step(text string) (int, error) {
	width := f.max - f.min + 1
	if n, err := strconv.Atoi(text); err == nil && n > width && f.unit != "" {
		return 0, fmt.Errorf("the step %d is wider than the field's %d values: use @every %d%s", n, width, n, f.unit)
	}
	n, err := numberIn(text, 1, width)
	if err != nil {
		return 0, fmt.Errorf("the step %w", err)
	}
	return n, nil
}

func numberIn(text string, low, high int) (int, error) {
	n, err := strconv.ParseUint(text, 10, 8)
	if err != nil || int(n) < low || int(n) > high {
		return 0, fmt.Errorf("%q is not a number from %d to %d", text, low, high)
	}
	return int(n), nil
}
