// Package schedule_test measures Next and Parse beside robfig/cron.
package schedule_test

import (
	"testing"
	"time"

	"github.com/robfig/cron/v3"

	"github.com/lastcall/lastcall/periodic"
)

var robfig = cron.NewParser(cron.SecondOptional | cron.Minute | cron.Hour | cron.Dom | cron.Month | cron.Dow | cron.Descriptor)

var parsers = []struct {
	name  string
	parse func(string) (periodic.Schedule, error)
}{
	{"lastcall", periodic.Parse},
	{"robfig", func(text string) (periodic.Schedule, error) { return robfig.Parse(text) }},
}

var schedules = []struct{ name, text string }{
	{"every", "@every 90s"},
	{"second", "TZ=UTC * * * * * *"},
	{"five-minutes", "*/5 * * * *"},
	{"daily", "30 2 * * *"},
	{"daily-zoned", "TZ=America/New_York 30 2 * * *"},
	{"office-hours-zoned", "TZ=Europe/Berlin 0,30 9-17 * * MON-FRI"},
	{"monthly", "15 4 1 * *"},
	{"leap-day-zoned", "TZ=America/New_York 0 0 29 2 *"},
	{"last-weekday", "0 18 LW * *"},
}

// each runs measure for every schedule, with each parser that accepts it.
func each(b *testing.B, measure func(b *testing.B, parse func() periodic.Schedule)) {
	for _, s := range schedules {
		for _, p := range parsers {
			b.Run(s.name+"/"+p.name, func(b *testing.B) {
				if _, err := p.parse(s.text); err != nil && p.name == "robfig" {
					b.Skip(err)
				} else if err != nil {
					b.Fatal(err)
				}
				b.ReportAllocs()
				measure(b, func() periodic.Schedule {
					parsed, _ := p.parse(s.text)
					return parsed
				})
			})
		}
	}
}

// BenchmarkNext goes from slot to slot, as a scheduler does, through the coming year.
func BenchmarkNext(b *testing.B) {
	start := time.Now().Round(0)
	end := start.AddDate(1, 0, 0).Unix()
	each(b, func(b *testing.B, parse func() periodic.Schedule) {
		s, t := parse(), start
		for b.Loop() {
			if t = s.Next(t); t.Unix() > end {
				t = start
			}
		}
	})
}

func BenchmarkParse(b *testing.B) {
	each(b, func(b *testing.B, parse func() periodic.Schedule) {
		for b.Loop() {
			parse()
		}
	})
}
