package periodic

import (
	"cmp"
	"errors"
	"fmt"
	"regexp"
	"strings"
	"time"
	"unicode"

	"github.com/lastcall/lastcall/internal/zone"
)

// maxScheduleBytes is several times an expression that lists every value of every field.
const maxScheduleBytes = 4096

// Parse reads a schedule from configuration:
//
//	30 2 * * MON-FRI             Cron; a sixth field, first, is the second
//	CRON_TZ=Asia/Tokyo @daily    Cron in a zone
//	@every 90s                   Every; so is a bare 90s, or 1d
//	@delay 500ms                 Delay
//
// Spacing, quotes around the text and letter case do not matter, but for an
// ambiguous 1M. It may be up to 4,096 bytes long. An error names the field and the
// cause or, for another scheduler's notation, what to write. The result has a
// String method, whose text Parse reads back.
func Parse(text string) (Schedule, error) {
	s, err := parse(text)
	if err != nil {
		return nil, scheduleError(text, err)
	}
	return s, nil
}

func scheduleError(text string, err error) error {
	const shown = 80
	if len(text) > shown {
		text = strings.ToValidUTF8(text[:shown], "") + "…"
	}
	return fmt.Errorf("schedule %q: %w", text, err)
}

func parse(text string) (Schedule, error) {
	if len(text) > maxScheduleBytes {
		return nil, fmt.Errorf("length: %d bytes is above the limit of %d", len(text), maxScheduleBytes)
	}
	s, err := parseNative(text)
	if err != nil {
		return nil, cmp.Or(explainForeign(text), err)
	}
	return s, nil
}

// monthOrMinute is an interval whose largest unit is a capital M, with no seconds after it.
var monthOrMinute = regexp.MustCompile(`^[^\d.]*([\d.]+)\s*M\s*([\d.]+\s*[dDhH].*)?$`)

func parseNative(text string) (Schedule, error) {
	loc, text, err := cutZone(unquote(text))
	if err != nil {
		return nil, fmt.Errorf("zone: %w", err)
	}
	words := strings.Fields(strings.ToLower(text))
	if len(words) == 0 {
		return nil, errors.New("fields: found none: write a cron expression or an interval, such as @daily or 90s")
	}

	var build func(time.Duration) Schedule
	switch name := strings.TrimPrefix(words[0], "@"); {
	case name == "every":
		build, words = Every, words[1:]
	case name == "delay":
		build, words = Delay, words[1:]
	case name != words[0] || cronWords[name] != "":
		return parseCronWord(name, words[1:], loc)
	case isBareInterval(words):
		build = Every
	default:
		return parseCron(words, loc)
	}
	d, err := parseInterval(strings.Join(words, " "))
	if err != nil {
		return nil, err
	}
	if m := monthOrMinute.FindStringSubmatch(text); m != nil {
		return nil, fmt.Errorf("interval: M can be a month or a minute: write %sm for minutes, or for months a cron expression such as @monthly", m[1])
	}
	if loc != nil {
		return nil, errors.New("zone: an interval is the same in every zone: remove the zone, or write a cron expression")
	}
	return build(d), nil
}

// isBareInterval tells "90s" and "5 minutes" from a cron expression, sound or not.
func isBareInterval(words []string) bool {
	if strings.ContainsAny(strings.Join(words, ""), "*?") {
		return false
	}
	return len(words) == 1 || len(words) < 5 && strings.ContainsFunc(words[0]+words[1], unicode.IsLetter)
}

// cutZone takes a CRON_TZ= or TZ= prefix off text. The zone is nil if there is none.
func cutZone(text string) (loc *time.Location, rest string, err error) {
	key, rest, found := strings.Cut(text, "=")
	if key = strings.TrimSpace(key); !found || !strings.EqualFold(key, "CRON_TZ") && !strings.EqualFold(key, "TZ") {
		return nil, text, nil
	}
	name := strings.TrimSpace(rest)
	rest = ""
	if i := strings.IndexFunc(name, unicode.IsSpace); i >= 0 {
		name, rest = name[:i], name[i:]
	}
	loc, err = zone.Load(unquote(name))
	return loc, unquote(rest), err
}

// unquote removes what shells, editors and env files leave around a value:
// space, invisible marks and pairs of quotes.
func unquote(text string) string {
	for {
		text = strings.TrimFunc(text, func(r rune) bool { return unicode.IsSpace(r) || r == '\uFEFF' || r == '\u200B' })
		before := text
		for _, q := range [...][2]string{{`"`, `"`}, {`'`, `'`}, {"`", "`"}, {"“", "”"}, {"‘", "’"}} {
			if inner, ok := strings.CutPrefix(text, q[0]); ok && strings.HasSuffix(inner, q[1]) {
				text = strings.TrimSuffix(inner, q[1])
			}
		}
		if text == before {
			return text
		}
	}
}
