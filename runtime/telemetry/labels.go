package telemetry

import (
	"strings"
	"sync"
)

const (
	mostLabels = 200       // values of each of task, route and kind
	other      = "(other)" // stands for the names beyond them
)

// labels bounds the values of one label. A name keeps its place for the life of
// the process, since one given back would let the series in Prometheus grow.
type labels struct {
	reserve func() []string // if set, gives the names that come first, when one is first asked for

	mu    sync.Mutex
	given map[string]bool
}

func (l *labels) of(name string) string {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.given == nil {
		l.given = map[string]bool{}
		if l.reserve != nil {
			for _, first := range l.reserve() {
				l.give(first)
			}
		}
	}
	return l.give(name)
}

func (l *labels) give(name string) string {
	if name = strings.ToValidUTF8(name, "\uFFFD"); !l.given[name] {
		if len(l.given) == mostLabels {
			return other
		}
		l.given[name] = true
	}
	return name
}
