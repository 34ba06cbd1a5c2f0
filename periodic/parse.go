package periodic

import (
	"fmt"
	"strings"
	"time"

	"github.com/robfig/cron/v3"
)

// Parse reads a schedule from configuration.
func Parse(text string) (Schedule, error) {
	rest, isDelay := strings.CutPrefix(text, "@delay ")
	if d, err := time.ParseDuration(strings.TrimPrefix(rest, "@every ")); err == nil {
		if isDelay {
			return prepare(Delay(d), nil)
		}
		return prepare(Every(d), nil)
	}
	s, err := cron.NewParser(cron.SecondOptional | cron.Minute | cron.Hour | cron.Dom | cron.Month | cron.Dow | cron.Descriptor).Parse(text)
	if err != nil {
		return nil, fmt.Errorf("schedule %q: %w", text, err)
	}
	return &calendar{text, *s.(*cron.SpecSchedule)}, nil
}

type calendar struct {
	text string
	cron.SpecSchedule
}

func (s *calendar) String() string { return s.text }

func (s calendar) in(zone *time.Location) (Schedule, error) {
	if zone == nil {
		return &s, nil
	}
	if s.Location != time.Local && s.Location.String() != zone.String() {
		return nil, fmt.Errorf("schedule %q: zone: the task's zone is %s", s.text, zone)
	}
	s.Location = zone
	return &s, nil
}
