package periodic

import (
	"cmp"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/lastcall/lastcall/internal/zone"
)

// advice is the cause of a refusal, and a schedule to write instead.
type advice struct{ cause, instead string }

// explainForeign is for a text that parseNative has refused. If it is in another
// scheduler's notation, it says so, and what to write. Otherwise it returns nil.
func explainForeign(text string) error {
	loc, text, err := cutZone(unquote(text))
	words := strings.Fields(text)
	if err != nil || len(words) == 0 {
		return nil //nolint:nilerr // parseNative has explained a bad zone
	}
	a := cmp.Or(explainAWS(text), explainYear(words), explainJenkins(words), explainClock(text), explainISO(text), explainTail(words))
	if a == nil {
		return nil
	}
	if loc != nil {
		a.instead = "CRON_TZ=" + loc.String() + " " + strings.TrimPrefix(a.instead, awsZone)
	}
	if _, err := parseNative(a.instead); err != nil {
		return fmt.Errorf("notation: %s", a.cause)
	}
	return fmt.Errorf("notation: %s: write %s", a.cause, a.instead)
}

const awsZone = "CRON_TZ=UTC "

var awsCall = regexp.MustCompile(`(?i)^(rate|cron|at)\s*\((.*)\)$`)

func explainAWS(text string) *advice {
	m := awsCall.FindStringSubmatch(text)
	switch {
	case m == nil:
		return nil
	case strings.EqualFold(m[1], "rate"):
		return &advice{"rate(…) is AWS's", "@every " + strings.TrimSpace(m[2])}
	case strings.EqualFold(m[1], "at"):
		return &advice{cause: "at(…) is AWS's, and a schedule has more than one time"}
	}
	return cmp.Or(explainYear(strings.Fields(m[2])), &advice{cause: "cron(…) is AWS's, which has six fields, a ? for one of the days, and the year last"})
}

var (
	yearField       = regexp.MustCompile(`^(\*|\d{4}[-,/\d]*)$`)
	numberedWeekday = regexp.MustCompile(`(^|[-,])([1-7])`) // and not a step, or the n of #n
)

// explainYear is for AWS's six fields and Quartz's seven. Both end with the year, have
// a ? in one of their day fields, and count the days of the week from Sunday as 1.
func explainYear(words []string) *advice {
	n := len(words)
	if n != 6 && n != 7 || !yearField.MatchString(words[n-1]) || words[n-2] != "?" && words[n-4] != "?" {
		return nil
	}
	cause, prefix := "seven fields are Quartz's, and there is no year here", ""
	if n == 6 {
		cause, prefix = "? belongs to the day fields, so these are AWS's six, in UTC and with the year last", awsZone
	}
	if words[n-1] != "*" {
		cause += ", which you have to leave out"
	}
	return &advice{cause, prefix + strings.Join(words[:n-2], " ") + " " + nameWeekdays(words[n-2], 1)}
}

// nameWeekdays writes names for the numbers in a field whose Sunday is sunday.
func nameWeekdays(field string, sunday byte) string {
	return numberedWeekday.ReplaceAllStringFunc(field, func(item string) string {
		day := (item[len(item)-1] - '0' - sunday) % 7
		return item[:len(item)-1] + strings.ToUpper(cronFields[weekdayField].names[day][:3])
	})
}

var jenkinsHash = regexp.MustCompile(`(?i)^H(\((\d+)-(\d+)\))?(/\d+)?$`)

func explainJenkins(words []string) *advice {
	if len(words) != 5 || !slices.ContainsFunc(words, jenkinsHash.MatchString) {
		return nil
	}
	plain := make([]string, len(words))
	for i, word := range words {
		switch m := jenkinsHash.FindStringSubmatch(word); {
		case m == nil:
			plain[i] = word
		case m[4] == "":
			plain[i] = cmp.Or(m[2], strconv.Itoa(cronFields[minuteField+i].min))
		case m[1] == "":
			plain[i] = "*" + m[4]
		default:
			plain[i] = m[2] + "-" + m[3] + m[4]
		}
	}
	return &advice{"H is Jenkins's, and here the option Jitter spreads tasks", strings.Join(plain, " ")}
}

var clockTime = regexp.MustCompile(`(?i)^(\d{1,2}):(\d\d)(?::(\d\d))?\s*([ap]m)?$`)

func explainClock(text string) *advice {
	m := clockTime.FindStringSubmatch(text)
	if m == nil {
		return nil
	}
	hour, _ := strconv.Atoi(m[1])
	minute, _ := strconv.Atoi(m[2])
	if half := strings.ToLower(m[4]); half != "" && hour <= 12 {
		hour = hour%12 + map[string]int{"pm": 12}[half]
	}
	daily := fmt.Sprintf("%d %d * * *", minute, hour)
	if second, _ := strconv.Atoi(m[3]); second > 0 {
		daily = fmt.Sprint(second, " ", daily)
	}
	return &advice{"this is a time of day, or a length of time without a unit; for every day at that time", daily}
}

var isoDuration = regexp.MustCompile(`(?i)^P(\d+D)?(?:T((?:[\d.]+[HMS])+))?$`)

func explainISO(text string) *advice {
	m := isoDuration.FindStringSubmatch(text)
	if m == nil || len(text) == 1 {
		return nil
	}
	return &advice{"this is a duration of ISO 8601", "@every " + strings.ToLower(m[1]+m[2])}
}

// command is how a crontab's command begins, perhaps after its user, and no field or zone does.
var command = regexp.MustCompile(`^(root |([a-z][\w-]{3,} )?(\.{0,2}/|[~$])|(cd|sh|bash|php|python3?|curl|docker) )`)

// explainTail is for a sound schedule with a zone after it, or a crontab's command.
func explainTail(words []string) *advice {
	last := len(words) - 1
	name := words[last]
	if _, after, assigned := strings.Cut(name, "TZ="); assigned {
		name = after
	}
	head := strings.Join(words[:last], " ")
	if loc, err := zone.Load(unquote(strings.Trim(name, "()[]"))); err == nil && last > 0 && isCalendar(head) {
		return &advice{"the zone goes first", "CRON_TZ=" + loc.String() + " " + head}
	}

	fields := 5
	if strings.HasPrefix(words[0], "@") {
		fields = 1
	}
	if len(words) <= fields || !command.MatchString(strings.Join(words[fields:], " ")) {
		return nil
	}
	head = strings.Join(words[:fields], " ")
	if isCalendar(head) {
		return &advice{"a crontab's line ends with its command, and a schedule has none", head}
	}
	return nil
}

func isCalendar(text string) bool {
	s, _ := parseNative(text)
	_, is := s.(*calendar)
	return is
}
