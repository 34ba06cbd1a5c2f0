package store_test

import (
	"context"
	"fmt"
	"path/filepath"
	"testing"

	"github.com/lastcall/lastcall/internal/store"
	"github.com/lastcall/lastcall/internal/testing/pgtest"
	"github.com/lastcall/lastcall/internal/testing/storetest"
)

// BenchmarkClaim claims and ends one task among many. The others must cost nothing.
func BenchmarkClaim(b *testing.B) {
	for _, kind := range []string{"sqlite", "postgres"} {
		for _, tasks := range []int{1, 1000, 100_000} {
			b.Run(fmt.Sprint(kind, "/tasks=", tasks), func(b *testing.B) {
				p := storetest.Place{Address: filepath.Join(b.TempDir(), "store.db")}
				if kind == "postgres" {
					p.Server = pgtest.Start(b, "fsync=on")
					p.Address = p.Server.Database(b)
				}
				r := replica(p.Open(b), "shop", "blue")
				must(b, r.Start(b.Context()))
				defer r.Close(context.Background())
				key := store.Key{Service: "shop", Name: "0"}
				exchange := func(round store.TaskRound) store.Task {
					round.Lease, round.Look = r.Lease().ID, []store.Key{key}
					a, err := r.ExchangeTasks(b.Context(), round)
					must(b, err)
					return a.Tasks[0]
				}
				var t store.Task
				var batch []store.Registration
				for i := range tasks {
					batch = append(batch, store.Registration{Key: store.Key{Service: "shop", Name: fmt.Sprint(i)}})
					if len(batch) == 500 || i == tasks-1 {
						t, batch = exchange(store.TaskRound{Register: batch}), nil
					}
				}
				for b.Loop() {
					t = exchange(store.TaskRound{Claims: []store.TaskClaim{{Key: key, Token: t.Token, Mark: t.Mark}}})
					t = exchange(store.TaskRound{Ends: []store.TaskEnd{{Key: key, Token: t.Token, Outcome: "succeeded"}}, Poll: true})
				}
				if t.Token != int64(b.N) {
					b.Fatalf("%d of %d claims were granted", t.Token, b.N)
				}
			})
		}
	}
}
