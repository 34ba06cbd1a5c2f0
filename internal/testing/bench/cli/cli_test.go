// Package cli times the lastcall command as a whole process.
package cli

import (
	"context"
	"fmt"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"go.uber.org/fx"

	"github.com/lastcall/lastcall/internal/store"
	"github.com/lastcall/lastcall/internal/testing/pgtest"
	"github.com/lastcall/lastcall/internal/testing/storetest"
	"github.com/lastcall/lastcall/periodic"
	"github.com/lastcall/lastcall/release"
	"github.com/lastcall/lastcall/release/action"
	"github.com/lastcall/lastcall/runtime/runtimetest"
)

func program(b *testing.B) string {
	b.Chdir("../../../..")
	return runtimetest.Build(b, "./cmd/lastcall")
}

func command(b *testing.B, name, stdin, program string, args ...string) {
	b.Run(name, func(b *testing.B) {
		for b.Loop() {
			cmd := exec.Command(program, args...)
			cmd.Stdin = strings.NewReader(stdin)
			if out, err := cmd.CombinedOutput(); err != nil {
				b.Fatalf("%v: %.500s", err, out)
			}
		}
	})
}

const workload = `---
apiVersion: apps/v1
kind: Deployment
metadata: {name: shop-%d}
spec:
  replicas: 3
  template:
    spec:
      containers:
        - name: shop
          image: shop
          env: [{name: LASTCALL_BUDGET, value: 15s}]
          readinessProbe: {httpGet: {path: /ready, port: 8080}}
`

func BenchmarkOffline(b *testing.B) {
	lastcall := program(b)
	command(b, "next/n=5", "", lastcall, "next", "30 2 * * *", "--zone", "America/New_York")
	command(b, "next/n=10000", "", lastcall, "next", "30 2 * * *", "--zone", "America/New_York", "-n", "10000")
	for _, n := range []int{1, 1000, 10_000} {
		var manifests strings.Builder
		for i := range n {
			fmt.Fprintf(&manifests, workload, i)
		}
		command(b, fmt.Sprint("chart/workloads=", n), manifests.String(), lastcall, "chart", "check", "-")
	}
}

// The store has this many tasks, and as many finished actions.
func BenchmarkStore(b *testing.B) {
	lastcall, server := program(b), pgtest.Start(b)
	for _, n := range []int{10, 10_000} {
		for _, p := range []storetest.Place{{Address: filepath.Join(b.TempDir(), "store.db")}, {Address: server.Database(b), Server: server}} {
			b.Run(fmt.Sprintf("rows=%d/%s", n, map[bool]string{true: "sqlite", false: "postgres"}[p.Server == nil]), func(b *testing.B) {
				fill(b, p, n)
				for _, args := range [][]string{{"status"}, {"actions"}, {"promote", "dev"}} {
					command(b, args[0], "", lastcall, append(args, "--store", p.Address)...)
				}
			})
		}
	}
}

func fill(b *testing.B, p storetest.Place, n int) {
	var (
		tasks *periodic.Scheduler
		kind  *action.Kind[int, int]
	)
	runtimetest.Env{"LASTCALL_SERVICE": "shop", "LASTCALL_DRAIN": "0s"}.Start(b, p.Option(), release.FromStore(), fx.Populate(&tasks, &kind),
		action.Func("echo", func(_ context.Context, i int) (int, error) { return i, nil }))
	db := p.Open(b)
	if _, err := store.Promote(b.Context(), db, "shop", "dev", true); err != nil {
		b.Fatal(err)
	}
	for i := range n {
		if _, err := kind.Submit(b.Context(), i); err != nil {
			b.Fatal(err)
		}
		if err := tasks.Add(fmt.Sprint("task-", i), periodic.Delay(24*time.Hour), func(context.Context) error { return nil }); err != nil {
			b.Fatal(err)
		}
	}
	storetest.Eventually(b, "everything has run", func() (done bool) {
		_ = db.Run(b.Context(), store.SQL(`SELECT (SELECT COUNT(*) FROM lastcall_runs) = $1 AND
			(SELECT COUNT(*) FROM lastcall_actions WHERE state = 'succeeded') = $1`, int64(n)).Into(&done))
		return done
	})
}
