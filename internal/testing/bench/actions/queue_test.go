// Package actions measures actions beside River, on one PostgreSQL that flushes
// its commits, with the same concurrency.
package actions

import (
	"context"
	"fmt"
	"log/slog"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/riverqueue/river"
	"github.com/riverqueue/river/riverdriver/riverpgxv5"
	"github.com/riverqueue/river/rivermigrate"
	"go.uber.org/fx"

	"github.com/lastcall/lastcall/release/action"
	"github.com/lastcall/lastcall/release/postgres"
	"github.com/lastcall/lastcall/runtime/runtimetest"
)

const (
	concurrency = 100
	connections = "pool_max_conns=16"
)

type job struct{ N int }

func (job) Kind() string { return "job" }

// queue is a running client. Without a function to work with, it only submits.
type queue struct {
	submit   func(job) error
	submitIn func(pgx.Tx, job) error
	stop     func()
}

type contender struct {
	name       string
	open       func(t testing.TB, url string, work func(job)) queue
	fill       string // SQL that adds %d waiting jobs
	unfinished string // SQL that selects whether any job is
}

var contenders = []contender{
	{
		"lastcall", openLastcall,
		`INSERT INTO lastcall_actions (id, service, kind, state, created, due, input)
			SELECT 'w' || lpad(n::text, 34, '0'), 'bench', 'job', 'pending', n, n, '{"N":1}' FROM generate_series(1, %d) n`,
		`SELECT EXISTS (SELECT FROM lastcall_actions WHERE ended IS NULL)`,
	},
	riverWith("river-default", river.Config{}),
	// The least cooldown that River allows, and its quickest rescue that lets a job run for 2 s.
	riverWith("river-tuned", river.Config{FetchCooldown: river.FetchCooldownMin, JobTimeout: 2 * time.Second, RescueStuckJobsAfter: 2 * time.Second}),
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func pool(t testing.TB, url string) *pgxpool.Pool {
	p, err := pgxpool.New(context.Background(), url)
	must(t, err)
	t.Cleanup(p.Close)
	return p
}

func openLastcall(t testing.TB, url string, work func(job)) queue {
	return openLastcallOn(t, postgres.Store(url), work)
}

func openLastcallOn(t testing.TB, store fx.Option, work func(job)) queue {
	env := runtimetest.Env{"LASTCALL_SERVICE": "bench", "LASTCALL_DRAIN": "0s"}
	if work == nil {
		env["LASTCALL_ROLE"] = "standby"
	}
	var kind *action.Kind[job, struct{}]
	run := func(_ context.Context, j job) (struct{}, error) { work(j); return struct{}{}, nil }
	svc := env.Start(t, store, action.Func("job", run, action.Concurrency(concurrency)), fx.Populate(&kind))
	submit := func(j job, opts ...action.SubmitOption) error {
		_, err := kind.Submit(t.Context(), j, opts...)
		return err
	}
	return queue{
		func(j job) error { return submit(j) },
		func(tx pgx.Tx, j job) error { return submit(j, action.InPgxTx(tx)) },
		func() { svc.Stop() },
	}
}

func riverWith(name string, base river.Config) contender {
	open := func(t testing.TB, url string, work func(job)) queue {
		c, config, driver := t.Context(), base, riverpgxv5.New(pool(t, url))
		config.Logger = slog.New(slog.DiscardHandler)
		migrator, err := rivermigrate.New(driver, &rivermigrate.Config{Logger: config.Logger})
		must(t, err)
		_, err = migrator.Migrate(c, rivermigrate.DirectionUp, nil)
		must(t, err)
		if work != nil {
			config.Queues = map[string]river.QueueConfig{river.QueueDefault: {MaxWorkers: concurrency}}
			config.Workers = river.NewWorkers()
			river.AddWorker(config.Workers, river.WorkFunc(func(_ context.Context, j *river.Job[job]) error { work(j.Args); return nil }))
		}
		client, err := river.NewClient(driver, &config)
		must(t, err)
		q := queue{
			func(j job) error { _, err := client.Insert(c, j, nil); return err },
			func(tx pgx.Tx, j job) error { _, err := client.InsertTx(c, tx, j, nil); return err },
			func() {},
		}
		if work != nil {
			must(t, client.Start(context.Background()))
			q.stop = func() { must(t, client.Stop(context.Background())) }
		}
		return q
	}
	return contender{
		name, open,
		`INSERT INTO river_job (kind, args, max_attempts, state) SELECT 'job', '{"N":1}', 25, 'available' FROM generate_series(1, %d)`,
		`SELECT EXISTS (SELECT FROM river_job WHERE state IN ('available', 'running'))`,
	}
}

// drain times n waiting jobs, from the start of the first until the end of the
// last has been stored. A nil stored counts up to the start of the nth instead.
func drain(b *testing.B, n int, open func(work func(job)) queue, stored func() bool) {
	starts := make(chan time.Time, n)
	q := open(func(job) {
		select {
		case starts <- time.Now():
		default:
		}
	})
	defer q.stop()
	first := <-starts
	for range n - 1 {
		<-starts
	}
	for stored != nil && !stored() {
		time.Sleep(time.Millisecond)
	}
	b.ReportMetric(float64(n)/time.Since(first).Seconds(), "jobs/s")
	b.ReportMetric(0, "ns/op")
}

func (c contender) filled(n int) string { return fmt.Sprintf(c.fill, n) }
