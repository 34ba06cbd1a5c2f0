// Package store is the logic that replicas share through a database, written
// once for SQLite and PostgreSQL. It links no driver: pgdb and sqlitedb
// implement [DB], and storefx puts a [Replica] into an app.
//
// # Statements
//
// [DB.Run] runs statements as one transaction and, on PostgreSQL, in one round
// trip. There are no interactive transactions, so a replica that stalls holds no
// lock; put the decision in the WHERE clause. SQL is the common subset of the two
// databases, with $1 parameters and the macros of [Dialect]. Tables are the files
// in schema/.
//
// # Time
//
// The store's clock decides what is due and what has expired. It is {now} in
// SQL and [Replica.Now] in Go, and a [Time] in both. Nothing here reads the
// replica's wall clock.
//
// # Leases
//
// A replica has one [Lease], whatever it holds. A claim is a row that names the
// lease's ID, and it dies with the lease. Take one under [Replica.MayClaim],
// write under [Live], run under [Lease.Context], and free those that are [Gone].
// Count it with [Replica.Hold], so that the lease is not released under it.
//
// # Wake-ups
//
// Add [Notify] to a transaction to wake every [Replica.Subscribe] to its topic.
// Subscribers are also woken after each renewal, which is the polling beneath.
package store

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"regexp"
	"strings"
	"sync"
	"time"
)

// DB is a database. It connects when it is first used, and is safe for
// concurrent use. Its errors never hold a password.
type DB interface {
	Dialect() *Dialect
	// Run runs the statements in order, as one transaction. After an error it
	// may or may not have been committed, and what Row was given is void.
	Run(c context.Context, stmts ...Stmt) error
	// RunUrgent is Run for the lease, and never queues behind Run.
	RunUrgent(c context.Context, stmts ...Stmt) error
	// Script runs plain SQL of several statements as one transaction.
	Script(c context.Context, sql string) error
	// Listen passes on notifications until c ends or the connection fails. It
	// passes "" once it is listening. It returns nil if it never can listen.
	Listen(c context.Context, heard func(payload string)) error
	Close() error
}

// Stmt is a statement. Args are strings, int64s, Times, bools, []byte or nil.
type Stmt struct {
	SQL  string
	Args []any
	Row  func(Row) error // called for each row of the result; may be nil
}

// Row is a row of a result.
type Row interface{ Scan(into ...any) error }

// SQL returns a statement whose result is not wanted.
func SQL(sql string, args ...any) Stmt { return Stmt{SQL: sql, Args: args} }

// Each returns s with f called for each row.
func (s Stmt) Each(f func(Row) error) Stmt {
	s.Row = f
	return s
}

// Into returns s with its row, if it has one, scanned into the pointers.
func (s Stmt) Into(into ...any) Stmt {
	return s.Each(func(r Row) error { return r.Scan(into...) })
}

// Dialect is what differs between databases. Statements use it through macros:
//
//	{now}                         the store's clock
//	{rows $2 task text, n bigint} a table x, from a parameter made by [Rows]
//	{lookup tbl t t.a = x.a}      join t by its index, once for each row so far
//	{skip locked t}               ends a SELECT: lock t's rows, pass over locked ones
//	{notify}                      the statement behind [Notify]
type Dialect struct {
	Now, Notify string
	Lookup      string // format of a table, its alias and a condition
	SkipLocked  func(table string) string
	Rows        func(param string, columns []string) string // a column is "name type"
	NowArg      func() any                                  // a last argument that Now refers to, or nil
	HasSchema   string                                      // selects whether lastcall_schema exists
	Among       string                                      // format of "is one of this SELECT's values", which runs the SELECT once
	Indexed     string                                      // a statement that keeps the rest of its transaction on indexes
	Preamble    string                                      // begins the schema

	expanded sync.Map
}

var macro = regexp.MustCompile(`\{(now|notify|rows|lookup|skip locked) ?([^}]*)\}`)

// Bind returns a statement as the database takes it, for a driver or for a
// transaction of the author's.
func (d *Dialect) Bind(s Stmt) (sql string, args []any) {
	text, ok := d.expanded.Load(s.SQL)
	if !ok {
		text = macro.ReplaceAllStringFunc(s.SQL, d.expand)
		d.expanded.Store(s.SQL, text)
	}
	if args = s.Args; d.NowArg != nil {
		args = append(args[:len(args):len(args)], d.NowArg())
	}
	return text.(string), args
}

func (d *Dialect) expand(text string) string {
	switch m := macro.FindStringSubmatch(text); m[1] {
	case "now":
		return d.Now
	case "notify":
		return d.Notify
	case "rows":
		param, columns, _ := strings.Cut(m[2], " ")
		return d.Rows(param, strings.Split(strings.Join(strings.Fields(columns), " "), ", "))
	case "lookup":
		parts := strings.SplitN(m[2], " ", 3)
		return fmt.Sprintf(d.Lookup, parts[0], parts[1], parts[2])
	default:
		return d.SkipLocked(m[2])
	}
}

// Rows encodes structs of strings, integers and bools for {rows}, which names
// columns by their JSON keys.
func Rows[T any](rows []T) string {
	if len(rows) == 0 {
		return "[]"
	}
	b, err := json.Marshal(rows)
	if err != nil {
		panic(err) // T has a field of another kind
	}
	return string(b)
}

// Text makes free text, such as an error, fit to store: valid UTF-8 without
// NULs, cut to about 2 KiB.
func Text(s string) string {
	if len(s) > 2048 {
		s = s[:2048] + "…"
	}
	return strings.ToValidUTF8(strings.ReplaceAll(s, "\x00", "\uFFFD"), "\uFFFD")
}

// Time is microseconds since the Unix epoch, by the store's clock. 0 is never.
type Time int64

// At returns the first Time that is not before t, and 0 for the zero time.
func At(t time.Time) Time {
	if t.IsZero() {
		return 0
	}
	return Time(t.Add(time.Microsecond - 1).UnixMicro())
}

// Time returns t in the local zone, and the zero time for 0.
func (t Time) Time() time.Time {
	if t == 0 {
		return time.Time{}
	}
	return time.UnixMicro(int64(t))
}

// Add returns t+d.
func (t Time) Add(d time.Duration) Time { return t + Time(d.Microseconds()) }

// Sub returns t-u.
func (t Time) Sub(u Time) time.Duration { return t.Time().Sub(u.Time()) }

// Permanent marks an error that waiting will not cure, such as a wrong password.
func Permanent(err error) error { return permanent{err} }

// IsPermanent reports whether err was marked by Permanent.
func IsPermanent(err error) bool {
	_, ok := errors.AsType[permanent](err)
	return ok
}

type permanent struct{ error }

func (p permanent) Unwrap() error { return p.error }
