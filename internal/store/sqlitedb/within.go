package sqlitedb

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"strings"

	"github.com/lastcall/lastcall/internal/store"
)

// Within calls ended at once: the transaction holds the file's one lock for
// writing, so the store's next write waits for its end.
func (d *db) Within(c context.Context, tx store.Tx, s store.Stmt, into []any, ended func()) error {
	var schema string
	err := d.try(c, func(p *pools) (err error) {
		schema, err = d.findIn(c, tx, p.library)
		return err
	})
	if err != nil {
		return err
	}
	query, args := Dialect.Bind(s)
	query = strings.NewReplacer("{schema}", schema, "{same database}", "TRUE", "{transaction}", "0").Replace(query)
	switch err = tx(c, query, args...).Scan(append(into, new(int))...); {
	case err == nil && ended != nil:
		ended()
	case errors.Is(err, sql.ErrNoRows):
		return nil
	}
	return err
}

// findIn returns the name, with its dot, that a transaction has for the store's file.
func (d *db) findIn(c context.Context, tx store.Tx, library string) (schema string, err error) {
	var theirs, name, file string
	if err := tx(c, librarySQL).Scan(&theirs); err != nil {
		return "", fmt.Errorf("%w: %w", store.ErrElsewhere, err)
	}
	// A SELECT would read the main file, and a transaction that has read a file
	// cannot wait for its turn to write to it. The pragma reads nothing.
	err = tx(c, `PRAGMA database_list`).Scan(new(int), &name, &file)
	for attached := 1; err == nil && !sameFile(file, d.files.path); attached++ {
		err = tx(c, `SELECT name, file FROM pragma_database_list LIMIT 1 OFFSET ?`, attached).Scan(&name, &file)
	}
	switch {
	case errors.Is(err, sql.ErrNoRows):
		return "", store.ErrElsewhere
	case err == nil && theirs != library:
		return "", errTwoCopies
	}
	return `"` + strings.ReplaceAll(name, `"`, `""`) + `".`, err
}
