package pgdb

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/lastcall/lastcall/internal/store"
	"github.com/lastcall/lastcall/internal/work"
)

const (
	claimConns = 3 // for tasks, and for the claims and the ends of actions
	leaseConns = 3 // one in use, and room for attempts to connect that hang

	// answerTimeout frees the place of a silent connection, if its caller would wait for ever.
	answerTimeout = 30 * time.Second
	borrowEvery   = 5 * time.Millisecond
)

// resend is the wait before a transaction that has met a lock is sent again.
var resend = work.Backoff{First: 5 * time.Millisecond, Longest: 500 * time.Millisecond}

// lane is the connections of one store.Lane.
type lane struct {
	pool *pgxpool.Pool
	// lenders are where it finds a connection when the server gives it no new one.
	lenders []store.Lane
	// Transactions that have met a lock try again one at a time. However many
	// they are, they take up one connection.
	blocked store.Turns
}

func (d *db) openPools(theirs *pgxpool.Config) (err error) {
	open := func(change func(*pgxpool.Config)) *pgxpool.Pool {
		config := d.configure(theirs)
		change(config)
		pool, e := pgxpool.NewWithConfig(context.Background(), config)
		err = errors.Join(err, e)
		return pool
	}
	add := func(l store.Lane, pool *pgxpool.Pool, lenders ...store.Lane) {
		d.lanes[l] = lane{pool, append([]store.Lane{l}, lenders...), make(store.Turns, 1)}
	}
	// The runtime's own connections are kept while they work: a new one may not be had.
	add(store.Calls, open(func(*pgxpool.Config) {}))
	add(store.Claims, open(func(c *pgxpool.Config) { c.MaxConns, c.MaxConnLifetime = claimConns, 0 }), store.Calls, store.Leases)
	add(store.Leases, open(func(c *pgxpool.Config) { c.MaxConns, c.MaxConnLifetime = leaseConns, 0 }), store.Claims, store.Calls)
	d.listening = open(func(c *pgxpool.Config) { c.MaxConns = 1 })
	return err
}

func (d *db) Run(c context.Context, stmts ...store.Stmt) error {
	return d.RunIn(c, store.Calls, stmts...)
}

func (d *db) RunIn(c context.Context, l store.Lane, stmts ...store.Stmt) error {
	m := new(message)
	m.writes, m.reads, m.notices = store.Sort(stmts)
	send := func() error { return d.with(c, l, m.send) }
	err := send()
	for locked, failures := err, 1; m.mayResend(err); failures++ {
		work.Sleep(c, resend.After(failures), nil)
		if err = d.lanes[l].blocked.Take(c, send); err != nil && c.Err() != nil {
			return fmt.Errorf("%w while another transaction held a lock: %w", c.Err(), locked)
		}
	}
	return err
}

func (d *db) Script(c context.Context, sql string) error {
	return d.with(c, store.Leases, func(c context.Context, conn *pgx.Conn) error {
		return conn.PgConn().Exec(c, readCommitted+`; SET LOCAL lock_timeout = 0;`+sql).Close()
	})
}

// with lends a connection of a lane to use.
func (d *db) with(c context.Context, l store.Lane, use func(context.Context, *pgx.Conn) error) error {
	conn, err := d.acquire(c, l)
	if err != nil {
		return classify(err)
	}
	defer conn.Release()
	bounded, cancel := context.WithTimeout(c, answerTimeout)
	defer cancel()
	err = use(bounded, conn.Conn())
	if hasCode(err, readOnly) { // after a failover, all of them lead to the wrong server
		for _, lane := range d.lanes {
			lane.pool.Reset()
		}
	}
	if conn.Conn().IsClosed() {
		conn.Hijack() // the pool would keep its place while pgx says goodbye, for up to 15 s
		d.broke.Store(new(time.Now()))
		if errors.Is(err, pgconn.ErrConnClosed) {
			err = fmt.Errorf("the server or the network broke the connection: %w", err)
		}
	}
	return classify(err)
}

// acquire makes do with the connections that are open when a new one is refused,
// as at the server's limit.
func (d *db) acquire(c context.Context, l store.Lane) (*pgxpool.Conn, error) {
	conn, err := d.lanes[l].pool.Acquire(c)
	for err != nil && c.Err() == nil {
		inUse := false
		for _, lender := range d.lanes[l].lenders {
			pool := d.lanes[lender].pool
			if idle := pool.AcquireAllIdle(c); len(idle) > 0 {
				for _, spare := range idle[1:] {
					spare.Release()
				}
				return idle[0], nil
			}
			stat := pool.Stat()
			inUse = inUse || stat.AcquiredConns()+stat.IdleConns() > 0
		}
		if !inUse {
			break
		}
		work.Sleep(c, borrowEvery, nil)
	}
	return conn, err
}
