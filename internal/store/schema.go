package store

import (
	"context"
	"embed"
	"errors"
	"fmt"
	"io/fs"
	"strings"
)

// Version is the version of the schema that this code reads and writes.
const Version = 1

//go:embed schema/*.sql
var tables embed.FS

// ErrNoSchema is a database in which no replica has ever started.
var ErrNoSchema = errors.New("the database has no lastcall tables: no replica has used it yet")

// Schema returns the SQL that creates the tables. It is safe to apply twice.
func Schema(d *Dialect) string {
	var b strings.Builder
	b.WriteString(d.Preamble)
	names, _ := fs.Glob(tables, "schema/*.sql")
	for _, name := range names {
		text, _ := tables.ReadFile(name)
		fmt.Fprintf(&b, "\n%s", text)
	}
	fmt.Fprintf(&b, `
-- The schema's version, and the oldest version whose code can use it.
CREATE TABLE IF NOT EXISTS lastcall_schema (
    version BIGINT NOT NULL,
    oldest  BIGINT NOT NULL
);
INSERT INTO lastcall_schema SELECT %d, %[1]d WHERE NOT EXISTS (SELECT 1 FROM lastcall_schema);
`, Version)
	return b.String()
}

// Check returns nil if this code can use the database's schema. It writes nothing.
func Check(c context.Context, db DB) error {
	var exists bool
	if err := db.RunIn(c, Leases, SQL(db.Dialect().HasSchema).Into(&exists)); err != nil {
		return err
	}
	var oldest int64
	if exists {
		if err := db.RunIn(c, Leases, SQL(`SELECT oldest FROM lastcall_schema`).Into(&oldest)); err != nil {
			return err
		}
	}
	return compatible(oldest)
}

func compatible(oldest int64) error {
	switch {
	case oldest == 0:
		return ErrNoSchema
	case oldest > Version:
		return BadSetup{Err: fmt.Errorf("the store's schema needs version %d or later, and this build has version %d: build with a newer lastcall", oldest, Version)}
	}
	return nil
}

// Prepare is Check, but creates a missing schema. Many replicas can call it at
// once, and where the schema exists it needs no right to create tables.
func Prepare(c context.Context, db DB) error {
	if err := Check(c, db); !errors.Is(err, ErrNoSchema) {
		return err
	}
	if err := db.Script(c, Schema(db.Dialect())); err != nil {
		return fmt.Errorf("create the tables (to do it by hand, see `lastcall schema`): %w", err)
	}
	return Check(c, db)
}
