package work

import (
	"fmt"
	"strings"
	"time"
)

// A traceback prints each call's arguments, so the frame of Run.attempt shows the
// address of the run that its goroutine is executing. That is how a stuck run is
// found. It costs a run nothing, where a profiler label of its own would add a
// fifth or more to each in BenchmarkSpread.
const attemptFunction = "/work.(*Run).attempt"

// Stacks is the traceback inside each run, by the run's address.
type Stacks map[string]string

// TakeStacks returns nothing if that might take longer than limit.
func TakeStacks(limit time.Duration) Stacks {
	s := Stacks{}
	for _, traceback := range dump(limit) {
		if inside, args, ok := strings.Cut(traceback, attemptFunction+"("); ok {
			address, _, _ := strings.Cut(args, ",")
			s[address] = inside
		}
	}
	return s
}

// Where returns the calls that r is in, innermost first and without lastcall's own, or "".
func (s Stacks) Where(r *Run) string { return parseTraceback(s[fmt.Sprintf("%p", r)]).String() }
