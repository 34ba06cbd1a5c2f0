package main

import (
	"bytes"
	"errors"
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"github.com/lastcall/lastcall/internal/store"
	"github.com/lastcall/lastcall/internal/store/pgdb"
	"github.com/lastcall/lastcall/internal/store/sqlitedb"
)

type schemaText struct {
	Version int    `json:"version"`
	SQL     string `json:"sql"`
}

func schemaCommand() *cobra.Command {
	dialects := map[string]*store.Dialect{"postgres": pgdb.Dialect, "postgresql": pgdb.Dialect, "sqlite": sqlitedb.Dialect}
	return &cobra.Command{
		Use:   "schema postgres|sqlite",
		Short: "Print the SQL that creates a store's tables",
		Long: "Print the SQL that creates a store's tables. Replicas apply it by themselves, so this is for\n" +
			"a database in which they may not create tables. It is safe to apply twice.",
		Example:   "  lastcall schema postgres | psql -v ON_ERROR_STOP=1 shop",
		Args:      cobra.ExactArgs(1),
		ValidArgs: []string{"postgres", "sqlite"},
		RunE: func(cmd *cobra.Command, args []string) error {
			d := dialects[strings.ToLower(strings.TrimSpace(args[0]))]
			if d == nil {
				return errors.New("want postgres or sqlite")
			}
			text := schemaText{store.Version, fmt.Sprintf("BEGIN;\n\n%s\nCOMMIT;\n", store.Schema(d))}
			return show(cmd, text, func(b *bytes.Buffer, t schemaText) { b.WriteString(t.SQL) })
		},
	}
}
