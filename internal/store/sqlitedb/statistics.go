package sqlitedb

import (
	"context"
	"database/sql"

	"github.com/lastcall/lastcall/internal/store"
)

// dropStatistics removes what an app's ANALYZE or PRAGMA optimize has noted of the
// store's tables. Those can grow ten-thousandfold in a second, and SQLite scans a
// table that it believes to be small. Without statistics it uses the indexes.
func dropStatistics(c context.Context, writer *pool) error {
	const ours = ` WHERE tbl GLOB 'lastcall_*'`
	var tables []string
	err := writer.run(c, []store.Stmt{store.SQL(`SELECT name FROM sqlite_schema WHERE name IN ('sqlite_stat1', 'sqlite_stat4')`).Each(store.Append(&tables))})
	if err != nil || len(tables) == 0 {
		return err
	}
	return writer.transact(c, func(tx *sql.Tx) error {
		var found bool
		if err := tx.QueryRowContext(c, `SELECT EXISTS (SELECT 1 FROM sqlite_stat1`+ours+`)`).Scan(&found); err != nil || !found {
			return err
		}
		// Connections read the statistics again only when the schema has changed.
		script := `CREATE VIEW lastcall_replan AS SELECT 1; DROP VIEW lastcall_replan; ANALYZE sqlite_schema`
		for _, table := range tables {
			script = `DELETE FROM ` + table + ours + `; ` + script
		}
		_, err := tx.ExecContext(c, script)
		return err
	})
}
