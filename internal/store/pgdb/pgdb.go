// Package pgdb is the store on PostgreSQL.
package pgdb

import (
	"context"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/lastcall/lastcall/internal/store"
)

// Dialect is PostgreSQL's.
var Dialect = &store.Dialect{
	Now: `CAST(date_part('epoch', statement_timestamp()) * 1e6 AS BIGINT)`,
	// Whatever notifies takes turns at one lock, which an app's own NOTIFY holds through its commit.
	Notify:     `SELECT pg_notify('lastcall', $1), set_config('lock_timeout', '500ms', true)`,
	Address:    `ctid`,
	Param:      `$`,
	Lookup:     `CROSS JOIN LATERAL (SELECT * FROM %[1]s %[2]s WHERE %[3]s OFFSET 0) %[2]s`,
	SkipLocked: func(table string) string { return `FOR UPDATE OF ` + table + ` SKIP LOCKED` },
	Rows: func(param string, columns []string) string {
		return fmt.Sprintf(`json_to_recordset(CAST(%s AS JSON)) AS x(%s)`, param, strings.Join(columns, ", "))
	},
	Among:     func(sel string) string { return `= ANY (ARRAY(` + sel + `))` },
	HasSchema: `SELECT to_regclass('lastcall_schema') IS NOT NULL`,
	Preamble: `-- Replicas that start together take turns.
SELECT pg_advisory_xact_lock(hashtext('lastcall_schema'));
`,
}

type db struct {
	lanes     [store.Leases + 1]lane
	listening *pgxpool.Pool

	broke   atomic.Pointer[time.Time] // when a connection last did
	home    atomic.Pointer[home]
	authors authors

	closing context.Context
	close   context.CancelFunc
	running sync.WaitGroup
}

// Open returns a store with connections of its own, made as config says: up to
// config.MaxConns for calls, three for claims, one for the lease and one that listens.
func Open(config *pgxpool.Config) (store.DB, error) {
	d := new(db)
	d.closing, d.close = context.WithCancel(context.Background())
	if err := d.openPools(config); err != nil {
		return nil, errors.Join(err, d.Close())
	}
	return d, nil
}

func (*db) Dialect() *store.Dialect { return Dialect }

// closeTimeout bounds the wait for the pools. pgx says goodbye to a silent server
// for up to 15 s, which loses no work and must not make a shutdown incomplete.
const closeTimeout = 500 * time.Millisecond

func (d *db) Close() error {
	d.authors.mu.Lock()
	d.close()
	d.authors.mu.Unlock()
	d.running.Wait()
	var pools sync.WaitGroup
	for _, pool := range []*pgxpool.Pool{d.lanes[store.Calls].pool, d.lanes[store.Claims].pool, d.lanes[store.Leases].pool, d.listening} {
		if pool != nil {
			pools.Go(pool.Close)
		}
	}
	closed := make(chan struct{})
	go func() { pools.Wait(); close(closed) }()
	select {
	case <-closed:
	case <-time.After(closeTimeout):
	}
	return nil
}

// The error codes that are handled.
const (
	readOnly     = "25006"
	noSuchSchema = "3F000"
	noSuchTable  = "42P01"
	lockTimedOut = "55P03"
)

// PgBouncer has one code for all of its errors, whether they pass or not.
var poolerRefusal = regexp.MustCompile(`authentication failed|no such database|unsupported startup parameter`)

// classify marks refused credentials, a missing database or schema, missing
// rights, and an option in the URL that is unknown or has a bad value.
func classify(err error) error {
	if hasCode(err, "28000", "28P01", "3D000", noSuchSchema, "42501", "42704", "22023") ||
		hasCode(err, "08P01") && poolerRefusal.MatchString(err.Error()) {
		return store.BadSetup{Err: err}
	}
	return err
}

// coded is a *pgconn.PgError, or its like from the author's driver.
type coded interface {
	error
	SQLState() string
}

func hasCode(err error, codes ...string) bool {
	pg, ok := errors.AsType[coded](err)
	return ok && slices.Contains(codes, pg.SQLState())
}
