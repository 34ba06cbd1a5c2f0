package periodic

import (
	"fmt"
	"regexp"
	"strings"
	"testing"
	"time"
)

// spellings maps text as people type it to the schedule's String.
var spellings = map[string]string{
	"90s":                    "@every 1m30s",
	"+10m":                   "@every 10m",
	"@every 500ms":           "@every 500ms",
	"@EVERY\t1H30M":          "@every 1h30m",
	"@every 1h 30m":          "@every 1h30m",
	"@every 1M30S":           "@every 1m30s",
	"@every 1 MIN":           "@every 1m",
	"@every 1d":              "@every 24h",
	"1d12h":                  "@every 36h",
	"1.5d":                   "@every 36h",
	".5s":                    "@every 500ms",
	"1500µs":                 "@every 1.5ms",
	"5 minutes":              "@every 5m",
	"every 2 Hours":          "@every 2h",
	"@delay 500ms":           "@delay 500ms",
	" '@Delay  1 s' ":        "@delay 1s",
	"@DAILY":                 "@daily",
	"daily":                  "@daily",
	"0  9\t* *  mon-Fri\r\n": "0 9 * * MON-FRI",
	`"*/5 * * * *"`:          "*/5 * * * *",
	`'"0 0 l * ?"'`:          "0 0 L * ?",
	"“0 0 * * *”":            "0 0 * * *",
	"`0 0 0 1 1 ?`":          "0 0 0 1 1 ?",
	"00 09 * * 07":           "00 09 * * 07",

	"\uFEFF0\u00A00 * * *\u200B":          "0 0 * * *",
	"TZ=UTC @daily":                       "CRON_TZ=UTC @daily",
	"cron_tz=america/new_york\t0 0 * * *": "CRON_TZ=America/New_York 0 0 * * *",
	`CRON_TZ = "Asia/Tokyo" '0 0 * * *'`:  "CRON_TZ=Asia/Tokyo 0 0 * * *",
	"CRON_TZ=Local @daily":                "@daily",
}

// refusals maps bad text to part of its error.
var refusals = map[string]string{
	"":                        "fields: found none",
	`" "`:                     "fields: found none",
	"TZ=UTC":                  "fields: found none",
	"* * * *":                 "fields: found 4, want 5",
	"0 0 12 * * ? 2027":       "there is no year",
	"TZ=":                     `zone: "" is unknown`,
	"TZ=Mars/Base 1h":         `zone: "Mars/Base" is unknown`,
	"TZ=../UTC @daily":        `zone: "../UTC" is unknown`,
	"TZ=UTC @every 1d":        "zone: an interval is the same in every zone",
	"@reboot":                 `descriptor: "@reboot" is unknown`,
	"@daily 9:00":             `descriptor: @daily takes nothing after it, found "9:00"`,
	"@every":                  "interval: missing",
	"@every -1h":              `interval: "-1h" is negative`,
	"@every 0s":               "interval: 0s is below the minimum of 1ms",
	"@delay 10us":             "interval: 10µs is below the minimum of 1ms",
	"30":                      "interval: 30 has no unit",
	"@every 1 30m":            "interval: 1 has no unit",
	"@every 1 month":          `interval: "month" is not a unit`,
	"1,5h":                    `interval: "," is not a unit`,
	"1.2.3s":                  "is not a number with a unit",
	"106752d":                 "above the maximum of 292 years",
	"106751d24h":              "above the maximum of 292 years",
	"60 * * * * *":            `second: "60" is not a number from 0 to 59`,
	", * * * *":               `minute: "," has an empty item`,
	"0 9, 17 * * *":           `minute: "9," has an empty item`,
	"*/90 * * * *":            "minute: the step 90 is wider than the field's 60 values: use @every 90m",
	"*/0 * * * *":             `minute: the step "0" is not a number from 1 to 60`,
	"*/5/2 * * * *":           `minute: the step "5/2" is not a number`,
	"*-5 * * * *":             `minute: "*" is not a number`,
	"-5 * * * *":              `minute: "-5" is incomplete`,
	"/5 * * * *":              `minute: "/5" is incomplete`,
	"0 24 * * *":              `hour: "24" is not a number from 0 to 23`,
	"0 mon 1 1 1":             `hour: "mon" is not a number`,
	"0 */36 * * *":            "use @every 36h",
	"0 22-2 * * *":            `hour: the range "22-2" runs backwards: write 22-23,0-2`,
	"0 0 0 * *":               `day of month: "0" is not a number from 1 to 31`,
	"0 0 30 2 *":              `day of month: "30" never comes in month "2"`,
	"0 0 0 31W 4,6 ?":         `day of month: "31w" never comes in month "4,6"`,
	"0 0 L-29 feb *":          "never comes",
	"0 0 L-31 * *":            `day of month: in "L-31", "31" is not a number from 0 to 30`,
	"0 0 1-5W * *":            "the forms are L, L-3, LW and 15W",
	"0 0 * 13 *":              `month: "13" is not a number from 1 to 12 or a name`,
	"0 0 * */13 *":            `month: the step "13" is not a number from 1 to 12`,
	"0 0 * ju *":              `month: "ju" is not a number`,
	"0 0 * * 8":               `day of week: "8" is not a number from 0 to 7`,
	"0 0 * * FRI-MON":         "write 5-6,0-1",
	"0 0 * * L":               "the forms are FRIL and FRI#2",
	"0 0 * * MON#6":           `day of week: in "MON#6", "6" is not a number from 1 to 5`,
	"0 0 0 13 * FRI":          "day of month and day of week: with six fields, restricting both is ambiguous",
	"0 0 0 */2 * FRI":         "ambiguous",
	"0 0 1-7 * */7":           "with a star in one, restricting both is ambiguous",
	"0 0 */2 * 1":             "with a star in one, restricting both is ambiguous",
	"0 0 5,* * 1":             "with a star in one, restricting both is ambiguous",
	"? * * * *":               "minute: ? belongs to the day fields",
	"0 0 9 * * MNO":           `day of week: "mno" is not a number`,
	"@every 1M":               "M can be a month or a minute: write 1m",
	"3 M":                     "M can be a month or a minute: write 3m",
	"@delay 1M15d":            "M can be a month or a minute",
	"0 22-4/4 * * *":          "write 22-23/4,2-4/4",
	"50-1/7 * * * *":          "write 50-59/7",
	"at(2027-03-01T09:00:00)": "at(…) is AWS's",
	"rate(2 fortnights)":      "notation: rate(…) is AWS's",
	"cron(0 12 * * * *)":      "notation: cron(…) is AWS's, which has six",
	"0 0 12 ? * 2-6":          "write MON-FRI if it is Quartz's, whose Sunday is 1, or TUE-SAT if it is Spring's",
	"0 15 10 ? * 6L":          "write FRIL if",
	"0 0 2 * * MON # weekly":  "fields: found 8",
	"0 9 * * MON - FRI":       "fields: found 7",
	"0 9 * * Monday Friday":   "month: ",
	"0 2 * * * Europe/Berln":  "day of week: ",
	"@daily at 02:00":         "takes nothing after it",
	"25:00":                   "notation: this is a time of day",
}

// foreign maps a schedule of another scheduler to the one that its error ends with.
var foreign = map[string]string{
	"0 12 * * ? *":                           "CRON_TZ=UTC 0 12 * * ?",
	"0/15 * * * ? *":                         "CRON_TZ=UTC 0/15 * * * ?",
	"0 18 ? * 2-6 *":                         "CRON_TZ=UTC 0 18 ? * MON-FRI",
	"0 9 ? * 2#1 2027":                       "CRON_TZ=UTC 0 9 ? * MON#1",
	"cron(15 10 ? * 6L *)":                   "CRON_TZ=UTC 15 10 ? * FRIL",
	"0 0 12 ? * 1,7 *":                       "0 0 12 ? * SUN,SAT",
	"rate(5 minutes)":                        "@every 5 minutes",
	"'Rate (1 day)'":                         "@every 1 day",
	"H * * * *":                              "0 * * * *",
	"H/15 H(2-5) H * *":                      "*/15 2 1 * *",
	"H(0-29)/10 * * * *":                     "0-29/10 * * * *",
	"02:00":                                  "0 2 * * *",
	"12:30 am":                               "30 0 * * *",
	"9:05:30PM":                              "30 5 21 * * *",
	"PT5M":                                   "@every 5m",
	"P1DT12H":                                "@every 1d12h",
	"0 2 * * * Europe/Berlin":                "CRON_TZ=Europe/Berlin 0 2 * * *",
	"0 0 2 * * * TZ=utc":                     "CRON_TZ=UTC 0 0 2 * * *",
	"@daily (Asia/Tokyo)":                    "CRON_TZ=Asia/Tokyo @daily",
	"0 2 * * * /usr/bin/backup --all":        "0 2 * * *",
	"*/5 * * * * root run-parts /etc/cron.d": "*/5 * * * *",
	"@daily ./backup.sh":                     "@daily",
	"TZ=Asia/Tokyo 0 2 * * * cd /srv":        "CRON_TZ=Asia/Tokyo 0 2 * * *",
	"TZ=Asia/Tokyo 0 12 * * ? *":             "CRON_TZ=Asia/Tokyo 0 12 * * ?",
}

func TestParseSaysWhatToWriteForAnotherSchedulersNotation(t *testing.T) {
	for text, want := range foreign {
		if _, err := Parse(text); !strings.HasSuffix(fmt.Sprint(err), ": write "+want) {
			t.Errorf("%q: got %v; want the advice %q", text, err, want)
		}
	}
}

func TestParseReadsWhatPeopleType(t *testing.T) {
	for text, want := range spellings {
		if s, err := Parse(text); err != nil || fmt.Sprint(s) != want {
			t.Errorf("%q: got %v, %v; want %s", text, s, err, want)
		}
	}
}

func TestParseGivesTheConstructorsValues(t *testing.T) {
	for text, want := range map[string]Schedule{"1d": Every(24 * time.Hour), "@delay 1s": Delay(time.Second)} {
		if got, _ := Parse(text); got != want {
			t.Errorf("%q: got %#v, want %#v", text, got, want)
		}
	}
}

func TestParseNamesTheFieldAndTheCause(t *testing.T) {
	for text, want := range refusals {
		if s, err := Parse(text); s != nil || err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%.40q: got %v, %v; want an error with %q", text, s, err, want)
		}
	}
}

func TestParseLimitsTheLength(t *testing.T) {
	longest := strings.Repeat("1,", 2043) + "10 * * * *"
	if _, err := Parse(longest); err != nil {
		t.Errorf("%d bytes: %v", len(longest), err)
	}
	_, err := Parse(longest + " ")
	if got := fmt.Sprint(err); !strings.HasSuffix(got, "length: 4097 bytes is above the limit of 4096") || len(got) > 200 {
		t.Errorf("got %s", got)
	}
}

func FuzzParse(f *testing.F) {
	for text := range spellings {
		f.Add(text, int64(1805005800))
	}
	for text := range refusals {
		f.Add(text, int64(-1))
	}
	for text := range foreign {
		f.Add(text, int64(0))
	}
	f.Add("TZ=Pacific/Apia 5-50/7 */2 LW,3,L-2 jan-dec/2 5L,1#5,3-7/2", int64(1325239199))
	// "fields" is followed by a count: anything else is a fault that only robfig/cron caught.
	explained := regexp.MustCompile(`^schedule ".*": (fields: found|(length|notation|zone|descriptor|interval|` +
		`second|minute|hour|day of month|month|day of week|day of month and day of week):) \S.{3,}$`)
	f.Fuzz(func(t *testing.T, text string, sec int64) {
		s, err := Parse(text)
		if err != nil {
			if !explained.MatchString(err.Error()) {
				t.Fatalf("no field and cause in: %v", err)
			}
			return
		}
		at := time.Unix(sec%(1<<35), 0) // the years 881 to 3058
		next := s.Next(at)
		if !next.After(at) {
			t.Fatalf("%q: after %v comes %v", text, at, next)
		}
		again, err := Parse(fmt.Sprint(s))
		if err != nil || fmt.Sprint(again) != fmt.Sprint(s) || !again.Next(at).Equal(next) {
			t.Fatalf("%q prints as %q, which reads back as %v, %v", text, s, again, err)
		}
	})
}
