package periodic

import (
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"runtime"
	"strings"
	"testing"
	"time"

	"github.com/lastcall/lastcall/internal/zone"
)

func rfc3339(t testing.TB, text string) time.Time {
	t.Helper()
	at, err := time.Parse(time.RFC3339Nano, text)
	if err != nil {
		t.Fatal(err)
	}
	return at
}

func mustZone(t testing.TB, name string) *time.Location {
	t.Helper()
	loc, err := zone.Load(name)
	if err != nil {
		t.Fatal(err)
	}
	return loc
}

// slotsAfter returns n slots of s, formatted and joined by spaces.
func slotsAfter(s Schedule, t time.Time, n int, layout string) string {
	slots := make([]string, n)
	for i := range slots {
		t = s.Next(t)
		slots[i] = t.Format(layout)
	}
	return strings.Join(slots, " ")
}

func TestCronAcrossChangesOfClocks(t *testing.T) {
	for _, c := range []struct{ name, zone, expr, from, want string }{
		{"a skipped time fires at the end of the gap", "America/New_York", "30 2 * * *", "2027-03-13T12:00:00-05:00",
			"2027-03-14T03:00:00-04:00 2027-03-15T02:30:00-04:00"},
		{"skipped times collapse", "America/New_York", "*/20 2,3 * * *", "2027-03-14T01:59:59.9-05:00",
			"2027-03-14T03:00:00-04:00 2027-03-14T03:20:00-04:00"},
		{"a repeated time fires once", "America/New_York", "30 1 * * *", "2027-11-06T12:00:00-04:00",
			"2027-11-07T01:30:00-04:00 2027-11-08T01:30:00-05:00"},
		{"a start in the repeated hour does not fire again", "America/New_York", "30 1 * * *", "2027-11-07T01:10:00-05:00",
			"2027-11-08T01:30:00-05:00"},
		{"the first occurrence, east of Greenwich", "Europe/Berlin", "30 2 * * *", "2027-10-30T12:00:00+02:00",
			"2027-10-31T02:30:00+02:00 2027-11-01T02:30:00+01:00"},
		{"a star in the minutes fires in both repeats", "America/New_York", "*/30 0-6 * * *", "2027-11-07T01:00:00-04:00",
			"2027-11-07T01:30:00-04:00 2027-11-07T01:00:00-05:00 2027-11-07T01:30:00-05:00 2027-11-07T02:00:00-05:00"},
		{"and still at the end of a gap that has all its times", "America/New_York", "*/30 2 * 3 SUN#2", "2027-01-01T00:00:00Z",
			"2027-03-14T03:00:00-04:00 2028-03-12T03:00:00-04:00"},
		{"all hours fire in both repeats", "America/New_York", "30 * * * *", "2027-11-07T01:00:00-04:00",
			"2027-11-07T01:30:00-04:00 2027-11-07T01:30:00-05:00 2027-11-07T02:30:00-05:00"},
		{"all hours, spelled out, add nothing at a gap", "America/New_York", "30 0-11,12-23 * * *", "2027-03-14T01:00:00-05:00",
			"2027-03-14T01:30:00-05:00 2027-03-14T03:30:00-04:00"},
		{"a skipped midnight keeps the weekday", "America/Sao_Paulo", "0 9 * * 6", "2018-11-03T10:00:00-03:00",
			"2018-11-10T09:00:00-02:00"},
		{"half an hour back", "Australia/Lord_Howe", "0 12 * * *", "2027-04-03T12:00:00+11:00", "2027-04-04T12:00:00+10:30"},
		{"half an hour on", "Australia/Lord_Howe", "0 12 * * *", "2027-10-02T12:00:00+10:30", "2027-10-03T12:00:00+11:00"},
		{"past a skipped day", "Pacific/Apia", "0 12 31 * *", "2011-12-28T00:00:00-10:00", "2011-12-31T12:00:00+14:00"},
		{"in a skipped day", "Pacific/Apia", "0 12 30 * *", "2011-12-28T00:00:00-10:00", "2011-12-31T00:00:00+14:00"},
		{"a repeated day", "Pacific/Kwajalein", "0 12 * * *", "1969-09-30T00:00:00+11:00",
			"1969-09-30T12:00:00+11:00 1969-10-01T12:00:00-12:00"},
		{"the end of a leap year past the zone's table", "Europe/Berlin", "0 12 * * *", "2040-12-30T12:00:00+01:00",
			"2040-12-31T12:00:00+01:00 2041-01-01T12:00:00+01:00"},
		{"eight years without a leap day", "America/New_York", "0 0 29 2 *", "2096-03-01T00:00:00Z", "2104-02-29T00:00:00-05:00"},
		{"forty years without a fifth Monday", "Europe/Berlin", "0 * * 2 MON#5", "2072-03-01T00:00:00Z", "2112-02-29T00:00:00+01:00"},
	} {
		t.Run(c.name, func(t *testing.T) {
			s := Cron("CRON_TZ=" + c.zone + " " + c.expr)
			if got := slotsAfter(s, rfc3339(t, c.from), len(strings.Fields(c.want)), time.RFC3339); got != c.want {
				t.Errorf("%s\n got %s\nwant %s", s, got, c.want)
			}
		})
	}
}

func TestCronDays(t *testing.T) {
	friday := rfc3339(t, "2027-01-01T00:00:00Z")
	for expr, want := range map[string]string{
		"0 0 * * 7":             "01-03 01-10",
		"0 0 * * MON-SUN":       "01-02 01-03 01-04",
		"0 0 * * 0-7":           "01-02 01-03 01-04",
		"0 0 * * SUN-SUN":       "01-03 01-10",
		"0 0 * * 7-1":           "01-03 01-04 01-10",
		"0 0 * * 6-7":           "01-02 01-03 01-09",
		"0 0 * * 1-7/3":         "01-03 01-04 01-07 01-10",
		"0 0 * * 2-7/2":         "01-02 01-05 01-07 01-09",
		"0 0 * * */2":           "01-02 01-03 01-05 01-07 01-09",
		"0 0 ? February Thurs":  "02-04 02-11",
		"0 0 13 * FRI":          "01-08 01-13 01-15",
		"0 0 */1 * FRI":         "01-08 01-15",
		"0 0 15 * */1":          "01-15 02-15",
		"0 0 1-31/10 * FRI":     "01-08 01-11 01-15",
		"0 0 30 2 MON":          "02-01 02-08",
		"0 0 L * *":             "01-31 02-28 03-31 04-30",
		"0 0 L-30 * *":          "03-01 05-01",
		"0 0 15,L * *":          "01-15 01-31 02-15",
		"0 0 LW * *":            "01-29 02-26 03-31",
		"0 0 1W 5,8 *":          "05-03 08-02",
		"0 0 31W * *":           "01-29 03-31 05-31 07-30",
		"0 0 0 ? * FRIL":        "01-29 02-26",
		"0 0 * * 7L":            "01-31 02-28",
		"0 0 * * MON#5":         "03-29 05-31",
		"0 0 L * MON#1,SAT":     "01-02 01-04 01-09 01-16 01-23 01-30 01-31 02-01",
		"@DAILY":                "01-02 01-03",
		"@midnight":             "01-02",
		"@weekly":               "01-03 01-10",
		"@monthly":              "02-01 03-01",
		"@yearly":               "01-01 01-01",
		"@annually":             "01-01 01-01",
		"*/60 */24 */31 */12 *": "01-01 01-01",
	} {
		if got := slotsAfter(Cron("TZ=UTC "+expr), friday, len(strings.Fields(want)), "01-02"); got != want {
			t.Errorf("%s: got %s, want %s", expr, got, want)
		}
	}
}

func TestCronZoneIgnoresTheArgumentsLocation(t *testing.T) {
	at := rfc3339(t, "2027-06-01T00:00:00Z")
	for _, name := range []string{"Asia/Kolkata", "America/Los_Angeles"} {
		if got := Cron("0 9 * * *").Next(at.In(mustZone(t, name))).Local(); got.Hour() != 9 || got.Minute() != 0 {
			t.Errorf("from %s: fires at %v, want 09:00 local", name, got)
		}
	}
}

func TestPrepareAppliesTheTasksZone(t *testing.T) {
	tokyo, berlin := mustZone(t, "Asia/Tokyo"), mustZone(t, "Europe/Berlin")
	at := rfc3339(t, "2027-06-01T03:00:00Z")
	shared := Cron("0 9 * * *")
	for _, c := range []struct {
		s          Schedule
		loc        *time.Location
		text, next string
	}{
		{shared, tokyo, "CRON_TZ=Asia/Tokyo 0 9 * * *", "2027-06-02T09:00:00+09:00"},
		{shared, berlin, "CRON_TZ=Europe/Berlin 0 9 * * *", "2027-06-01T09:00:00+02:00"},
		{Cron("TZ=Asia/Tokyo @hourly"), tokyo, "CRON_TZ=Asia/Tokyo @hourly", "2027-06-01T13:00:00+09:00"},
		{Cron("TZ=Asia/Tokyo @hourly"), nil, "CRON_TZ=Asia/Tokyo @hourly", "2027-06-01T13:00:00+09:00"},
		{Every(24 * time.Hour), tokyo, "@every 24h", "2027-06-02T00:00:00Z"},
	} {
		s, err := prepare(c.s, c.loc)
		if err != nil {
			t.Fatal(err)
		}
		if next := s.Next(at).Format(time.RFC3339); fmt.Sprint(s) != c.text || next != c.next {
			t.Errorf("got %s at %s, want %s at %s", s, next, c.text, c.next)
		}
	}
	if _, err := prepare(Cron("TZ=Asia/Tokyo @daily"), berlin); err == nil || !strings.Contains(err.Error(), "Asia/Tokyo contradicts Europe/Berlin") {
		t.Errorf("two zones: got %v", err)
	}
}

func TestUpcomingMarksChangesOfClocks(t *testing.T) {
	for _, c := range []struct{ expr, from, want string }{
		{"15,45 2 * * *", "2027-03-14T00:00:00-05:00", "[03:00 2027-03-14 02:15:00 false][02:15  false]"},
		{"0 3 * * *", "2027-03-14T00:00:00-05:00", "[03:00  false][03:00  false]"},
		{"0 * * * *", "2027-03-14T00:00:00-05:00", "[01:00  false][03:00  false]"},
		{"0 1,2 * * *", "2027-11-07T00:00:00-04:00", "[01:00  true][02:00  false]"},
		{"59 * * * *", "2027-11-07T00:00:00-04:00", "[00:59  false][01:59  true][01:59  true][02:59  false]"},
		{"@delay 1h", "2027-11-07T00:07:00-04:00", "[00:07  false][01:07  false]"},
	} {
		firings, err := Upcoming(Cron(c.expr), mustZone(t, "America/New_York"), rfc3339(t, c.from), strings.Count(c.want, "["))
		got := ""
		for _, f := range firings {
			got += fmt.Sprintf("[%s %s %t]", f.Time.Format("15:04"), f.MovedFrom, f.Repeated)
		}
		if err != nil || got != c.want {
			t.Errorf("%s: got %s, %v; want %s", c.expr, got, err, c.want)
		}
	}
}

func TestUpcomingStopsAtTheYear9999(t *testing.T) {
	firings, err := Upcoming(Every(720*time.Hour), nil, rfc3339(t, "9999-10-01T00:00:00Z"), 100)
	if _, unwritable := json.Marshal(firings); err != nil || unwritable != nil || len(firings) != 3 {
		t.Error(firings, err, unwritable)
	}
}

// Go reads TZ once, so each value needs a process of its own.
func TestCronInTheProcessZone(t *testing.T) {
	if os.Getenv("CRON_TEST_CHILD") != "" {
		firings, err := Upcoming(Cron("@daily"), nil, time.Unix(0, 0).UTC(), 1)
		fmt.Println(firings, err)
		return
	}
	if runtime.GOOS == "windows" {
		t.Skip("Go ignores TZ on Windows")
	}
	t.Parallel()
	for tz, want := range map[string]string{
		"Asia/Tokyo":   "1970-01-02 00:00:00 +0900 JST",
		"asia/tokyo":   "1970-01-02 00:00:00 +0900 JST",
		"Europe/Berln": `zone: the TZ variable: "Europe/Berln" is unknown`,
	} {
		cmd := exec.CommandContext(t.Context(), os.Args[0], "-test.run=^"+t.Name()+"$")
		cmd.Env = append(os.Environ(), "CRON_TEST_CHILD=1", "TZ="+tz)
		if out, err := cmd.CombinedOutput(); err != nil || !strings.Contains(string(out), want) {
			t.Errorf("TZ=%s: got %s, %v; want %s", tz, out, err, want)
		}
	}
}
