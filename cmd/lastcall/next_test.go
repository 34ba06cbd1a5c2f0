package main

import (
	"bytes"
	"encoding/json"
	"strings"
	"testing"
	"time"
)

func runNext(t *testing.T, args ...string) (code int, stdout, stderr string) {
	var out, errs bytes.Buffer
	code = run(t.Context(), append([]string{"next"}, args...), strings.NewReader(""), &out, &errs)
	return code, out.String(), errs.String()
}

func TestNextPrintsRuns(t *testing.T) {
	for _, c := range []struct {
		args []string
		want string
	}{
		{[]string{"30 2 * * *", "--zone", "america/new_york", "--after", "2027-03-13", "-n", "3"}, `
30 2 * * *, after Sat 2027-03-13 00:00:00 -05:00 (America/New_York)
Sat 2027-03-13 02:30:00 -05:00
Sun 2027-03-14 03:00:00 -04:00  moved from 2027-03-14 02:30:00, which the clocks skip
Mon 2027-03-15 02:30:00 -04:00
`},
		{[]string{"TZ=Europe/Berlin 30 2 * * *", "--after", "2027-10-30 12:00", "-n", "2"}, `
CRON_TZ=Europe/Berlin 30 2 * * *, after Sat 2027-10-30 12:00:00 +02:00 (Europe/Berlin)
Sun 2027-10-31 02:30:00 +02:00  the clocks show this time twice
Mon 2027-11-01 02:30:00 +01:00
`},
		{[]string{"1d", "--zone", "Asia/Tokyo", "--after", "2027-01-01t00:00:00z", "-n", "1"}, `
@every 24h, after Fri 2027-01-01 09:00:00 +09:00 (Asia/Tokyo)
Sat 2027-01-02 09:00:00 +09:00
`},
		{[]string{"@delay 500ms", "--zone", "UTC", "--after", "2027-01-01 01:00:00 +0100", "-n", "2"}, `
@delay 500ms, after Fri 2027-01-01 00:00:00.000 +00:00 (UTC)
Fri 2027-01-01 00:00:00.000 +00:00
Fri 2027-01-01 00:00:00.500 +00:00
A delay counts from the end of each run: these are runs that take no time.
`},
	} {
		if code, out, errs := runNext(t, c.args...); code != 0 || out != c.want[1:] {
			t.Errorf("%q: exit %d, %s\n%swant:%s", c.args, code, errs, out, c.want)
		}
	}
}

func TestNextAsJSON(t *testing.T) {
	_, out, _ := runNext(t, "30 2 * * *", "--zone=America/New_York", "--after=2027-03-14", "-n1", "--json")
	const want = `{"schedule":"30 2 * * *","zone":"America/New_York","after":"2027-03-14T00:00:00-05:00",` +
		`"runs":[{"time":"2027-03-14T03:00:00-04:00","moved_from":"2027-03-14 02:30:00"}]}`
	var got bytes.Buffer
	if err := json.Compact(&got, []byte(out)); err != nil || got.String() != want {
		t.Errorf("got %s, %v", out, err)
	}
}

func TestNextDefaultsToTenRunsFromNow(t *testing.T) {
	before := time.Now().Truncate(time.Second)
	_, out, _ := runNext(t, "@hourly", "--json")
	var f forecast
	if err := json.Unmarshal([]byte(out), &f); err != nil || len(f.Runs) != 10 || f.After.Before(before) || f.After.After(time.Now()) {
		t.Errorf("got %s, %v", out, err)
	}
}

func TestNextCannotRun(t *testing.T) {
	for want, args := range map[string][]string{
		"found 0 arguments":                   {},
		"one schedule, in quotes":             {"0", "9", "go.mod", "go.sum"},
		"use @every 90m":                      {"*/90 * * * *"},
		`--zone: "Mars" is unknown`:           {"@daily", "--zone", "Mars"},
		"Asia/Tokyo contradicts UTC":          {"TZ=Asia/Tokyo @daily", "--zone", "UTC"},
		`--after: "03/04/2027" is not a time`: {"@daily", "--after", "03/04/2027"},
		"-n: 0 is not from 1 to 100000":       {"@daily", "-n", "0"},
		"-n: 100001 is not":                   {"@daily", "-n", "100001"},
	} {
		if code, out, errs := runNext(t, args...); code != 2 || out != "" || !strings.Contains(errs, want) {
			t.Errorf("%q: exit %d, %q, %q; want 2 and %q", args, code, out, errs, want)
		}
	}
}
