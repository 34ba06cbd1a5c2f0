package pgtest

import (
	"context"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
)

func TestASilentConnectionHoldsItsSessionUntilItIsEnded(t *testing.T) {
	server := Start(t)
	const lock = `SELECT pg_advisory_xact_lock(1), repeat('needle', $1::INT)`
	for name, c := range map[string]struct {
		silence func(*Proxy) <-chan struct{}
		repeats string
		waitsTo string
	}{
		"before a Sync":     {func(p *Proxy) <-chan struct{} { return p.Withhold("needle", 5) }, "1", "ClientRead"},
		"in a large answer": {func(p *Proxy) <-chan struct{} { return p.Silence(Answers, 1000) }, "2000000", "ClientWrite"},
		"at a text":         {func(p *Proxy) <-chan struct{} { return p.SilenceAt(Answers, "needle") }, "2000000", "ClientWrite"},
	} {
		t.Run(name, func(t *testing.T) {
			limit, cancel := context.WithTimeout(t.Context(), time.Minute)
			defer cancel()
			proxy := server.Proxy(t, server.Database(t))
			connect := func() *pgx.Conn {
				conn, err := pgx.Connect(limit, proxy.URL)
				must(t, err)
				t.Cleanup(func() { _ = conn.PgConn().Conn().Close() })
				return conn
			}
			victim := connect()
			socket, silent, failed := victim.PgConn().Conn(), c.silence(proxy), make(chan error, 1)
			go func() {
				failed <- victim.PgConn().ExecParams(limit, lock, [][]byte{[]byte(c.repeats)}, nil, nil, nil).Read().Err
			}()
			select {
			case <-silent:
			case err := <-failed:
				t.Fatal("no silence:", err)
			}

			other := connect()
			awaitHolders := func(want int, waitEvent string) {
				for n := -1; n != want; time.Sleep(10 * time.Millisecond) {
					must(t, other.QueryRow(limit, `SELECT COUNT(*) FROM pg_locks JOIN pg_stat_activity USING (pid)
						WHERE locktype = 'advisory' AND datname = current_database() AND wait_event LIKE $1`, waitEvent).Scan(&n))
				}
			}
			awaitHolders(1, c.waitsTo)
			must(t, socket.Close())
			if <-failed == nil {
				t.Fatal("the answer arrived")
			}
			proxy.Heal()
			time.Sleep(200 * time.Millisecond) // for the close to arrive, if it were passed on
			awaitHolders(1, c.waitsTo)
			proxy.EndSilence()
			awaitHolders(0, "%")
		})
	}
}
