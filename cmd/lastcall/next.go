package main

import (
	"bytes"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/lastcall/lastcall/internal/zone"
	"github.com/lastcall/lastcall/periodic"
)

const maxNextRuns = 100_000

type forecast struct {
	Schedule string            `json:"schedule"`
	Zone     string            `json:"zone"`
	After    time.Time         `json:"after"`
	Runs     []periodic.Firing `json:"runs"`
}

func nextCommand() *cobra.Command {
	var zoneName, after string
	var n int
	cmd := &cobra.Command{
		Use:   "next SCHEDULE",
		Short: "Print the coming runs of a schedule",
		Long: "Print the coming runs of a schedule, and mark those that a change of clocks moves or repeats.\n" +
			"SCHEDULE is a cron expression, a word such as @daily, @every INTERVAL or @delay INTERVAL.",
		Example: "  lastcall next '30 2 * * *' --zone America/New_York --after 2027-03-12 -n 4\n" +
			"  lastcall next '@every 90m' --json",
		Args: func(_ *cobra.Command, args []string) error {
			if len(args) != 1 {
				return fmt.Errorf("next takes one schedule, in quotes, such as '30 2 * * *': found %d arguments", len(args))
			}
			return nil
		},
		RunE: func(cmd *cobra.Command, args []string) error {
			f, err := foresee(args[0], zoneName, after, n)
			if err != nil {
				return err
			}
			return show(cmd, f, printForecast)
		},
	}
	cmd.Flags().StringVar(&zoneName, "zone", "", "the task's zone, such as Europe/Berlin (default: the schedule's CRON_TZ, else this machine's)")
	cmd.Flags().StringVar(&after, "after", "", "start after this time: 2027-03-14, '2027-03-14 01:30' or RFC 3339 (default: now)")
	cmd.Flags().IntVarP(&n, "count", "n", 10, "how many runs to print")
	return cmd
}

func foresee(text, zoneName, afterText string, n int) (forecast, error) {
	if n < 1 || n > maxNextRuns {
		return forecast{}, fmt.Errorf("-n: %d is not from 1 to %d", n, maxNextRuns)
	}
	s, err := periodic.Parse(text)
	if err != nil {
		return forecast{}, err
	}
	after := time.Now().Truncate(time.Millisecond)
	var asked *time.Location
	loc := s.Next(after).Location()
	if zoneName != "" {
		if asked, err = zone.Load(zoneName); err != nil {
			return forecast{}, fmt.Errorf("--zone: %w", err)
		}
		loc = asked
	}
	if afterText != "" {
		if after, err = parseMoment(afterText, loc); err != nil {
			return forecast{}, fmt.Errorf("--after: %q %w", afterText, err)
		}
	}
	after = after.In(loc)
	runs, err := periodic.Upcoming(s, asked, after, n)
	return forecast{fmt.Sprint(s), loc.String(), after, runs}, err
}

// parseMoment reads a date with an optional time and offset. Without an offset it is in loc.
func parseMoment(text string, loc *time.Location) (time.Time, error) {
	text = strings.Join(strings.Fields(strings.Replace(strings.ToUpper(text), "T", " ", 1)), " ")
	if t, err := time.ParseInLocation(time.DateOnly, text, loc); err == nil {
		return t, nil
	}
	for _, clock := range []string{"2006-01-02 15:04:05", "2006-01-02 15:04"} {
		for _, offset := range []string{"", "Z07:00", " Z07:00", "Z0700", " Z0700"} {
			if t, err := time.ParseInLocation(clock+offset, text, loc); err == nil {
				return t, nil
			}
		}
	}
	return time.Time{}, errors.New("is not a time such as 2027-03-14, '2027-03-14 01:30' or 2027-03-14T01:30:00-05:00")
}

func printForecast(b *bytes.Buffer, f forecast) {
	layout := "Mon 2006-01-02 15:04:05 -07:00"
	if slices.ContainsFunc(f.Runs, func(r periodic.Firing) bool { return r.Time.Nanosecond() != 0 }) {
		layout = "Mon 2006-01-02 15:04:05.000 -07:00"
	}
	fmt.Fprintln(b, faint.Sprintf("%s, after %s (%s)", f.Schedule, f.After.Format(layout), plain(f.Zone)))
	for _, r := range f.Runs {
		b.WriteString(r.Time.Format(layout))
		switch {
		case r.MovedFrom != "":
			b.WriteString(warn.Sprintf("  moved from %s, which the clocks skip", r.MovedFrom))
		case r.Repeated:
			b.WriteString(warn.Sprint("  the clocks show this time twice"))
		}
		b.WriteByte('\n')
	}
	if strings.HasPrefix(f.Schedule, "@delay") {
		fmt.Fprintln(b, faint.Sprint("A delay counts from the end of each run: these are runs that take no time."))
	}
}
