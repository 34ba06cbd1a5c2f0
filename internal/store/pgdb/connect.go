package pgdb

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/lastcall/lastcall/internal/store"
)

const connectTimeout = 5 * time.Second

// settings are what every statement of the store runs under.
var settings = [][2]string{
	// A wait for a lock must not keep a connection from others: see lane.
	{"lock_timeout", "20ms"},
	// A queue outgrows its statistics in seconds, and only a plain index scan
	// marks the entries of dead rows so that the next one skips them.
	{"enable_seqscan", "off"},
	{"enable_bitmapscan", "off"},
	{"plan_cache_mode", "force_generic_plan"},
	{"jit", "off"},
	// At a higher level, replicas would abort each other's renewals and claims.
	{"default_transaction_isolation", "read committed"},
}

// A session of the store's own gets the settings once. A pooler's is shared with
// others, so there each transaction sets them for itself.
var (
	sessionSettings     = setAll(false)
	transactionSettings = []string{readCommitted, setAll(true)}
)

const readCommitted = `SET LOCAL transaction_isolation = 'read committed'`

func setAll(local bool) string {
	var calls []string
	for _, s := range settings {
		calls = append(calls, fmt.Sprintf(`set_config('%s', '%s', %t)`, s[0], s[1], local))
	}
	return `SELECT ` + strings.Join(calls, ", ")
}

const directKey = "lastcall.direct"

// direct reports whether no pooler stands between conn and the server.
func direct(conn *pgx.Conn) bool { return conn.PgConn().CustomData()[directKey] == true }

// configure returns the author's configuration as the store's connections need it.
func (d *db) configure(theirs *pgxpool.Config) *pgxpool.Config {
	config := theirs.Copy()
	config.MinConns, config.MinIdleConns = 0, 0
	// What broke one connection may have broken the idle ones. They are tested and not
	// just closed, since a new one may not be had. Other pings would double an idle replica's load.
	config.ShouldPing = func(_ context.Context, conn pgxpool.ShouldPingParams) bool {
		broke := d.broke.Load()
		return broke != nil && time.Since(*broke) < conn.IdleDuration
	}
	config.PingTimeout = time.Second / 2
	config.MaxConnIdleTime, config.HealthCheckPeriod = 30*time.Second, 15*time.Second

	cc := config.ConnConfig
	cc.DefaultQueryExecMode = pgx.QueryExecModeSimpleProtocol
	cc.RuntimeParams["client_encoding"] = "UTF8"
	cc.ConnectTimeout = cmp.Or(cc.ConnectTimeout, connectTimeout)
	cc.Tracer, cc.OnNotification = nil, nil

	before, after := config.BeforeConnect, config.AfterConnect
	config.BeforeConnect = func(c context.Context, cc *pgx.ConnConfig) error {
		if before != nil {
			if err := before(c, cc); err != nil {
				return err
			}
		}
		return chooseHost(c, &cc.Config)
	}
	config.AfterConnect = func(c context.Context, conn *pgx.Conn) error {
		c, cancel := context.WithTimeout(c, cc.ConnectTimeout)
		defer cancel()
		if after != nil {
			if err := after(c, conn); err != nil {
				return err
			}
		}
		return d.greet(c, conn)
	}
	return config
}

// greet checks a new connection, and learns where it leads.
func (d *db) greet(c context.Context, conn *pgx.Conn) error {
	pg := conn.PgConn()
	// One character that it could not store would fail a whole round, for ever.
	if encoding := pg.ParameterStatus("server_encoding"); !slices.Contains([]string{"", "UTF8", "SQL_ASCII"}, encoding) {
		return store.BadSetup{Err: fmt.Errorf("the database's encoding is %s: the store needs UTF8", encoding)}
	}
	// pgx quotes values only under this setting. A pooler keeps it for each client.
	if pg.ParameterStatus("standard_conforming_strings") != "on" {
		if err := pg.Exec(c, `SET standard_conforming_strings = on`).Close(); err != nil {
			return err
		}
	}
	var pid int64
	var h home
	if err := conn.QueryRow(c, `SELECT pg_backend_pid(), `+homeColumns).Scan(&pid, &h.schema, &h.sameDatabase); err != nil {
		return err
	}
	d.home.Store(&h)
	if pid != int64(pg.PID()) { // a pooler makes up the process id that it tells its client
		return nil
	}
	pg.CustomData()[directKey] = true
	return pg.Exec(c, sessionSettings).Close()
}
