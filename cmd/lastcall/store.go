package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/lastcall/lastcall/internal/store"
	"github.com/lastcall/lastcall/internal/store/pgdb"
	"github.com/lastcall/lastcall/internal/store/sqlitedb"
)

const storeTimeout = 30 * time.Second

// storeFlags say which service, in which store, a command is about.
type storeFlags struct {
	address, service string
	create           bool // the schema and the service need not exist yet
}

func (f *storeFlags) add(cmd *cobra.Command) {
	cmd.PersistentFlags().StringVar(&f.address, "store", "", "a PostgreSQL URL or a SQLite file (default: $LASTCALL_STORE)")
	cmd.PersistentFlags().StringVar(&f.service, "service", "", "the service's name (default: $LASTCALL_SERVICE, else the only one in the store)")
}

// with opens the store for the length of use.
func (f *storeFlags) with(cmd *cobra.Command, use func(c context.Context, db store.DB, service string) error) error {
	db, err := openStore(setting(f.address, "LASTCALL_STORE"))
	if err != nil {
		return err
	}
	defer db.Close()
	c, cancel := context.WithTimeout(cmd.Context(), storeTimeout)
	defer cancel()

	service := setting(f.service, "LASTCALL_SERVICE")
	if f.create && service != "" {
		err = store.Prepare(c, db)
	} else if err = store.Check(c, db); err == nil {
		service, err = findService(c, db, service)
	}
	if err != nil {
		return err
	}
	return use(c, db, service)
}

func setting(flag, variable string) string {
	return cmp.Or(strings.TrimSpace(flag), strings.TrimSpace(os.Getenv(variable)))
}

// openStore never creates a file, since that would hide a mistyped path.
func openStore(address string) (store.DB, error) {
	if address == "" {
		return nil, errors.New("name the store with --store or LASTCALL_STORE: a PostgreSQL URL or a SQLite file")
	}
	_, err := os.Stat(address)
	switch {
	case err == nil, strings.HasPrefix(address, "sqlite://"), strings.HasPrefix(address, "file:"): // Open refuses a URI
		return sqlitedb.Open(address)
	case strings.ContainsAny(address, "=@") || strings.Contains(address, "://"): // it may hold a password
		return pgdb.OpenURL(address)
	}
	return nil, fmt.Errorf("open the SQLite store: %w", err)
}

func findService(c context.Context, db store.DB, name string) (string, error) {
	names, err := store.Services(c, db)
	switch {
	case err != nil:
		return "", err
	case slices.Contains(names, name):
		return name, nil
	case len(names) == 0:
		return "", errors.New("the store has no service yet")
	case name != "":
		return "", fmt.Errorf("the store has no service %q: it has %q", name, names)
	case len(names) > 1:
		return "", fmt.Errorf("choose a service with --service: the store has %q", names)
	}
	return names[0], nil
}
