package work

import (
	"runtime"
	"strings"
	"sync/atomic"
)

// survey is the goroutines that a process had when its service became ready.
//
// pprof.Do with context.Background() drops the engine's label, and leaves only
// foreign ones. A goroutine that has such labels is taken for a run's, unless its
// labels or its function are in the survey. Beside another service nobody can tell
// whose it is, so it is not judged.
type survey struct {
	engine int64
	seen   map[string]bool // labels and functions; nil if the survey is of no use
}

// serving counts the engines between their survey and their workers stage.
var serving atomic.Int32

// Survey notes which goroutines the start has left. Call it once, before any work runs.
func (e *Engine) Survey() {
	s := &survey{engine: e.number}
	defer e.survey.Store(s)
	if serving.Add(1) > 1 {
		return
	}
	for tries := 0; s.seen == nil && tries < 20; tries++ {
		runtime.Gosched() // a goroutine shows its function once it has run
		s.seen = labelsAndFunctions()
	}
}

// end lets a later service be surveyed. s may be nil.
func (s *survey) end() {
	if s != nil {
		serving.Add(-1)
	}
}

// labelsAndFunctions returns nil if a goroutine has yet to run.
func labelsAndFunctions() map[string]bool {
	seen := map[string]bool{}
	for _, g := range profile(func(string) bool { return true }) {
		entry, begun := g.entry()
		if !begun {
			return nil
		}
		seen[entry.function] = true
		if foreign(g.labels) {
			seen[g.labels] = true
		}
	}
	return seen
}

func foreign(labels string) bool {
	return len(labels) > len("{}") && !strings.Contains(labels, `"`+labelKey+`":`)
}

// isNew reports whether a goroutine with foreign labels is to be judged. s may be nil.
func (s *survey) isNew(g profiled) bool {
	entry, _ := g.entry()
	return s != nil && s.seen != nil && s.engine == engines.Load() && !s.seen[g.labels] && !s.seen[entry.function]
}
