package sqlitedb

import (
	"context"
	"database/sql"
	"errors"
	"net/url"
	"path/filepath"
	"strings"
	"sync"

	"github.com/lastcall/lastcall/internal/store"
)

// pools are the store's connections: one that writes, four that read for calls,
// and two that read for the runtime.
type pools struct {
	writer, calls, own pool
	library            string // which copy of SQLite they use
}

type pool struct {
	*sql.DB
	prepared sync.Map // SQL to *sql.Stmt
}

// Each setting is spelt as modernc.org/sqlite reads it, and as mattn/go-sqlite3 does.
const (
	neverWait = "_pragma=busy_timeout(0)&_busy_timeout=0"
	durably   = "&_txlock=immediate&_pragma=synchronous(FULL)&_synchronous=FULL"
)

func openPools(path string) (*pools, error) {
	p := new(pools)
	driver, err := p.chooseDriver(path)
	if err != nil {
		return nil, store.BadSetup{Err: err}
	}
	for _, each := range []struct {
		pool  *pool
		query string
		conns int
	}{{&p.writer, neverWait + durably, 1}, {&p.calls, neverWait, 4}, {&p.own, neverWait, 2}} {
		dsn := url.URL{Scheme: "file", Path: "/" + strings.TrimPrefix(filepath.ToSlash(path), "/"), RawQuery: each.query}
		if each.pool.DB, err = sql.Open(driver, dsn.String()); err != nil {
			return nil, err
		}
		each.pool.SetMaxOpenConns(each.conns)
		each.pool.SetMaxIdleConns(each.conns)
	}
	return p, nil
}

func (p *pools) reader(lane store.Lane) *pool {
	if lane == store.Calls {
		return &p.calls
	}
	return &p.own
}

func (p *pools) close() error {
	defer p.releaseDriver()
	return errors.Join(p.calls.Close(), p.own.Close(), p.writer.Close())
}

// run runs the statements as one transaction.
func (p *pool) run(c context.Context, stmts []store.Stmt) error {
	// Preparing takes a connection, so it cannot be done under the transaction's.
	ready := make([]*sql.Stmt, len(stmts))
	for i, s := range stmts {
		var err error
		if ready[i], err = p.prepare(c, s); err != nil {
			return err
		}
	}
	return p.transact(c, func(tx *sql.Tx) error {
		for i, s := range stmts {
			if err := execute(c, tx.StmtContext(c, ready[i]), s); err != nil {
				return err
			}
		}
		return nil
	})
}

func (p *pool) transact(c context.Context, f func(*sql.Tx) error) error {
	tx, err := p.BeginTx(c, nil)
	if err != nil {
		return err
	}
	if err := f(tx); err != nil {
		_ = tx.Rollback() // SQLite may have done so already
		return err
	}
	return tx.Commit()
}

func (p *pool) prepare(c context.Context, s store.Stmt) (*sql.Stmt, error) {
	if known, ok := p.prepared.Load(s.SQL); ok {
		return known.(*sql.Stmt), nil
	}
	text, _ := Dialect.Bind(s)
	fresh, err := p.PrepareContext(c, text)
	if err != nil {
		return nil, err
	}
	known, raced := p.prepared.LoadOrStore(s.SQL, fresh)
	if raced {
		_ = fresh.Close()
	}
	return known.(*sql.Stmt), nil
}

func execute(c context.Context, prepared *sql.Stmt, s store.Stmt) error {
	_, args := Dialect.Bind(s)
	if s.Changed != nil {
		result, err := prepared.ExecContext(c, args...)
		if err != nil {
			return err
		}
		n, err := result.RowsAffected()
		*s.Changed = int(n)
		return err
	}
	rows, err := prepared.QueryContext(c, args...)
	if err != nil {
		return err
	}
	defer rows.Close()
	return s.Read(rows)
}
