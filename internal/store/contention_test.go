package store_test

import (
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/lastcall/lastcall/internal/store"
	"github.com/lastcall/lastcall/internal/testing/pgtest"
	"github.com/lastcall/lastcall/internal/testing/storetest"
)

func TestContentionOnPostgreSQL(t *testing.T) {
	t.Parallel()
	server := pgtest.Start(t)
	for _, c := range []struct {
		isolation string
		pooled    bool
	}{{"read committed", false}, {"repeatable read", false}, {"serializable", false}, {"serializable", true}} {
		t.Run(fmt.Sprintf("%s, pooled=%v", c.isolation, c.pooled), func(t *testing.T) {
			storetest.Suite{
				"many replicas create the schema": manyCreateTheSchema,
				"replicas end the same runs":      sameEnds,
				"other transactions keep their isolation": func(t *testing.T, p storetest.Place) {
					join(t, p, "shop", "blue")
					for range 2 { // a pooler's connections take turns
						pgtest.Exec(t, p.Address, `DO $$ BEGIN ASSERT current_setting('transaction_isolation') = '`+c.isolation+`'; END $$`)
					}
				},
			}.On(t, func(t *testing.T) storetest.Place {
				url := server.Database(t)
				name, _, _ := strings.Cut(url[strings.LastIndex(url, "/")+1:], "?")
				pgtest.Exec(t, url, `ALTER DATABASE `+name+` SET default_transaction_isolation = '`+c.isolation+`'`)
				if c.pooled {
					url = server.Pooler(t, url)
				}
				return storetest.Place{Address: url, Server: server}
			})
		})
	}
}

// sameEnds is the survivors of a crash, who all free its claims, each in an order of its own.
func sameEnds(t *testing.T, p storetest.Place) {
	r, _ := join(t, p, "shop", "blue")
	var add, forward store.TaskRound
	for i := range 500 {
		key := store.Key{Service: "shop", Name: fmt.Sprint(i)}
		add.Register = append(add.Register, store.Registration{Key: key})
		forward.Ends = append(forward.Ends, store.TaskEnd{Key: key, Token: 1, Outcome: store.Lost})
	}
	_, err := r.ExchangeTasks(t.Context(), add)
	must(t, err)
	must(t, r.DB.Run(t.Context(), store.SQL(`UPDATE lastcall_tasks SET token = 1, holder = 'gone'`)))

	backward := store.TaskRound{Ends: slices.Clone(forward.Ends)}
	slices.Reverse(backward.Ends)
	var wg sync.WaitGroup
	for _, round := range []store.TaskRound{forward, backward, forward} {
		wg.Go(func() {
			for range 10 {
				if _, err := r.ExchangeTasks(t.Context(), round); err != nil {
					t.Error(err)
					return
				}
			}
		})
	}
	wg.Wait()
	if n := value[int](t, r.DB, `SELECT COUNT(*) FROM lastcall_runs`); n != len(forward.Ends) {
		t.Errorf("the history has %d runs", n)
	}
}
