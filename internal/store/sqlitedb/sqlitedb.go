// Package sqlitedb is the store on SQLite, for the processes of one machine.
package sqlitedb

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"time"

	"github.com/lastcall/lastcall/internal/store"
	"github.com/lastcall/lastcall/internal/work"
)

// Dialect is SQLite's. The store's clock is the machine's.
var Dialect = &store.Dialect{
	Clock:      func() store.Time { return store.Time(time.Now().UnixMicro()) },
	Param:      `?`, // to SQLite, $1 is a name, which drivers bind in different ways
	Address:    `rowid`,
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
	Among:     func(sel string) string { return `IN (` + sel + `)` },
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
	files files
	// Each lane sends one transaction at a time to the writer, which takes them in turn.
	queues   [store.Leases + 1]store.Turns
	writing  store.Turns
	notified chan struct{}

	// Guarded by writing.
	wal       bool      // the journal mode has been set
	replanned time.Time // when statistics were last dropped

	// Made on first use, when the app's constructors have opened what they open.
	pools func() (*pools, error)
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
	d := &db{files: files{path: path}, writing: make(store.Turns, 1), notified: make(chan struct{}, 1)}
	for lane := range d.queues {
		d.queues[lane] = make(store.Turns, 1)
	}
	d.pools = sync.OnceValues(func() (*pools, error) { return openPools(path) })
	return d, nil
}

func (*db) Dialect() *store.Dialect { return Dialect }

func (d *db) Close() error {
	if p, _ := d.pools(); p != nil {
		return p.close()
	}
	return nil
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
	heard("")
	err := d.RunIn(c, store.Claims, read)
	for err == nil && work.Sleep(c, listenEvery, d.notified) {
		err = d.RunIn(c, store.Claims, read)
	}
	return cmp.Or(err, c.Err())
}
