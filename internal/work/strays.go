package work

import (
	"cmp"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"sync"
	"time"
)

// Stray is goroutines that a judged run started and nobody registered. What counts
// is the function that a goroutine was started with, and not where it is just now:
//
//	started with                                   a stray?
//	the service's function                         yes
//	a library's exported one, as in go db.Exec()   if the go statement is the service's
//	any other, even if it calls the service back   no
//
// A launcher, such as errgroup's or http.TimeoutHandler's, counts as the function that it runs.
//
// A goroutine that is executing a run is never one, since the engine has it.
type Stray struct {
	Function string // "" if the goroutine has yet to run
	Where    string // innermost call first
	Count    int
}

// Work is what the report calls it.
func (s Stray) Work() Work { return Work{Goroutine, cmp.Or(s.Function, "that has yet to run")} }

// StrayFinder finds an engine's strays. It is for one goroutine at a time.
type StrayFinder struct {
	engine *Engine
	dumped map[string]dumped // what dumps have added to the profile, by likeness
}

// StrayFinder returns a finder, which learns as it is used.
func (e *Engine) StrayFinder() *StrayFinder { return &StrayFinder{e, map[string]dumped{}} }

// Find returns the strays of one instant, one for each function. It takes a dump
// only for a goroutine that the profile leaves in doubt, and only if that takes less
// than limit. One that has yet to run counts as a stray, so look again.
func (f *StrayFinder) Find(limit time.Duration) (strays []Stray) {
	ours := fmt.Sprintf("%q:%q", labelKey, f.engine.judged.value)
	tracebacks := sync.OnceValue(func() []string { return dump(limit) })
	places := map[string]int{}
	for _, g := range profile(func(labels string) bool { return strings.Contains(labels, ours) || foreign(labels) }) {
		if foreign(g.labels) && !f.engine.survey.Load().isNew(g) {
			continue
		}
		s, ok := f.judge(g, tracebacks)
		if !ok {
			continue
		}
		if _, known := places[s.Function]; !known {
			places[s.Function], strays = len(strays), append(strays, s)
		}
		strays[places[s.Function]].Count += g.count
	}
	return strays
}

func (f *StrayFinder) judge(g profiled, tracebacks func() []string) (_ Stray, isStray bool) {
	entry, begun := g.entry()
	switch {
	case g.inRun():
		return Stray{}, false
	case !begun:
		return Stray{}, true
	case !g.truncated && linked().owns(entry):
		return Stray{Function: entry.name(), Where: g.String()}, true
	case !g.truncated && !exported.MatchString(g.stack[len(g.stack)-1].function):
		return Stray{}, false
	}

	d, found := f.inDump(g, tracebacks)
	if !found { // it has ended, or no dump fits
		return Stray{Function: entry.name(), Where: g.String()}, slices.ContainsFunc(g.stack, linked().owns)
	}
	if g.truncated {
		entry, _ = d.entry()
		g.stack = d.stack
	}
	return Stray{Function: entry.name(), Where: fmt.Sprint(g.stack, ", started by ", d.creator)}, d.isStray()
}

// inDump returns a goroutine that is like g. A dump has no labels to tell several
// such apart, so it prefers one that is no stray. Its first answer stands for the shutdown.
func (f *StrayFinder) inDump(g profiled, tracebacks func() []string) (like dumped, found bool) {
	likeness := g.likeness(g.truncated)
	if like, found = f.dumped[likeness]; found {
		return like, true
	}
	function, _, _ := strings.Cut(likeness, " ")
	for _, traceback := range tracebacks() {
		if !strings.Contains(traceback, function) { // much quicker than to parse it
			continue
		}
		if d := parseTraceback(traceback); d.likeness(g.truncated) == likeness {
			like, found, f.dumped[likeness] = d, true, d
			if !d.isStray() {
				break
			}
		}
	}
	return like, found
}

// likeness is what finds a goroutine of a profile in a dump that is a little later:
// its outermost function or, if that was truncated, its innermost ones.
func (s stack) likeness(truncated bool) (functions string) {
	const innermost = 20
	if truncated {
		s = s[:min(len(s), innermost)]
	} else {
		s = s[max(0, len(s)-1):]
	}
	for _, c := range s {
		functions += c.function + " "
	}
	return functions
}

func (d dumped) isStray() bool {
	entry, _ := d.entry()
	return !d.inRun() && (linked().owns(entry) || linked().owns(d.creator))
}

var (
	// launcher matches the functions that only run their caller's on a goroutine.
	launcher = regexp.MustCompile(`^(sync\.\(\*WaitGroup\)\.Go\.|sync\.Once(Func|Value)|sync\.\(\*Once\)\.|runtime/pprof\.Do$|golang\.org/x/sync/(errgroup|singleflight)\.)`)
	exported = regexp.MustCompile(`\.\p{Lu}[\pL\d_]*(\[\.\.\.\])?$`)
)

// entry returns the function that a goroutine was started with, if it has got that far.
func (s stack) entry() (_ call, begun bool) {
	if len(s) > 0 && strings.HasPrefix(s[len(s)-1].function, "net/http.(*timeoutHandler).") {
		for _, c := range slices.Backward(s) {
			if linked().owns(c) { // beneath any routers and middleware
				return c, true
			}
		}
	}
	for _, c := range slices.Backward(s) {
		if !launcher.MatchString(c.function) {
			return c, true
		}
	}
	return call{}, false
}

func (s stack) inRun() bool {
	return slices.ContainsFunc(s, func(c call) bool { return strings.HasSuffix(c.function, attemptFunction) })
}
