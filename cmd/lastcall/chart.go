package main

import (
	"bytes"
	"errors"
	"os"
	"os/signal"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/lastcall/lastcall/internal/chart"
	"github.com/lastcall/lastcall/internal/env"
	"github.com/lastcall/lastcall/shutdown"
)

func chartCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:     "chart",
		Short:   "Check Kubernetes manifests",
		Example: "  lastcall chart check ./chart",
		Args:    cobra.NoArgs,
		// Without it, cobra answers a mistyped subcommand with help and exit 0.
		RunE: func(*cobra.Command, []string) error { return errors.New(`want "lastcall chart check PATH"`) },
	}
	cmd.AddCommand(chartCheckCommand())
	return cmd
}

func chartCheckCommand() *cobra.Command {
	o := chart.Options{Env: map[string]string{}, Defaults: shutdown.DefaultSettings()}
	cmd := &cobra.Command{
		Use:   "check PATH...",
		Short: "Check that a chart or manifest lets the service stop cleanly",
		Long: `Check that a chart or manifest lets the service stop cleanly: that its shutdown
fits in terminationGracePeriodSeconds, and that its settings and probes are right.

PATH is a Helm chart, a YAML or JSON file, a folder, or - for standard input.
Exits 0 when all holds, 1 on a failure or an unknown, and 2 when it could not run.`,
		Example: `  lastcall chart check ./chart --values prod.yaml
  kubectl get deploy,cm -o yaml | lastcall chart check - --budget 45s`,
		Args: cobra.MinimumNArgs(1),
		RunE: func(cmd *cobra.Command, paths []string) error {
			o.Stdin = cmd.InOrStdin()
			if o.Stdin == os.Stdin && slices.Contains(paths, "-") {
				signal.Reset(os.Interrupt, syscall.SIGTERM) // no context ends a read of the terminal
			}
			report, err := chart.Check(cmd.Context(), paths, o)
			if err != nil {
				return err
			}
			whySkipped := "sets no LASTCALL_ variable; check it with --container"
			if len(o.Containers) > 0 {
				whySkipped = "has no container that --container names"
			}
			if err := show(cmd, report, func(b *bytes.Buffer, r chart.Report) { printChartReport(b, r, whySkipped) }); err != nil || report.OK {
				return err
			}
			return errFailed
		},
	}

	chartFlags(cmd.Flags(), &o)
	return cmd
}

func chartFlags(f *pflag.FlagSet, o *chart.Options) {
	f.SortFlags = false
	f.StringArrayVarP(&o.Values, "values", "f", nil, "values `file` for helm (repeatable)")
	f.StringArrayVar(&o.Set, "set", nil, "`key=value` for helm (repeatable)")
	f.StringVarP(&o.Namespace, "namespace", "n", "", "`namespace` for helm, and of objects that name none")
	f.StringSliceVarP(&o.Containers, "container", "c", nil, "check only containers with this `name` (repeatable)")
	f.Func("runtime-user", "the numeric user `ID` that the service must run as", func(s string) error {
		id, err := strconv.ParseUint(strings.TrimSpace(s), 10, 31)
		if err != nil {
			return errors.New("want a numeric user ID, as runAsUser has")
		}
		o.RuntimeUser = new(int64(id))
		return nil
	})
	duration := func(name, usage string, set func(time.Duration)) {
		f.Func(name, usage, func(s string) error {
			d, err := env.Duration(strings.TrimSpace(s))
			if err == nil && d < 0 {
				return errors.New("want a duration that is not negative")
			}
			set(d)
			return err
		})
	}
	duration("drain", "the drain `duration` that the service's code sets", func(d time.Duration) { o.Defaults.Drain = d })
	duration("budget", "the budget `duration` that the service's code sets", func(d time.Duration) { o.Defaults.Budget = d })
	duration("close-grace", "the close grace `duration` that the service's code sets", func(d time.Duration) { o.Defaults.CloseGrace = d })
	duration("pre-stop", "the longest `duration` of a preStop hook that is not a plain sleep", func(d time.Duration) { o.PreStop = &d })
	f.Func("env", "`NAME=VALUE` of a variable that the input does not resolve (repeatable)", func(s string) error {
		name, value, ok := strings.Cut(s, "=")
		if !ok {
			return errors.New("want NAME=VALUE")
		}
		o.Env[strings.TrimSpace(name)] = value
		return nil
	})
	f.StringSliceVar(&o.IgnoreEnvFrom, "ignore-env-from", nil, "`name` of an absent Secret or ConfigMap that holds no setting (repeatable)")
}
