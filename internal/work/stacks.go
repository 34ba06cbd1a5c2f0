package work

import (
	"fmt"
	"path"
	"regexp"
	"runtime"
	"slices"
	"strings"
	"time"
)

// A traceback prints each call's arguments, so the frame of Run.attempt shows the
// address of the run that its goroutine is executing. That is how a stuck run is
// found. It costs a run nothing, where a profiler label would add a fifth or more
// to each in BenchmarkSpread.
const attemptFrame = "/work.(*Run).attempt("

// dumpCost is a generous estimate, for one goroutine, of a dump that cannot be interrupted.
const dumpCost = 50 * time.Microsecond

// Stacks is the traceback inside each run, by the run's address.
type Stacks map[string]string

// TakeStacks returns nothing if that might take longer than limit.
func TakeStacks(limit time.Duration) Stacks {
	n := runtime.NumGoroutine()
	if time.Duration(n)*dumpCost > limit {
		return nil
	}
	dump := make([]byte, 64<<10+n<<12)
	s := Stacks{}
	for trace := range strings.SplitSeq(string(dump[:runtime.Stack(dump, true)]), "\n\n") {
		if inside, args, ok := strings.Cut(trace, attemptFrame); ok {
			address, _, _ := strings.Cut(args, ",")
			s[address] = inside
		}
	}
	return s
}

var (
	frame    = regexp.MustCompile(`(?m)^(\S+)\(.*\n\t(.*:\d+)`)
	ownFrame = regexp.MustCompile(`^(reflect\.|go\.uber\.org/(fx|dig)\b|net/http\.HandlerFunc|google\.golang\.org/grpc\.getChain|.*/lastcall/(ctx|shutdown|periodic|runtime|runtime/worker|runtime/grpcserver|release/action|internal/(respond|work))\.)`)
)

// Where returns the calls that r is in, innermost first and without lastcall's own, or "".
func (s Stacks) Where(r *Run) string {
	var calls []string
	for _, f := range frame.FindAllStringSubmatch(s[fmt.Sprintf("%p", r)], -1) {
		if !ownFrame.MatchString(f[1]) {
			calls = append(calls, fmt.Sprintf("%s (%s)", path.Base(f[1]), path.Base(f[2])))
		}
	}
	if len(calls) > 7 {
		calls = slices.Replace(calls, 2, len(calls)-4, "…")
	}
	return strings.Join(calls, " < ")
}
