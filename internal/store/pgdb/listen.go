package pgdb

import (
	"context"
	"time"

	"github.com/jackc/pgx/v5/pgconn"
)

const pingEvery = 10 * time.Second

func (d *db) Listen(c context.Context, heard func(string)) error {
	pooled, err := d.listening.Acquire(c)
	if err != nil {
		return err
	}
	conn := pooled.Hijack()
	defer conn.Close(c)
	if !direct(conn) {
		return nil // LISTEN would stay on a session that others use next
	}
	within := func(d time.Duration, f func(context.Context) error) error {
		c, cancel := context.WithTimeout(c, d)
		defer cancel()
		return f(c)
	}
	err = within(connectTimeout, func(c context.Context) error {
		return conn.PgConn().Exec(c, `SET lock_timeout = 0; LISTEN lastcall`).Close()
	})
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
