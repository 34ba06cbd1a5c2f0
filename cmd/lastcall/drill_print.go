package main

import (
	"bytes"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/fatih/color"

	"github.com/lastcall/lastcall/shutdown/drill"
)

func printDrill(b *bytes.Buffer, r drill.Report) {
	printTimeline(b, r)
	failed := 0
	for _, check := range r.Checks {
		tint := map[drill.Verdict]*color.Color{drill.Pass: good, drill.Note: warn, drill.Fail: bad}[check.Verdict]
		fmt.Fprintf(b, "%s  %-10s  %s\n", tint.Sprint(strings.ToUpper(string(check.Verdict))), check.Name, foldCheck(check.Detail))
		if check.Fix != "" {
			fmt.Fprintf(b, "%*s%s\n", checkIndent, "", faint.Sprint(foldCheck(check.Fix)))
		}
		if check.Verdict == drill.Fail {
			failed++
		}
	}
	b.WriteString("\n")
	switch {
	case r.Summary != nil && len(r.Summary.Unfinished) > 0:
		b.WriteString("Unfinished:\n")
		for _, u := range r.Summary.Unfinished {
			name := plain(u.Component)
			if u.Count > 1 {
				name += fmt.Sprintf(" (%d)", u.Count)
			}
			fmt.Fprintf(b, "  %s: %s\n", bad.Sprint(name), plain(u.Reason))
			for line := range strings.Lines(u.Where) {
				fmt.Fprintf(b, "    %s\n", faint.Sprint(plain(strings.TrimSpace(line))))
			}
		}
		b.WriteString("\n")
	case r.ExitCode != 0:
		printLastOutput(b, r.Output)
	}
	if r.Passed {
		fmt.Fprintln(b, good.Sprint("The drill passed."))
	} else {
		fmt.Fprintln(b, bad.Sprintf("The drill failed %d of %d checks.", failed, len(r.Checks)))
	}
}

const checkIndent = 18

// foldCheck breaks text between words, so that a check fits in 80 columns.
func foldCheck(text string) string {
	var lines []string
	for _, word := range strings.Fields(plain(text)) {
		if last := len(lines) - 1; last >= 0 && checkIndent+len(lines[last])+len(word) < 80 {
			lines[last] += " " + word
		} else {
			lines = append(lines, word)
		}
	}
	return strings.Join(lines, "\n"+strings.Repeat(" ", checkIndent))
}

func printLastOutput(b *bytes.Buffer, output string) {
	if output = strings.TrimSpace(output); output == "" {
		return
	}
	b.WriteString("The command's last output:\n")
	lines := strings.Split(output, "\n")
	for _, line := range lines[max(0, len(lines)-15):] {
		fmt.Fprintf(b, "  %s\n", faint.Sprint(plain(fmt.Sprintf("%.500s", strings.ReplaceAll(line, "\t", "  ")))))
	}
	b.WriteString("\n")
}

// timelineMark is how a state is drawn.
type timelineMark struct {
	state  drill.State
	glyph  string
	tint   *color.Color
	legend string
}

// timelineMarks differ in shape as well as colour. Where spans share a cell, the later mark wins.
var timelineMarks = []timelineMark{
	{drill.OK, "━", good, "ok"},
	{drill.Denied, "╍", warn, "not ready"},
	{drill.Refused, "·", faint, "port closed"},
	{drill.Stage, "═", color.New(color.FgCyan), "stage"},
	{drill.Failed, "✗", bad, "failed"},
}

func printTimeline(b *bytes.Buffer, r drill.Report) {
	const margin, before, after = 12, 8, 48 // columns: for names, and either side of the signal
	scale := after / max(r.Seconds, 0.1)
	column := func(seconds float64) int { return min(max(int(before+seconds*scale), 0), before+after-1) }

	end := column(r.Seconds)
	exit := "exit " + shortSeconds(r.Seconds)
	fmt.Fprintf(b, "\n%*s%-*s%s\n", margin+before, "", max(end-before+1-len(exit), len("SIGTERM ")), "SIGTERM", exit)
	axis := slices.Repeat([]string{"─"}, before+after)
	axis[before], axis[end] = "┬", "┬"
	fmt.Fprintf(b, "%*s%s\n", margin, "", faint.Sprint(strings.Join(axis, "")))

	drawn := make([]bool, len(timelineMarks))
	for _, lane := range r.Timeline {
		cells := slices.Repeat([]string{" "}, before+after)
		cells[before], cells[end] = faint.Sprint("│"), faint.Sprint("│")
		name, note := plain(lane.Name), ""
		for i, mark := range timelineMarks {
			for _, span := range lane.Spans {
				if span.State != mark.state {
					continue
				}
				drawn[i] = true
				for x := column(span.From); x <= column(span.To); x++ {
					cells[x] = mark.tint.Sprint(mark.glyph)
				}
				if span.State == drill.Stage {
					name, note = " "+name, " "+faint.Sprint(shortSeconds(span.To-span.From))
				}
			}
		}
		row := fmt.Sprintf("%-*s%s%s", margin, name, strings.Join(cells, ""), note)
		fmt.Fprintln(b, strings.TrimRight(row, " "))
	}

	var legend []string
	for i, mark := range timelineMarks {
		if drawn[i] {
			legend = append(legend, mark.tint.Sprint(mark.glyph)+" "+faint.Sprint(mark.legend))
		}
	}
	fmt.Fprintf(b, "\n%*s%s\n\n", margin, "", strings.Join(legend, "   "))
}

// shortSeconds writes a time with two or three digits.
func shortSeconds(seconds float64) string {
	d := time.Duration(seconds * float64(time.Second))
	switch {
	case d < time.Millisecond:
		return "<1ms"
	case d < time.Second:
		return d.Round(time.Millisecond).String()
	default:
		return d.Round(10 * time.Millisecond).String()
	}
}
