package sqlitedb

import (
	"context"
	"database/sql"
	"fmt"
	"math/rand/v2"
	"regexp"
	"slices"
	"time"

	"github.com/lastcall/lastcall/internal/store"
	"github.com/lastcall/lastcall/internal/work"
)

func (d *db) Run(c context.Context, stmts ...store.Stmt) error {
	return d.RunIn(c, store.Calls, stmts...)
}

func (d *db) RunIn(c context.Context, lane store.Lane, stmts ...store.Stmt) error {
	writes, reads, notices := store.Sort(stmts)
	if len(writes)+len(notices) == 0 {
		return d.try(c, func(p *pools) error { return p.reader(lane).run(c, reads) })
	}
	err := d.write(c, lane, func(c context.Context, writer *pool) error {
		return writer.run(c, slices.Concat(writes, reads, notices))
	})
	if len(notices) > 0 {
		work.Signal(d.notified)
	}
	return err
}

func (d *db) Script(c context.Context, script string) error {
	return d.write(c, store.Leases, func(c context.Context, writer *pool) error {
		return writer.transact(c, func(tx *sql.Tx) error {
			_, err := tx.ExecContext(c, script)
			return err
		})
	})
}

// write lets c end the wait for the writer, but not the write: an interrupted
// connection is closed, and the last one to close takes the journal's files with it.
func (d *db) write(c context.Context, lane store.Lane, f func(context.Context, *pool) error) error {
	whole := context.WithoutCancel(c)
	attempt := func(p *pools) error {
		if !d.wal { // the mode is kept in the file, which is left alone until the first write
			if _, err := p.writer.ExecContext(whole, `PRAGMA journal_mode = WAL`); err != nil {
				return err
			}
			d.wal = true
		}
		if time.Since(d.replanned) > time.Second {
			if err := dropStatistics(whole, &p.writer); err != nil {
				return err
			}
			d.replanned = time.Now()
		}
		if err := f(whole, &p.writer); err != nil {
			return err
		}
		return d.files.check(true) // a commit to a deleted file must not be acknowledged
	}
	return d.queues[lane].Take(c, func() error {
		return d.writing.Take(c, func() error { return d.try(c, attempt) })
	})
}

// SQLite's own words, which every driver passes on.
var (
	busy     = regexp.MustCompile(`database is locked`)
	hopeless = regexp.MustCompile(`not a database|unable to open database|readonly database|disk image is malformed`)
)

// try waits here for the file's lock: SQLite's own wait ignores c, and backs off
// for so long that a busy neighbour could starve a renewal.
func (d *db) try(c context.Context, attempt func(*pools) error) error {
	p, err := d.pools()
	for err == nil {
		if err = d.files.check(false); err != nil {
			_ = p.close() // they would get in the way of a process that starts afresh
			break
		}
		if err = attempt(p); err == nil {
			return nil
		}
		if busy.MatchString(err.Error()) && work.Sleep(c, time.Millisecond+rand.N(time.Millisecond), nil) {
			err = nil
		}
	}
	if hopeless.MatchString(err.Error()) {
		err = store.BadSetup{Err: err}
	}
	return fmt.Errorf("%s: %w", d.files.path, err)
}
