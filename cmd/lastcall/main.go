// Command lastcall is the operator's tool for services built on lastcall.
package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/signal"
	"syscall"

	"github.com/spf13/cobra"
)

// errFailed ends a command that has already printed why its check failed.
var errFailed = errors.New("failed")

func main() {
	c, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	code := run(c, os.Args[1:], os.Stdin, os.Stdout, os.Stderr)
	stop()
	os.Exit(code)
}

// run returns 0 when all holds, 1 on a failed check, and 2 when the command could not run.
func run(c context.Context, args []string, stdin io.Reader, stdout, stderr io.Writer) int {
	root := &cobra.Command{
		Use:           "lastcall",
		Short:         "Check, drill and steer services built on lastcall",
		SilenceErrors: true,
		SilenceUsage:  true,
	}
	root.PersistentFlags().Bool("json", false, "print JSON")
	root.AddCommand(drillCommand())
	root.AddCommand(chartCommand())
	root.AddCommand(nextCommand())
	root.AddCommand(actionsCommand())
	root.AddCommand(promoteCommand(), statusCommand(), schemaCommand())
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
