// Package pgdb is the store on PostgreSQL.
package pgdb

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/lastcall/lastcall/internal/store"
)

// Dialect is PostgreSQL's.
var Dialect = &store.Dialect{
	Now:        `CAST(date_part('epoch', statement_timestamp()) * 1e6 AS BIGINT)`,
	Notify:     `SELECT pg_notify('lastcall', $1)`,
	Lookup:     `CROSS JOIN LATERAL (SELECT * FROM %[1]s %[2]s WHERE %[3]s OFFSET 0) %[2]s`,
	SkipLocked: func(table string) string { return `FOR UPDATE OF ` + table + ` SKIP LOCKED` },
	Rows: func(param string, columns []string) string {
		return fmt.Sprintf(`json_to_recordset(CAST(%s AS JSON)) AS x(%s)`, param, strings.Join(columns, ", "))
	},
	Among: `= ANY (ARRAY(%s))`,
	// A queue outgrows its statistics in seconds, and only a plain index scan
	// marks the entries of dead rows so that the next one skips them.
	Indexed: `SELECT set_config('enable_seqscan', 'off', true), set_config('enable_bitmapscan', 'off', true),
		set_config('jit', 'off', true), set_config('plan_cache_mode', 'force_generic_plan', true)`,
	HasSchema: `SELECT to_regclass('lastcall_schema') IS NOT NULL`,
	Preamble: `-- Replicas that start together take turns.
SELECT pg_advisory_xact_lock(hashtext('lastcall_schema'));
`,
}

const (
	connectTimeout = 5 * time.Second
	pingEvery      = 10 * time.Second
)

// Keys of a connection's CustomData.
const (
	direct = "lastcall.direct" // no pooler is in between
	strict = "lastcall.strict" // its default isolation is above read committed
)

// readCommitted lasts for one transaction, so it leaves nothing on a pooler's
// session. At a higher level, replicas would abort each other's renewals and claims.
const readCommitted = `SET transaction_isolation = 'read committed'`

type db struct{ work, lease *pgxpool.Pool }

// Open returns a store with connections of its own, made as config says: up to
// config.MaxConns for work, one for the lease and one that listens.
func Open(config *pgxpool.Config) (store.DB, error) {
	config = config.Copy()
	config.MinConns, config.MinIdleConns = 0, 0
	// A ping would double an idle replica's load. Idle connections are retired instead.
	config.ShouldPing = func(context.Context, pgxpool.ShouldPingParams) bool { return false }
	config.MaxConnIdleTime, config.HealthCheckPeriod = 30*time.Second, 15*time.Second
	cc := config.ConnConfig
	cc.DefaultQueryExecMode = pgx.QueryExecModeExec
	cc.ConnectTimeout = cmp.Or(cc.ConnectTimeout, connectTimeout)
	cc.Tracer, cc.OnNotification = nil, nil
	after := config.AfterConnect
	config.AfterConnect = func(c context.Context, conn *pgx.Conn) error {
		c, cancel := context.WithTimeout(c, cc.ConnectTimeout)
		defer cancel()
		if after != nil {
			if err := after(c, conn); err != nil {
				return err
			}
		}
		// One character that it could not store would fail a whole round, for ever.
		if encoding := conn.PgConn().ParameterStatus("server_encoding"); !slices.Contains([]string{"", "UTF8", "SQL_ASCII"}, encoding) {
			return store.Permanent(fmt.Errorf("the database's encoding is %s: the store needs UTF8", encoding))
		}
		// A pooler makes up the process id that it tells its client.
		var pid int64
		var isolation string
		err := conn.QueryRow(c, `SELECT pg_backend_pid(), current_setting('transaction_isolation')`).Scan(&pid, &isolation)
		conn.PgConn().CustomData()[direct] = pid == int64(conn.PgConn().PID())
		conn.PgConn().CustomData()[strict] = isolation != "read committed"
		return err
	}
	work, err := pgxpool.NewWithConfig(context.Background(), config)
	if err != nil {
		return nil, err
	}
	config = config.Copy()
	config.MaxConns = 3 // one in use, and room for attempts to connect that hang
	lease, err := pgxpool.NewWithConfig(context.Background(), config)
	if err != nil {
		work.Close()
		return nil, err
	}
	return &db{work, lease}, nil
}

func is(conn *pgx.Conn, key string) bool { return conn.PgConn().CustomData()[key] == true }

func (*db) Dialect() *store.Dialect { return Dialect }

func (d *db) Run(c context.Context, stmts ...store.Stmt) error {
	return d.with(c, d.work, func(conn *pgx.Conn) error { return run(c, conn, stmts) })
}

func (d *db) RunUrgent(c context.Context, stmts ...store.Stmt) error {
	return d.with(c, d.lease, func(conn *pgx.Conn) error { return run(c, conn, stmts) })
}

func (d *db) Script(c context.Context, sql string) error {
	return d.with(c, d.work, func(conn *pgx.Conn) error { return conn.PgConn().Exec(c, readCommitted+";"+sql).Close() })
}

// run sends one pipeline, which the server runs as one transaction.
func run(c context.Context, conn *pgx.Conn, stmts []store.Stmt) error {
	var batch pgx.Batch
	if is(conn, strict) {
		batch.Queue(readCommitted)
	}
	for _, s := range stmts {
		sql, args := Dialect.Bind(s)
		if is(conn, direct) {
			if _, err := conn.Prepare(c, sql, sql); err != nil {
				return err
			}
		}
		if q := batch.Queue(sql, args...); s.Row != nil {
			q.Query(func(rows pgx.Rows) error {
				for rows.Next() {
					if err := s.Row(rows); err != nil {
						return err
					}
				}
				return rows.Err()
			})
		}
	}
	return conn.SendBatch(c, &batch).Close()
}

func (d *db) with(c context.Context, pool *pgxpool.Pool, use func(*pgx.Conn) error) error {
	conn, err := pool.Acquire(c)
	if err != nil {
		return classify(err)
	}
	defer conn.Release()
	err = use(conn.Conn())
	broken := conn.Conn().IsClosed()
	if broken {
		conn.Hijack() // the pool would keep its place while pgx says goodbye, for up to 15 s
	}
	// What broke one connection has most likely broken the idle ones too. After
	// a failover they may also lead to a server that has become read-only.
	if broken && !errors.Is(c.Err(), context.Canceled) || hasCode(err, "25006") {
		d.work.Reset()
		d.lease.Reset()
	}
	return classify(err)
}

func (d *db) Listen(c context.Context, heard func(string)) error {
	pooled, err := d.work.Acquire(c)
	if err != nil {
		return err
	}
	if !is(pooled.Conn(), direct) {
		pooled.Release()
		return nil // LISTEN would stay on a session that others use next
	}
	conn := pooled.Hijack()
	defer conn.Close(c)
	within := func(d time.Duration, f func(context.Context) error) error {
		c, cancel := context.WithTimeout(c, d)
		defer cancel()
		return f(c)
	}
	err = within(connectTimeout, func(c context.Context) error { return conn.PgConn().Exec(c, `LISTEN lastcall`).Close() })
	if err == nil {
		heard("")
	}
	for err == nil {
		err = within(pingEvery, func(c context.Context) error {
			n, err := conn.WaitForNotification(c)
			if n != nil {
				heard(n.Payload)
			}
			return err
		})
		if pgconn.Timeout(err) && c.Err() == nil {
			err = within(connectTimeout, conn.Ping)
		}
	}
	return err
}

func (d *db) Close() error {
	d.work.Close()
	d.lease.Close()
	return nil
}

// PgBouncer has one code for all of its errors, whether they pass or not.
var poolerRefusal = regexp.MustCompile(`authentication failed|no such database|unsupported startup parameter`)

// classify marks refused credentials, a missing database or schema, missing
// rights, and an option in the URL that is unknown or has a bad value.
func classify(err error) error {
	if hasCode(err, "28000", "28P01", "3D000", "3F000", "42501", "42704", "22023") ||
		hasCode(err, "08P01") && poolerRefusal.MatchString(err.Error()) {
		return store.Permanent(err)
	}
	return err
}

func hasCode(err error, codes ...string) bool {
	pg, ok := errors.AsType[*pgconn.PgError](err)
	return ok && slices.Contains(codes, pg.Code)
}
