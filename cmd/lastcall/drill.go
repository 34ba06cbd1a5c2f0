package main

import (
	"bytes"
	"errors"
	"fmt"
	"net/http"
	"os/exec"
	"os/signal"
	"strings"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/lastcall/lastcall/shutdown/drill"
)

func drillCommand() *cobra.Command {
	o := drill.DefaultOptions()
	var headers []string
	cmd := &cobra.Command{
		Use:   "drill [--url URL] --slow PATH [flags] -- COMMAND...",
		Short: "Send a service SIGTERM under load, and check that nothing is lost",
		Long: `Start a service, written in any language, wait until it is ready, put keep-alive
load on it, open a slow request, and send SIGTERM. The drill passes if:

  slow        the slow request completes
  keep-alive  no request on an open connection is lost
  drain       requests succeed while readiness is denied and the port is open
  port        new connections are then refused
  exit        the process exits 0 within the grace period

It exits 0 if all hold, 1 if one fails, and 2 if it could not run.`,
		Example: `  lastcall drill --slow '/slow?for=2s' -- ./service
  lastcall drill --url localhost:3000 --ready /healthz --slow 'POST /export' -- node server.js`,
		DisableFlagsInUseLine: true,
		RunE: func(cmd *cobra.Command, args []string) error {
			if len(args) == 0 {
				return errors.New("no command to drill: put it after --, as in: lastcall drill --slow /report -- ./service")
			}
			if o.Clients == 0 || o.Grace == 0 || o.Startup == 0 {
				return errors.New("--clients, --grace and --startup must be above zero")
			}
			o.Header = http.Header{}
			for _, header := range headers {
				name, value, ok := strings.Cut(header, ":")
				if name = strings.TrimSpace(name); !ok || name == "" || strings.Contains(name, " ") {
					return fmt.Errorf(`--header %q: want "Name: value"`, header)
				}
				o.Header.Add(name, strings.TrimSpace(value))
			}

			// The service has its own process group, so the terminal's signals miss it.
			c, stop := signal.NotifyContext(cmd.Context(), syscall.SIGHUP, syscall.SIGQUIT)
			defer stop()
			report, err := drill.Run(c, exec.Command(args[0], args[1:]...), o)
			if err != nil {
				var b bytes.Buffer
				printLastOutput(&b, report.Output)
				_, _ = b.WriteTo(cmd.ErrOrStderr())
				return err
			}
			if err := show(cmd, report, printDrill); err != nil || report.Passed {
				return err
			}
			return errFailed
		},
	}
	f := cmd.Flags()
	f.SetInterspersed(false) // flags after the command are the command's
	f.SortFlags = false
	f.StringVar(&o.URL, "url", "", "the service's `URL`, on loopback (default: from its log)")
	f.StringVar(&o.Slow, "slow", "", "`[METHOD] PATH` that takes a second or more and ends by itself: not a stream")
	f.StringVar(&o.Load, "load", "", "`[METHOD] PATH` for the load (default: the URL, or /live)")
	f.StringVar(&o.Ready, "ready", o.Ready, "`PATH` of the readiness probe")
	f.StringArrayVarP(&headers, "header", "H", nil, "`'Name: value'` to send with every request; repeatable")
	f.StringVar(&o.Body, "body", "", "`TEXT` to send with requests other than GET and HEAD")
	f.IntVar(&o.Clients, "clients", o.Clients, "keep-alive connections of the load")
	f.DurationVar(&o.Grace, "grace", o.Grace, "time from SIGTERM to SIGKILL")
	f.DurationVar(&o.Startup, "startup", o.Startup, "time the service has to become ready")
	_ = cmd.MarkFlagRequired("slow")
	return cmd
}
