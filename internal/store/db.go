// Package store is what replicas share through a database. It has all of
// lastcall's SQL, behind named operations and once for SQLite and PostgreSQL. It
// links no driver: pgdb and sqlitedb implement [DB], and storefx puts a [Replica]
// into an app. Tasks are in task*.go, actions in action*.go, and each has a [Loop].
//
// # Statements
//
// [DB.Run] takes all of a transaction at once, and PostgreSQL commits it without
// another word from the replica. So a replica that stalls holds no lock; put the
// decision in the WHERE clause. SQL is the common subset of the two databases,
// with $1 parameters and the macros of [Dialect]. Tables are the files in schema/.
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
// lease's ID. It is taken and written under a lease that is [Live], and run under
// a [Hold]. When a replica dies, or cannot renew:
//
//	when                     what happens                                      where
//	a second before expiry   if it is alive, it cancels its runs               lease.go
//	the lease expires        any other replica deletes its row: it is [Gone]   renew.go
//	at once after that       another frees its claims, and counts a crash      periodic's endLost, adoptActions
//	in the next round        an active one claims the work, with a new token   taskround.go, actionround.go
//	after three in a row     the work is on trial, and may be given up         hold.go
//
// The run of an AtMostOnce task is not claimed again. A replica that was only cut
// off says so when it is back (Survived), which takes the crash off the count.
//
// # Wake-ups
//
// Add [Notify] to a transaction to wake every [Replica.Subscribe] to its topic.
// Subscribers are also woken after each renewal, which is the polling beneath.
package store

import (
	"context"
	"errors"
)

// DB is a database. It connects when it is first used, and is safe for
// concurrent use. Its errors never hold a password.
type DB interface {
	Dialect() *Dialect

	// Run runs the statements that write, in order, as one transaction, and then
	// those that begin with SELECT. The latter may see later writes of others.
	// After an error the writes may or may not have been committed, and what Row
	// was given is void.
	//
	// The writes of one call may return 8 KiB in all. PostgreSQL sends more than
	// that before it commits, and would keep its locks for a replica that does not read.
	Run(c context.Context, stmts ...Stmt) error
	// RunIn is Run in another lane than Calls.
	RunIn(c context.Context, lane Lane, stmts ...Stmt) error
	// Script runs plain SQL of several statements as one transaction.
	Script(c context.Context, sql string) error

	// Within runs a statement of at most one row in a transaction of the
	// author's, or returns ErrElsewhere. The statement names its tables after
	// {schema}, has the condition {same database}, and ends its row with
	// {transaction}; the other columns are scanned into the pointers. If there is
	// a row, ended is called, unless nil, once a write of the store's own would see
	// the transaction as over.
	Within(c context.Context, tx Tx, s Stmt, into []any, ended func()) error

	// Listen passes on notifications until c ends or the connection fails. It
	// passes "" once it is listening. It returns nil if it never can listen.
	Listen(c context.Context, heard func(payload string)) error
	Close() error
}

// Lane is a bounded set of connections. What runs in one never queues behind
// what runs in another.
type Lane int

// The lanes.
const (
	Calls  Lane = iota // what authors and operators ask for, and housekeeping
	Claims             // the rounds that claim and end runs
	Leases             // joining and renewing
)

// Tx queries one row in a transaction of the author's. Scanning a row that is
// not there gives sql.ErrNoRows.
type Tx func(c context.Context, query string, args ...any) Row

// ErrElsewhere refuses a transaction of the author's.
var ErrElsewhere = errors.New("the transaction is not on the store's database")

// Turns lets one goroutine at a time do something, in order of arrival. Make it
// with a capacity of one.
type Turns chan struct{}

// Take calls f when its turn has come, unless c ends first.
func (t Turns) Take(c context.Context, f func() error) error {
	select {
	case t <- struct{}{}:
		defer func() { <-t }()
		return f()
	case <-c.Done():
		return c.Err()
	}
}

// BadSetup marks an error that waiting will not cure, such as a wrong password.
type BadSetup struct{ Err error }

func (e BadSetup) Error() string { return e.Err.Error() }
func (e BadSetup) Unwrap() error { return e.Err }

// IsBadSetup reports whether err is or wraps a BadSetup.
func IsBadSetup(err error) bool { return errors.As(err, new(BadSetup)) }
