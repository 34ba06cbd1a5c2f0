package pgdb

import (
	"context"
	"fmt"
	"strings"

	"github.com/jackc/pgx/v5"

	"github.com/lastcall/lastcall/internal/store"
)

// message is statements that go to the server as one query of the simple protocol:
//
//	BEGIN; the writes; COMMIT; the reads; the notices
//
// The server starts on a query only when it has all of it, and sends nothing
// until it has 8 KiB to send. So a connection can be cut at any byte without a
// lock being left behind. In the extended protocol, locks would wait for the
// last bytes of the request.
//
// Notices come after the commit since whatever notifies holds a server-wide lock
// until it has committed, and a transaction that wrote nothing does not wait for the disk.
type message struct {
	writes, reads, notices []store.Stmt
	committed, answered    bool // a Row has been called, if answered
}

// mayResend reports whether the last send failed for want of a lock, and left no
// trace in the database or with the caller.
func (m *message) mayResend(err error) bool {
	return hasCode(err, lockTimedOut) && !m.committed && !m.answered
}

// step is a statement of a message, with its text as it is sent.
type step struct {
	store.Stmt
	commits, optional bool
}

func (m *message) send(c context.Context, conn *pgx.Conn) error {
	steps, err := m.steps(c, conn)
	if err != nil || len(steps) == 0 {
		return err
	}
	var batch pgx.Batch
	for _, s := range steps {
		batch.Queue(s.SQL, s.Args...)
	}
	results := conn.SendBatch(c, &batch)
	var last step
	for _, last = range steps {
		if err = read(results, last.Stmt); err != nil {
			break
		}
		m.committed = m.committed || last.commits
	}
	if closeErr := results.Close(); err == nil {
		err = closeErr
	}
	switch {
	case err == nil || conn.IsClosed():
	case last.optional && !hasCode(err, readOnly): // others poll, so a notice that is refused costs only time
		return nil
	case conn.PgConn().TxStatus() != 'I':
		_ = conn.PgConn().Exec(c, `ROLLBACK`).Close() // if it fails, the pool closes the connection
	}
	return err
}

func (m *message) steps(c context.Context, conn *pgx.Conn) (steps []step, err error) {
	plain := func(sql ...string) {
		for _, sql := range sql {
			steps = append(steps, step{Stmt: store.SQL(sql)})
		}
	}
	begin := func() {
		if !direct(conn) {
			plain(transactionSettings...)
		}
	}
	add := func(stmts []store.Stmt, optional bool) {
		for _, s := range stmts {
			s.SQL, s.Args = Dialect.Bind(s)
			if direct(conn) && err == nil {
				s.SQL, err = prepare(c, conn, s)
			}
			if row := s.Row; row != nil {
				s.Row = func(r store.Row) error { m.answered = true; return row(r) }
			}
			steps = append(steps, step{Stmt: s, optional: optional})
		}
	}
	// A query is one transaction unless it says otherwise.
	if len(m.writes) > 0 && len(m.reads)+len(m.notices) > 0 {
		plain(`BEGIN`)
		begin()
		add(m.writes, false)
		steps = append(steps, step{Stmt: store.SQL(`COMMIT`), commits: true})
		if len(m.reads) > 0 {
			begin()
		}
	} else {
		begin()
		add(m.writes, false)
	}
	add(m.reads, false)
	add(m.notices, true)
	return steps, err
}

// prepare has the connection plan s once, and returns the SQL that runs that plan.
func prepare(c context.Context, conn *pgx.Conn, s store.Stmt) (string, error) {
	prepared, err := conn.Prepare(c, s.SQL, s.SQL)
	if err != nil {
		return "", err
	}
	if len(s.Args) == 0 {
		return `EXECUTE ` + prepared.Name, nil
	}
	params := make([]string, len(s.Args))
	for i := range params {
		params[i] = fmt.Sprint("$", i+1)
	}
	return `EXECUTE ` + prepared.Name + `(` + strings.Join(params, ",") + `)`, nil
}

func read(results pgx.BatchResults, s store.Stmt) error {
	rows, err := results.Query()
	if err != nil {
		return err
	}
	defer rows.Close()
	if err = s.Read(rows); s.Changed != nil {
		*s.Changed = int(rows.CommandTag().RowsAffected())
	}
	return err
}
