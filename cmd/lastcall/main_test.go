package main

import (
	"strings"
	"testing"

	"github.com/spf13/cobra"
)

func TestEveryCommandHasAnExample(t *testing.T) {
	for todo := []*cobra.Command{rootCommand()}; len(todo) > 0; todo = append(todo[1:], todo[0].Commands()...) {
		if path := todo[0].CommandPath(); !strings.Contains(todo[0].Example, path) {
			t.Errorf("%s has no example", path)
		}
	}
}

func TestVersionAndMistakes(t *testing.T) {
	expectCLI(t, 0, `^lastcall version \S+\n$`, "--version")
	expectCLI(t, 2, `received 0\nUsage: lastcall actions show ID`, "actions", "show")
	expectCLI(t, 2, `Did you mean: lastcall chart check\n`, "chart", "chek", ".")
	expectCLI(t, 2, `Did you mean: lastcall actions list\n`, "actions", "lst")
	expectCLI(t, 2, `"frobnicate".*\nUsage: `, "actions", "frobnicate")
	expectCLI(t, 0, `--slow .*not a stream`, "drill", "--help")
}
