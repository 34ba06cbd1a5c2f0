package shutdown

import (
	"fmt"
	"path"
	"regexp"
	"runtime"
	"slices"
	"strings"
	"time"
)

// dumpCost is a generous estimate, for one goroutine, of a dump that cannot be interrupted.
const dumpCost = 50 * time.Microsecond

// stacks is the traceback above Run.Do, by the address of the run. Finding runs
// this way costs them nothing until one is stuck.
type stacks map[string]string

// takeStacks returns nothing if that might take longer than limit.
func takeStacks(limit time.Duration) stacks {
	n := runtime.NumGoroutine()
	if time.Duration(n)*dumpCost > limit {
		return nil
	}
	dump := make([]byte, 64<<10+n<<12)
	s := stacks{}
	for trace := range strings.SplitSeq(string(dump[:runtime.Stack(dump, true)]), "\n\n") {
		if above, args, ok := strings.Cut(trace, "/shutdown.(*Run).Do("); ok {
			address, _, _ := strings.Cut(args, ",")
			s[address] = above
		}
	}
	return s
}

var (
	frame    = regexp.MustCompile(`(?m)^(\S+)\(.*\n\t(.*:\d+)`)
	plumbing = regexp.MustCompile(`^(reflect\.|go\.uber\.org/(fx|dig)\b|net/http\.HandlerFunc|.*/lastcall/(ctx|shutdown|periodic|runtime|runtime/worker|release/action|internal/respond)\.)`)
)

// of returns where r is, innermost call first, or "".
func (s stacks) of(r *Run) string {
	var calls []string
	for _, f := range frame.FindAllStringSubmatch(s[fmt.Sprintf("%p", r)], -1) {
		if !plumbing.MatchString(f[1]) {
			calls = append(calls, fmt.Sprintf("%s (%s)", path.Base(f[1]), path.Base(f[2])))
		}
	}
	if len(calls) > 7 {
		calls = slices.Replace(calls, 2, len(calls)-4, "…")
	}
	return strings.Join(calls, " < ")
}
