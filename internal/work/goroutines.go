package work

import (
	"fmt"
	"path"
	"regexp"
	"runtime"
	"runtime/pprof"
	"slices"
	"strconv"
	"strings"
	"time"
)

// The runtime describes its goroutines in two ways, and each lacks something:
//
//	           labels   who started it   outer calls of a deep stack   the program meanwhile
//	profile    yes      no               no                            runs
//	dump       no       yes              yes                           stops, for much longer

// call is a frame of a stack.
type call struct {
	function, file string
	line           int
}

func (c call) String() string {
	return fmt.Sprintf("%s (%s:%d)", c.name(), path.Base(c.file), c.line)
}

func (c call) name() string { return strings.ReplaceAll(path.Base(c.function), "%2e", ".") }

// stack is calls, innermost first. It lacks the Go runtime's and the compiler's
// wrappers, so that of a goroutine that has yet to run can be empty.
type stack []call

func (s stack) with(c call) stack {
	if strings.HasPrefix(c.function, "runtime.") || strings.HasPrefix(c.function, "internal/runtime/") {
		return s
	}
	return append(s, c)
}

// profiled is the goroutines of a profile that have one stack and one set of labels.
type profiled struct {
	stack
	count     int
	labels    string // such as {"a":"b", "c":"d"}, or ""
	truncated bool   // the outer calls are missing
}

var profileRecord = regexp.MustCompile(`(?m)^(\d+) @(.*)(?:\n# labels: (.*))?`)

// profile returns the goroutines whose labels keep accepts.
func profile(keep func(labels string) bool) (all []profiled) {
	var text strings.Builder
	_ = pprof.Lookup("goroutine").WriteTo(&text, 1) // a Builder does not fail
	for record := range strings.SplitSeq(text.String(), "\n\n") {
		m := profileRecord.FindStringSubmatch(record)
		if m == nil || !keep(m[3]) {
			continue
		}
		var pcs []uintptr
		for hex := range strings.FieldsSeq(m[2]) {
			pc, _ := strconv.ParseUint(hex, 0, 64)
			pcs = append(pcs, uintptr(pc))
		}
		g, unstarted := profiled{labels: m[3]}, false
		g.count, _ = strconv.Atoi(m[1])
		for frames, more := runtime.CallersFrames(pcs), len(pcs) > 0; more; {
			var f runtime.Frame
			f, more = frames.Next()
			g.stack, g.truncated = g.with(call{f.Function, f.File, f.Line}), f.Function != "runtime.goexit"
			unstarted = unstarted || f.Function == "runtime.corostart" && len(g.stack) == 0
		}
		if !unstarted { // an iter.Pull that nobody has pulled, and that may never run
			all = append(all, g)
		}
	}
	return all
}

// dumpCost is a generous estimate, for one goroutine, of a dump that cannot be interrupted.
const dumpCost = 50 * time.Microsecond

// dump returns each goroutine's traceback, or nothing if that might take longer than
// limit. If the stacks are too deep for that time, it returns only the first.
func dump(limit time.Duration) []string {
	n := runtime.NumGoroutine()
	if time.Duration(n)*dumpCost > limit {
		return nil
	}
	for size, end := 1<<20+n<<12, time.Now().Add(limit); ; size *= 4 {
		text, began := make([]byte, size), time.Now()
		if used := runtime.Stack(text, true); used < size || time.Since(began) > time.Until(end)/4 {
			return strings.Split(string(text[:used]), "\n\n")
		}
	}
}

// dumped is a goroutine of a dump.
type dumped struct {
	stack
	creator call // the go statement
}

var tracebackCall = regexp.MustCompile(`(?m)^(?:(\S+)\(.*|created by (\S+).*)\n\t(.*):(\d+)`)

func parseTraceback(traceback string) (g dumped) {
	for _, m := range tracebackCall.FindAllStringSubmatch(traceback, -1) {
		line, _ := strconv.Atoi(m[4])
		if m[2] != "" {
			g.creator = call{m[2], m[3], line}
			break
		}
		g.stack = g.with(call{m[1], m[3], line})
	}
	return g
}

var plumbing = regexp.MustCompile(`^(reflect\.|go\.uber\.org/(fx|dig)\b|net/http\.HandlerFunc|google\.golang\.org/grpc\.getChain|.*/lastcall/(ctx|shutdown|periodic|runtime|runtime/worker|runtime/grpcserver|release/action|internal/(respond|work))\.)`)

// String gives both ends of the stack, without lastcall's own calls.
func (s stack) String() string {
	var calls []string
	for _, c := range s {
		if !plumbing.MatchString(c.function) {
			calls = append(calls, c.String())
		}
	}
	if len(calls) > 7 {
		calls = slices.Replace(calls, 2, len(calls)-4, "…")
	}
	return strings.Join(calls, " < ")
}
