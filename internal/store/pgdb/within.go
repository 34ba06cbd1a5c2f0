package pgdb

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/lastcall/lastcall/internal/store"
	"github.com/lastcall/lastcall/internal/work"
)

// home is where the store's tables are, as SQL for a connection of the author's.
type home struct {
	schema       string // quoted, with its dot
	sameDatabase string // a condition
}

// The server's start tells it from a copy of itself, which nothing in its data would.
const (
	serverStart = `CAST(date_part('epoch', pg_postmaster_start_time()) * 1e6 AS BIGINT)`
	homeColumns = `COALESCE((SELECT CAST(CAST(relnamespace AS regnamespace) AS TEXT) FROM pg_class
			WHERE oid = to_regclass('lastcall_actions')), quote_ident(current_schema()), 'public') || '.',
		format('current_database() = %L AND %s = %s', current_database(), $$` + serverStart + `$$, ` + serverStart + `)`
)

// Within checks the database in the statement itself, so that the author's
// transaction is longer by one round trip only.
func (d *db) Within(c context.Context, tx store.Tx, s store.Stmt, into []any, ended func()) error {
	h := d.home.Load()
	var err error
	if h != nil {
		if err = d.within(c, tx, *h, s, into, ended); !errors.Is(err, errNotHome) {
			return err
		}
	}
	// The server may have restarted since the store last connected.
	now := new(home)
	find := store.SQL(`SELECT `+homeColumns).Into(&now.schema, &now.sameDatabase)
	if err = d.Run(c, find); err != nil { // on a connection from before the restart
		err = d.Run(c, find)
	}
	if err != nil {
		return fmt.Errorf("find the store's tables: %w", err)
	}
	d.home.Store(now)
	if err = d.within(c, tx, *now, s, into, ended); errors.Is(err, errNotHome) {
		return store.ErrElsewhere
	}
	return err
}

var errNotHome = errors.New("the transaction is on another server or database")

func (d *db) within(c context.Context, tx store.Tx, h home, s store.Stmt, into []any, ended func()) error {
	query, args := Dialect.Bind(s)
	query = strings.Replace(query, "{transaction}", `CAST(pg_current_xact_id() AS TEXT)`, 1)
	query = strings.Replace(query, "{same database}", h.sameDatabase, 1)
	query = strings.Replace(query, "{schema}", h.schema, 1)
	var id string
	err := tx(c, query, args...).Scan(append(into, &id)...)
	switch {
	case err == nil && ended != nil:
		d.await(id, ended)
	case hasCode(err, noSuchTable, noSuchSchema): // this has aborted the transaction, so only the next one can look again
		d.home.Store(nil)
		return fmt.Errorf("%w: %w", store.ErrElsewhere, err)
	case errors.Is(err, sql.ErrNoRows):
		var same bool
		if err = tx(c, `SELECT `+h.sameDatabase).Scan(&same); err == nil && !same {
			return errNotHome
		}
	}
	return err
}

// authors are the authors' transactions that have yet to end. They are watched
// from outside, since a NOTIFY inside would make them commit one at a time.
type authors struct {
	mu   sync.Mutex
	open map[string]func() // by id; nil unless a goroutine is watching
}

var betweenLooks = work.Backoff{First: 500 * time.Microsecond, Longest: 16 * time.Millisecond}

// await has ended called when the transaction is over, or cannot be watched.
func (d *db) await(id string, ended func()) {
	a := &d.authors
	a.mu.Lock()
	defer a.mu.Unlock()
	if d.closing.Err() != nil {
		return
	}
	if a.open == nil {
		a.open = map[string]func(){}
		d.running.Go(func() {
			for looks := 1; work.Sleep(d.closing, betweenLooks.After(looks), nil) && d.look(); {
				looks++
			}
		})
	}
	a.open[id] = ended
}

// look calls back for the transactions that are over, and reports whether any is left.
func (d *db) look() (more bool) {
	a := &d.authors
	a.mu.Lock()
	ids := slices.Collect(maps.Keys(a.open))
	a.mu.Unlock()

	var over []string
	c, cancel := context.WithTimeout(d.closing, connectTimeout)
	defer cancel()
	err := d.RunIn(c, store.Claims, store.SQL(`SELECT id FROM unnest(CAST($1 AS xid8[])) AS id WHERE pg_visible_in_snapshot(id, pg_current_snapshot())`,
		"{"+strings.Join(ids, ",")+"}").Each(store.Append(&over)))
	if err != nil {
		over = ids // they are left to polling
	}

	var calls []func()
	a.mu.Lock()
	for _, id := range over {
		calls = append(calls, a.open[id])
		delete(a.open, id)
	}
	if more = len(a.open) > 0; !more {
		a.open = nil
	}
	a.mu.Unlock()
	for _, ended := range calls {
		ended()
	}
	return more
}
