package main

import (
	"bytes"
	"context"
	"errors"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/lastcall/lastcall/internal/store"
	"github.com/lastcall/lastcall/internal/wiring"
	"github.com/lastcall/lastcall/release/action"
)

const exampleOperation = " 1k3v8r7dle5ugw3ncz2yqa6hkx4tbf7mjrp --store shop.db"

func actionsCommand() *cobra.Command {
	var flags storeFlags
	with := func(use func(context.Context, *cobra.Command, *action.Runner, []string) error) func(*cobra.Command, []string) error {
		return func(cmd *cobra.Command, args []string) error {
			return flags.with(cmd, func(c context.Context, db store.DB, service string) error {
				return use(c, cmd, operations(db, service), args)
			})
		}
	}

	var filter action.Filter
	listing := func(cmd *cobra.Command) *cobra.Command {
		cmd.Args, cmd.RunE = cobra.NoArgs, func(cmd *cobra.Command, _ []string) error {
			return flags.with(cmd, func(c context.Context, db store.DB, service string) error {
				list, err := readActions(c, db, service, filter)
				if err != nil {
					return err
				}
				return show(cmd, list, printActions)
			})
		}
		cmd.Flags().StringVar(&filter.Kind, "kind", "", "list only this kind")
		cmd.Flags().StringVar((*string)(&filter.State), "state", "", "list only pending, running, succeeded, failed or cancelled ones")
		cmd.Flags().IntVar(&filter.Limit, "limit", 20, "how many to list")
		return cmd
	}

	changing := func(name, short string, change func(*action.Runner, context.Context, string) (action.Operation, error)) *cobra.Command {
		return &cobra.Command{
			Use: name + " ID...", Short: short, Args: cobra.MinimumNArgs(1),
			Example: "  lastcall actions " + name + exampleOperation,
			RunE: with(func(c context.Context, cmd *cobra.Command, l *action.Runner, ids []string) (failure error) {
				changed := []action.Operation{}
				for _, id := range ids {
					op, err := change(l, c, id)
					if err == nil {
						changed = append(changed, op)
					} else if failure = refused(cmd, err); !errors.Is(failure, errFailed) {
						break
					}
				}
				return errors.Join(failure, show(cmd, changed, func(b *bytes.Buffer, ops []action.Operation) {
					for _, op := range ops {
						fmt.Fprintf(b, "%s is %s\n", op.ID, op.State)
					}
				}))
			}),
		}
	}

	cmd := listing(&cobra.Command{
		Use:   "actions",
		Short: "List, show, retry and cancel a service's operations",
		Example: "  lastcall actions --store shop.db --state failed\n" +
			"  lastcall actions retry ID --store postgres://app@db/shop",
	})
	flags.add(cmd)
	cmd.AddCommand(
		listing(&cobra.Command{
			Use: "list", Short: "Count each kind's operations, and list the latest",
			Example: "  lastcall actions list --kind export --state failed --store shop.db",
		}),
		&cobra.Command{
			Use: "show ID", Short: "Show an operation with its input, checkpoint, result and error", Args: cobra.ExactArgs(1),
			Example: "  lastcall actions show" + exampleOperation,
			RunE: with(func(c context.Context, cmd *cobra.Command, l *action.Runner, args []string) error {
				d, err := l.Inspect(c, args[0])
				if err != nil {
					return refused(cmd, err)
				}
				return show(cmd, d, printOperation)
			}),
		},
		changing("retry", "Run failed operations again, or end the backoff of pending ones", (*action.Runner).Retry),
		changing("cancel", "Cancel operations for good", (*action.Runner).Cancel))
	return cmd
}

// operations returns a Runner that runs nothing, for its operator's methods.
func operations(db store.DB, service string) *action.Runner {
	r := new(action.Runner)
	*wiring.Of(r) = store.Operations{DB: db, Service: service}
	return r
}

func readActions(c context.Context, db store.DB, service string, filter action.Filter) (list actionList, err error) {
	l := operations(db, service)
	if list.Kinds, err = l.Summary(c); err != nil {
		return list, err
	}
	if list.Operations, err = l.List(c, filter); err != nil {
		return list, err
	}
	list.anyActive, err = store.AnyActive(c, db, service)
	return list, err
}

// refused prints an error that is the store's answer, and passes on any other.
func refused(cmd *cobra.Command, err error) error {
	if !errors.Is(err, action.ErrNotFound) && !errors.Is(err, action.ErrState) {
		return err
	}
	cmd.PrintErrln("lastcall:", err)
	return errFailed
}
