package main

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"github.com/lastcall/lastcall/internal/store"
	"github.com/lastcall/lastcall/release"
)

func promoteCommand() *cobra.Command {
	var flags storeFlags
	cmd := &cobra.Command{
		Use:   "promote RELEASE",
		Short: "Make a release the active one, or roll back to it",
		Long: "Make a release the active one, in one step, for replicas that use release.FromStore().\n" +
			"To roll back, promote the earlier release. A release with no live replica is refused, with exit code 1.",
		Example: "  lastcall promote v42 --store postgres://app@db/shop --service shop\n" +
			"  lastcall promote v1 --force --store shop.db --service shop",
		Args: func(_ *cobra.Command, args []string) error {
			if len(args) != 1 || strings.TrimSpace(args[0]) == "" {
				return errors.New("promote takes the name of one release: `lastcall status` lists them")
			}
			return nil
		},
		RunE: func(cmd *cobra.Command, args []string) error {
			return flags.with(cmd, func(c context.Context, db store.DB, service string) error {
				// The names are read as a replica reads its own.
				names := release.Settings{Service: service, Release: args[0]}
				if err := names.Load(func(string) string { return "" }); err != nil {
					return err
				}
				p, err := store.Promote(c, db, service, names.Release, flags.create)
				if errors.Is(err, store.ErrNoReplica) {
					cmd.PrintErrf("lastcall: %v\nSee `lastcall status`, or use --force to promote it anyway.\n", err)
					return errFailed
				} else if err != nil {
					return err
				}
				return show(cmd, p, printPromotion)
			})
		},
	}
	flags.add(cmd)
	cmd.Flags().BoolVar(&flags.create, "force", false, "promote even a release with no live replica")
	return cmd
}

func printPromotion(b *bytes.Buffer, p store.Promotion) {
	fmt.Fprintf(b, "%s: %s is active", plain(p.Service), good.Sprint(plain(p.Active)))
	if p.Previous != "" {
		fmt.Fprintf(b, ", after %s", plain(p.Previous))
	}
	fmt.Fprintf(b, " (live replicas: %d)\n", p.Replicas)
	if p.Replicas == 0 {
		fmt.Fprintln(b, warn.Sprint("Replicas that use release.FromStore() run no task or action until one of this release starts. Others are not affected."))
	}
}
