// Command lastcall is the operator's tool for services built on lastcall.
package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/signal"
	"runtime/debug"
	"syscall"

	"github.com/spf13/cobra"
	"golang.org/x/tools/go/analysis/unitchecker"

	"github.com/lastcall/lastcall/internal/vet"
)

// errFailed ends a command that has already printed why its check failed.
var errFailed = errors.New("failed")

func main() {
	if calledByGoVet(os.Args[1:]) {
		unitchecker.Main(vet.Analyzer) // exits
	}
	c, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	code := run(c, os.Args[1:], os.Stdin, os.Stdout, os.Stderr)
	stop()
	os.Exit(code)
}

func rootCommand() *cobra.Command {
	root := &cobra.Command{
		Use:           "lastcall",
		Short:         "Check, drill and steer services built on lastcall",
		Example:       "  lastcall chart check ./chart\n  lastcall status --store shop.db",
		SilenceErrors: true,
		SilenceUsage:  true,
	}
	root.PersistentFlags().Bool("json", false, "print JSON")
	root.AddCommand(drillCommand())
	root.AddCommand(chartCommand())
	root.AddCommand(vetCommand())
	root.AddCommand(nextCommand())
	root.AddCommand(actionsCommand())
	root.AddCommand(promoteCommand(), statusCommand(), schemaCommand())
	if info, ok := debug.ReadBuildInfo(); ok {
		root.Version = cmp.Or(info.Main.Version, "(devel)")
	}
	explainArgs(root)
	return root
}

// explainArgs adds a suggestion, or else the usage line, to each complaint about arguments.
func explainArgs(cmd *cobra.Command) {
	cmd.SuggestionsMinimumDistance = 2
	if check := cmd.Args; check != nil {
		cmd.Args = func(cmd *cobra.Command, args []string) error {
			err := check(cmd, args)
			if err == nil {
				return nil
			}
			if len(args) > 0 {
				if names := cmd.SuggestionsFor(args[0]); len(names) > 0 {
					return fmt.Errorf("%w\nDid you mean: %s %s", err, cmd.CommandPath(), names[0])
				}
			}
			return fmt.Errorf("%w\nUsage: %s", err, cmd.UseLine())
		}
	}
	for _, sub := range cmd.Commands() {
		explainArgs(sub)
	}
}

// run returns 0 when all holds, 1 on a failed check, and 2 when the command could not run.
func run(c context.Context, args []string, stdin io.Reader, stdout, stderr io.Writer) int {
	root := rootCommand()
	root.SetArgs(args)
	root.SetIn(stdin)
	root.SetOut(stdout)
	root.SetErr(stderr)

	switch err := root.ExecuteContext(c); {
	case err == nil:
		return 0
	case errors.Is(err, errFailed):
		return 1
	default:
		_, _ = fmt.Fprintln(stderr, "lastcall:", err)
		return 2
	}
}
