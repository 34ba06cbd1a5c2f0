package main

import (
	"bytes"
	"fmt"
	"math"
	"strconv"
	"strings"

	"github.com/fatih/color"

	"github.com/lastcall/lastcall/internal/chart"
)

func printChartReport(b *bytes.Buffer, r chart.Report, whySkipped string) {
	colors := map[chart.Severity]*color.Color{chart.Fail: bad, chart.Unknown: bad, chart.Warn: warn}
	counts := map[chart.Severity]int{}
	for _, w := range r.Workloads {
		fmt.Fprintf(b, "%s  %s\n", plain(w.Object), faint.Sprint(plain(w.File)))
		for _, t := range w.Timings {
			printChartTiming(b, t)
		}
		for _, f := range w.Findings {
			counts[f.Severity]++
			fmt.Fprintf(b, "\n  %s %s: %s\n", colors[f.Severity].Sprint(strings.ToUpper(string(f.Severity))), f.Rule, plain(f.Problem))
			fmt.Fprintf(b, "    at:  %s: %s: %s\n", plain(f.File), plain(f.Object), plain(f.Field))
			fmt.Fprintf(b, "    fix: %s\n", plain(f.Fix))
		}
		b.WriteByte('\n')
	}
	for _, object := range r.Skipped {
		fmt.Fprintln(b, faint.Sprint("skipped ", plain(object), ": ", whySkipped))
	}
	verdict := good.Sprint("PASS")
	if !r.OK {
		verdict = bad.Sprint("FAIL")
	}
	fmt.Fprintf(b, "%s  workloads: %d, failures: %d, unknown: %d, warnings: %d\n",
		verdict, len(r.Workloads), counts[chart.Fail], counts[chart.Unknown], counts[chart.Warn])
}

// printChartTiming draws the parts to scale, with a mark where the kubelet kills.
func printChartTiming(b *bytes.Buffer, t chart.Timing) {
	const width = 60
	cells := func(seconds float64) int { return int(math.Round(seconds * width / float64(max(t.Needs, t.Grace)))) }
	shades := []rune("░▒█▓▄")

	var bar []rune
	var terms []string
	sum, relation, tint := 0.0, "=", good
	for i, p := range t.Parts {
		sum += p.Seconds
		shade := shades[i%len(shades)]
		for len(bar) < cells(sum) {
			bar = append(bar, shade)
		}
		value := strconv.FormatFloat(p.Seconds, 'f', -1, 64) + "s"
		if p.Unknown {
			value, relation, tint = "?", "≥", warn
		}
		terms = append(terms, fmt.Sprintf("%c %s %s", shade, p.Name, value))
	}
	for len(bar) < width {
		bar = append(bar, '·')
	}
	kill := cells(float64(t.Grace))
	if t.Needs > t.Grace {
		kill = min(kill, width-1) // however slight the excess, it shows
	}
	fmt.Fprintf(b, "  container %s\n", plain(t.Container))
	fmt.Fprintf(b, "    %s│%s SIGKILL at %ds\n", tint.Sprint(string(bar[:kill])), bad.Sprint(string(bar[kill:])), t.Grace)
	fmt.Fprintf(b, "    %s %s %ds\n", strings.Join(terms, " + "), relation, t.Needs)
}
