package main

import (
	"bytes"
	"fmt"
	"os"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/lastcall/lastcall/internal/vet"
)

func vetCommand() *cobra.Command {
	var o vet.Options
	cmd := &cobra.Command{
		Use:   "vet [PACKAGE...]",
		Short: "Find the hand-written schedulers that lastcall replaces",
		Long: `Find the ticker loops, cron jobs, stray goroutines and shutdown code that lastcall
replaces, and say what to write instead. The code need not use lastcall yet.

PACKAGE is a pattern as for go build, and . if there is none.
The comment //lastcall:ignore silences its line, or alone on a line, the next.
Exits 0 with no findings, 1 with some, and 2 when it could not run or the code does not compile.`,
		Example: `  lastcall vet ./...
  go vet -vettool=$(which lastcall) ./...`,
		RunE: func(cmd *cobra.Command, patterns []string) error {
			if len(patterns) == 0 {
				patterns = []string{"."}
			}
			report, err := vet.Check(cmd.Context(), patterns, o)
			if err != nil {
				return err
			}
			if err := show(cmd, report, printVetReport); err != nil || report.OK {
				return err
			}
			return errFailed
		},
	}
	cmd.Flags().StringVarP(&o.Dir, "dir", "C", "", "run in this `folder`")
	cmd.Flags().StringVar(&o.Tags, "tags", "", "build `tags`, separated by commas")
	return cmd
}

func printVetReport(b *bytes.Buffer, r vet.Report) {
	for _, f := range r.Findings {
		fmt.Fprintf(b, "%s:%d:%d: %s: %s\n", plain(f.File), f.Line, f.Column, warn.Sprint(f.Rule), plain(f.Problem))
		fmt.Fprintf(b, "    fix: %s\n", plain(f.Fix))
	}
	verdict := good.Sprint("PASS")
	if !r.OK {
		verdict = bad.Sprint("\nFAIL")
	}
	fmt.Fprintf(b, "%s  packages: %d, findings: %d\n", verdict, r.Packages, len(r.Findings))
}

// calledByGoVet recognises the three ways in which go vet runs a tool: for its version, for its
// flags, and with flags and then the file that describes one package.
func calledByGoVet(args []string) bool {
	if slices.Equal(args, []string{"-V=full"}) || slices.Equal(args, []string{"-flags"}) {
		return true
	}
	i := slices.IndexFunc(args, func(arg string) bool { return !strings.HasPrefix(arg, "-") })
	return i >= 0 && i == len(args)-1 && strings.HasSuffix(args[i], string(os.PathSeparator)+"vet.cfg")
}
