// Package sqlitedb is the store on SQLite, for the processes of one machine.
package sqlitedb

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"math/rand/v2"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"modernc.org/sqlite"
	sqlite3 "modernc.org/sqlite/lib"

	"github.com/lastcall/lastcall/internal/store"
)

// Dialect is SQLite's. The store's clock is the machine's.
var Dialect = &store.Dialect{
	Now:        `$now`,
	NowArg:     func() any { return sql.Named("now", time.Now().UnixMicro()) },
	Notify:     `INSERT INTO lastcall_signals VALUES ($1, 1) ON CONFLICT DO UPDATE SET count = count + 1`,
	Lookup:     `CROSS JOIN %s %s ON %s`,
	SkipLocked: func(string) string { return "" }, // writers take turns
	Rows: func(param string, columns []string) string {
		var list []string
		for _, column := range columns {
			name, _, _ := strings.Cut(column, " ")
			list = append(list, fmt.Sprintf(`value ->> '%s' AS %[1]s`, name))
		}
		return fmt.Sprintf(`(SELECT %s FROM json_each(%s)) AS x`, strings.Join(list, ", "), param)
	},
	Among:     `IN (%s)`,
	Indexed:   `SELECT 1`,
	HasSchema: `SELECT EXISTS (SELECT 1 FROM sqlite_schema WHERE name = 'lastcall_schema')`,
	Preamble: `-- Wake-ups between processes.
CREATE TABLE IF NOT EXISTS lastcall_signals (
    topic TEXT PRIMARY KEY,
    count BIGINT NOT NULL
);
`,
}

const listenEvery = 50 * time.Millisecond

type db struct {
	sql  *sql.DB
	path string
	// Writers pass queue and then turn, in order of arrival. The lease skips queue.
	queue, turn chan struct{}
	notified    chan struct{}
	prepared    sync.Map // SQL to *sql.Stmt
	wal         atomic.Bool
}

// Open returns the store in a file, which is created with its folder if need be.
func Open(path string) (store.DB, error) {
	path = strings.TrimSpace(path)
	if path == "" || path == ":memory:" || strings.HasPrefix(path, "file:") || strings.Contains(path, "://") {
		return nil, errors.New("a SQLite store needs the plain path of a file")
	}
	path, err := filepath.Abs(path)
	if err == nil {
		err = os.MkdirAll(filepath.Dir(path), 0o750)
	}
	if err != nil {
		return nil, fmt.Errorf("open the SQLite store: %w", err)
	}
	dsn := url.URL{
		Scheme:   "file",
		Path:     "/" + strings.TrimPrefix(filepath.ToSlash(path), "/"),
		RawQuery: "_txlock=immediate&_pragma=synchronous(FULL)",
	}
	conns, err := sql.Open("sqlite", dsn.String())
	if err != nil {
		return nil, err
	}
	conns.SetMaxIdleConns(8)
	one := func() chan struct{} { return make(chan struct{}, 1) }
	return &db{sql: conns, path: path, queue: one(), turn: one(), notified: one()}, nil
}

func (*db) Dialect() *store.Dialect { return Dialect }
func (d *db) Close() error          { return d.sql.Close() }

func (d *db) Run(c context.Context, stmts ...store.Stmt) error {
	for _, s := range stmts {
		if !strings.HasPrefix(s.SQL, "SELECT") {
			return holding(c, d.queue, func() error { return d.RunUrgent(c, stmts...) })
		}
	}
	return d.run(c, stmts, true)
}

func (d *db) RunUrgent(c context.Context, stmts ...store.Stmt) error {
	err := holding(c, d.turn, func() error { return d.run(c, stmts, false) })
	for _, s := range stmts {
		if s.SQL == "{notify}" {
			select {
			case d.notified <- struct{}{}:
			default:
			}
		}
	}
	return err
}

func (d *db) Script(c context.Context, script string) error {
	return d.transact(c, false, func(tx *sql.Tx) error {
		_, err := tx.ExecContext(c, script)
		return err
	})
}

func (d *db) run(c context.Context, stmts []store.Stmt, readOnly bool) error {
	return d.transact(c, readOnly, func(tx *sql.Tx) error {
		for _, s := range stmts {
			if err := d.query(c, tx, s); err != nil {
				return err
			}
		}
		return nil
	})
}

func (d *db) query(c context.Context, tx *sql.Tx, s store.Stmt) error {
	text, args := Dialect.Bind(s)
	stmt, ok := d.prepared.Load(text)
	if !ok {
		fresh, err := d.sql.PrepareContext(c, text)
		if err != nil {
			return err
		}
		if stmt, ok = d.prepared.LoadOrStore(text, fresh); ok {
			_ = fresh.Close()
		}
	}
	rows, err := tx.StmtContext(c, stmt.(*sql.Stmt)).QueryContext(c, args...)
	if err != nil {
		return err
	}
	defer rows.Close()
	for rows.Next() {
		if s.Row != nil {
			if err := s.Row(rows); err != nil {
				return err
			}
		}
	}
	return rows.Err()
}

// transact waits here for the file's lock: SQLite's own wait ignores c, and
// backs off for so long that a busy neighbour could starve a renewal.
func (d *db) transact(c context.Context, readOnly bool, f func(*sql.Tx) error) error {
	for {
		tx, err := d.begin(c, readOnly)
		if err == nil {
			if err = f(tx); err == nil {
				err = tx.Commit()
			}
			_ = tx.Rollback()
		}
		e, ok := errors.AsType[*sqlite.Error](err)
		if !ok {
			return err
		}
		switch err = fmt.Errorf("%s: %w", d.path, err); e.Code() & 0xff {
		case sqlite3.SQLITE_BUSY:
		case sqlite3.SQLITE_NOTADB, sqlite3.SQLITE_CANTOPEN, sqlite3.SQLITE_READONLY, sqlite3.SQLITE_CORRUPT:
			return store.Permanent(err)
		default:
			return err
		}
		select {
		case <-c.Done():
			return err
		case <-time.After(time.Millisecond + rand.N(time.Millisecond)):
		}
	}
}

// begin leaves the journal mode, which is kept in the file, alone until the first write.
func (d *db) begin(c context.Context, readOnly bool) (*sql.Tx, error) {
	if !readOnly && !d.wal.Load() {
		if _, err := d.sql.ExecContext(c, `PRAGMA journal_mode = WAL`); err != nil {
			return nil, err
		}
		d.wal.Store(true)
	}
	return d.sql.BeginTx(c, &sql.TxOptions{ReadOnly: readOnly})
}

func holding(c context.Context, lock chan struct{}, f func() error) error {
	select {
	case lock <- struct{}{}:
		defer func() { <-lock }()
		return f()
	case <-c.Done():
		return c.Err()
	}
}

func (d *db) Listen(c context.Context, heard func(string)) error {
	seen := map[string]int64{}
	read := store.SQL(`SELECT topic, count FROM lastcall_signals`).Each(func(r store.Row) error {
		var topic string
		var count int64
		err := r.Scan(&topic, &count)
		if seen[topic] != count {
			seen[topic] = count
			heard(topic)
		}
		return err
	})
	for heard(""); ; {
		if err := d.Run(c, read); err != nil {
			return err
		}
		select {
		case <-c.Done():
			return c.Err()
		case <-d.notified:
		case <-time.After(listenEvery):
		}
	}
}
