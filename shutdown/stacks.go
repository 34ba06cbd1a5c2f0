package shutdown

import (
	"bytes"
	"fmt"
	"path"
	"regexp"
	"runtime/pprof"
	"slices"
	"strings"
	"time"
)

// stacks is the goroutine profile's entry for each label that Run.Do has set.
type stacks map[string]string

// takeStacks returns nothing if the profile takes longer than limit.
func takeStacks(limit time.Duration) stacks {
	if limit <= 0 {
		return nil
	}
	taken := make(chan stacks, 1)
	go func() {
		var profile bytes.Buffer
		_ = pprof.Lookup("goroutine").WriteTo(&profile, 1)
		s := stacks{}
		for entry := range strings.SplitSeq(profile.String(), "\n\n") {
			_, entry, _ = strings.Cut(entry, "# labels: ")
			label, frames, _ := strings.Cut(entry, "\n")
			// Goroutines that the run started have its label too, but not this frame.
			if frames, _, ok := strings.Cut(frames, "shutdown.(*Run).Do+"); ok && s[label] == "" {
				s[label] = frames
			}
		}
		taken <- s
	}()
	select {
	case s := <-taken:
		return s
	case <-time.After(limit):
		return nil
	}
}

var plumbing = regexp.MustCompile(`^(reflect\.|go\.uber\.org/(fx|dig)\b|net/http\.HandlerFunc|.*/lastcall/(ctx|shutdown|periodic|runtime|runtime/worker|internal/respond)\.)`)

// of returns where a run of w is, innermost call first, or "".
func (s stacks) of(w *Work) string {
	var calls []string
	for line := range strings.Lines(s[fmt.Sprintf("{%q:%q}", w.rule().noun, w.name)]) {
		// "#", address, function+offset, file:line
		if f := strings.Fields(line); len(f) >= 4 && !plumbing.MatchString(f[2]) {
			function, _, _ := strings.Cut(path.Base(f[2]), "+")
			calls = append(calls, fmt.Sprintf("%s (%s)", function, path.Base(f[len(f)-1])))
		}
	}
	if len(calls) > 7 {
		calls = slices.Replace(calls, 2, len(calls)-4, "…")
	}
	return strings.Join(calls, " < ")
}
