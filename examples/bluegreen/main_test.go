package main

import (
	"os/exec"
	"regexp"
	"testing"

	"github.com/lastcall/lastcall/internal/testing/need"
	"github.com/lastcall/lastcall/internal/testing/pgtest"
	"github.com/lastcall/lastcall/runtime/runtimetest"
)

func TestTheShow(t *testing.T) {
	need.Long(t) // it waits out the lease of the replica that it kills
	program := runtimetest.Build(t, ".")
	// On a slow machine a run may end before the promotion or the kill reaches it.
	story := regexp.MustCompile(`(?s)Promote blue.*blue-\d +finishes.*Promote green.*green-\d +finishes.*Kill green-\d.*green-\d +finishes.*` +
		`Who ran what.*green-\d +succeeded\n`)
	play := func(t *testing.T, args ...string) {
		if out, err := exec.Command(program, args...).CombinedOutput(); err != nil || !story.Match(out) {
			t.Fatalf("%v\n%s", err, out)
		}
	}
	t.Run("sqlite", func(t *testing.T) { t.Parallel(); play(t) })
	t.Run("postgres", func(t *testing.T) { t.Parallel(); play(t, pgtest.Start(t).Database(t)) })
}
