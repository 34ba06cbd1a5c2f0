package main

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"text/tabwriter"
	"time"

	"github.com/spf13/cobra"

	"github.com/lastcall/lastcall/internal/store"
)

func statusCommand() *cobra.Command {
	var flags storeFlags
	cmd := &cobra.Command{
		Use:   "status [TASK]",
		Short: "Show a service's releases, replicas and tasks, or one task's runs",
		Example: "  lastcall status --store postgres://app@db/shop\n" +
			"  lastcall status items-sync --store shop.db --json",
		Args: cobra.MaximumNArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			return flags.with(cmd, func(c context.Context, db store.DB, service string) error {
				s, err := store.ReadStatus(c, db, service)
				if err != nil {
					return err
				}
				if len(args) == 0 {
					return show(cmd, s, printStatus)
				}
				i := slices.IndexFunc(s.Tasks, func(t store.TaskStatus) bool { return t.Name == args[0] })
				if i < 0 {
					return fmt.Errorf("service %q has no task %q", service, args[0])
				}
				runs, err := store.Runs(c, db, service, args[0])
				if err != nil {
					return err
				}
				if running := s.Tasks[i].Running; running != nil {
					runs = slices.Insert(runs, 0, *running)
				}
				return show(cmd, runs, printRuns)
			})
		},
	}
	flags.add(cmd)
	return cmd
}

func printStatus(b *bytes.Buffer, s store.Status) {
	if s.Active == "" {
		fmt.Fprintf(b, "%s: promotion is not in use (only replicas with release.FromStore() wait for it)\n", plain(s.Service))
	} else {
		fmt.Fprintf(b, "%s: %s is active, promoted %s", plain(s.Service), good.Sprint(plain(s.Active)), relative(s.Promoted, s.Now))
		if s.Previous != "" {
			fmt.Fprintf(b, ", after %s", plain(s.Previous))
		}
		b.WriteByte('\n')
	}

	var rows [][]string
	for _, release := range s.Releases {
		for _, r := range release.Replicas {
			rows = append(rows, []string{release.Name, r.ID, r.Role, relative(r.Started, s.Now)})
		}
		if len(release.Replicas) == 0 {
			fmt.Fprintln(b, bad.Sprint("The active release has no live replica."))
		}
	}
	b.WriteByte('\n')
	printTable(b, "RELEASE REPLICA ROLE STARTED", rows, "No replica is live.")

	rows = nil
	for _, t := range s.Tasks {
		last, next := "", relative(t.Next, s.Now)
		if t.Last != nil {
			last = fmt.Sprintf("%s %s on %s", t.Last.Outcome, relative(t.Last.Ended, s.Now), t.Last.Release)
		}
		switch {
		case t.Paused:
			next = "paused"
		case t.Running != nil:
			next = "running for " + span(s.Now.Sub(t.Running.Started))
		case t.Pending:
			next = "waiting for a holder"
		case !t.Next.IsZero() && s.Now.Sub(t.Next) > time.Second:
			next = "overdue by " + span(s.Now.Sub(t.Next))
		}
		rows = append(rows, []string{t.Name, t.Schedule, t.Holder, last, next})
	}
	b.WriteByte('\n')
	printTable(b, "TASK SCHEDULE HOLDER LAST NEXT", rows, "No active replica has registered a task.")
}

func printRuns(b *bytes.Buffer, runs []store.Run) {
	var rows [][]string
	for _, r := range runs {
		took := ""
		if !r.Ended.IsZero() {
			took = span(r.Ended.Sub(r.Started))
		}
		rows = append(rows, []string{
			fmt.Sprint(r.Token), r.Slot.Format("2006-01-02 15:04:05.000Z"), r.Release, r.Replica, took, cmp.Or(r.Outcome, "running"), r.Error,
		})
	}
	printTable(b, "TOKEN SLOT RELEASE REPLICA TOOK OUTCOME ERROR", rows, "It has not run yet.")
}

func printTable(b *bytes.Buffer, heads string, rows [][]string, empty string) {
	if len(rows) == 0 {
		fmt.Fprintln(b, empty)
		return
	}
	w := tabwriter.NewWriter(b, 0, 0, 2, ' ', 0)
	for _, row := range slices.Insert(rows, 0, strings.Fields(heads)) {
		for i, cell := range row {
			row[i] = cmp.Or(plain(cell), "-")
		}
		_, _ = fmt.Fprintln(w, strings.Join(row, "\t"))
	}
	_ = w.Flush()
}

func relative(t, now time.Time) string {
	switch {
	case t.IsZero():
		return ""
	case t.After(now):
		return "in " + span(t.Sub(now))
	}
	return span(now.Sub(t)) + " ago"
}

// span keeps the two largest units of d.
func span(d time.Duration) string {
	switch {
	case d < time.Second:
		return fmt.Sprintf("%dms", max(0, d.Milliseconds()))
	case d < time.Hour:
		return d.Truncate(time.Second).String()
	case d < 48*time.Hour:
		return fmt.Sprintf("%dh%dm", d/time.Hour, d%time.Hour/time.Minute)
	}
	return fmt.Sprintf("%dd%dh", d/(24*time.Hour), d/time.Hour%24)
}
