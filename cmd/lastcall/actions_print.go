package main

import (
	"bytes"
	"fmt"
	"strings"
	"time"

	"github.com/lastcall/lastcall/release/action"
)

type actionList struct {
	Kinds      []action.KindSummary `json:"kinds"`
	Operations []action.Operation   `json:"operations"`
	anyActive  bool                 // some live replica has the active role
}

func printActions(b *bytes.Buffer, list actionList) {
	now := time.Now()
	var rows [][]string
	for _, k := range list.Kinds {
		counts := strings.Fields(fmt.Sprint(k.Pending, k.Running, k.Succeeded, k.Failed, k.Cancelled))
		rows = append(rows, append(append([]string{k.Kind}, counts...), relative(k.OldestPending, now)))
	}
	printTable(b, "KIND PENDING RUNNING SUCCEEDED FAILED CANCELLED OLDEST-PENDING", rows, "No replica has registered an action.")
	for _, k := range list.Kinds {
		if !k.Known && k.Pending > 0 {
			if !list.anyActive {
				fmt.Fprintln(b, warn.Sprint("No replica is active, so operations wait. See `lastcall status`; start the service, or `lastcall promote` a release."))
				break
			}
			fmt.Fprintln(b, warn.Sprintf("No active replica knows the kind %q, so its operations wait.", k.Kind))
		}
	}

	rows = nil
	for _, op := range list.Operations {
		brief := []rune(op.Error)
		if len(brief) > 60 {
			brief = append(brief[:59], '…')
		}
		rows = append(rows, []string{
			op.ID, op.Kind, string(op.State), fraction(op.Progress), fmt.Sprint(op.Attempts), relative(op.Created, now), string(brief),
		})
	}
	b.WriteByte('\n')
	printTable(b, "ID KIND STATE PROGRESS ATTEMPTS SUBMITTED ERROR", rows, "No operation matches.")
}

func printOperation(b *bytes.Buffer, d action.Detail) {
	when := func(t time.Time) string {
		if t.IsZero() {
			return ""
		}
		return t.UTC().Format(time.DateTime) + "Z, " + relative(t, time.Now())
	}
	for _, line := range [][2]string{
		{"id", d.ID}, {"kind", d.Kind}, {"state", string(d.State)}, {"key", d.Key},
		{"progress", strings.TrimSpace(fraction(d.Progress) + " " + d.Progress.Message)},
		{"attempts", fmt.Sprint(d.Attempts)}, {"crashes", fmt.Sprint(d.Crashes)}, {"replica", d.Replica},
		{"submitted", when(d.Created)}, {"started", when(d.Started)}, {"due", when(d.Due)}, {"ended", when(d.Ended)},
		{"error", d.Error}, {"input", string(d.Input)}, {"checkpoint", string(d.Checkpoint)}, {"result", string(d.Result)},
	} {
		if line[1] != "" {
			fmt.Fprintf(b, "%-11s %s\n", line[0], plain(line[1]))
		}
	}
}

func fraction(p action.Progress) string {
	switch {
	case p.Total != 0:
		return fmt.Sprintf("%d/%d", p.Done, p.Total)
	case p.Done != 0:
		return fmt.Sprint(p.Done)
	}
	return ""
}
