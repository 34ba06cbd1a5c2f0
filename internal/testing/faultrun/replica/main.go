// Command replica is the service of the fault run and the fleet's benchmarks.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"math/rand/v2"
	"time"

	"go.uber.org/fx"

	"github.com/lastcall/lastcall/ctx"
	"github.com/lastcall/lastcall/internal/testing/faultrun"
	"github.com/lastcall/lastcall/periodic"
	"github.com/lastcall/lastcall/release"
	"github.com/lastcall/lastcall/release/postgres"
	"github.com/lastcall/lastcall/runtime"
)

var (
	url   = flag.String("store", "", "a PostgreSQL URL")
	path  = flag.String("journal", "", "the file to append to")
	load  = flag.String("load", "mixed", "mixed, endless, idle, aligned or spread")
	tasks = flag.Int("tasks", 1, "how many tasks; under the mixed load, also how many submissions a second")
)

func main() {
	flag.Parse()
	openJournals()
	runtime.Main(postgres.Store(*url), release.FromStore(), actions(), fx.Invoke(func(s *periodic.Scheduler) (err error) {
		for i := range *tasks {
			err = errors.Join(err, add(s, i))
		}
		if *load == "mixed" {
			err = errors.Join(err, s.Add(faultrun.PoisonTask, periodic.Every(time.Second), poisonTask))
		}
		return err
	}))
}

func add(s *periodic.Scheduler, i int) error {
	name := fmt.Sprint("task-", i)
	begin := func(c context.Context) error { note(c, ""); return nil }
	switch *load {
	case "endless":
		return s.Add(name, periodic.Delay(time.Hour), work(time.Hour, time.Hour))
	case "idle":
		return s.Add(name, periodic.Cron("0 0 29 2 *"), begin)
	case "aligned":
		return s.Add(name, periodic.Every(time.Second), begin)
	case "spread":
		return s.Add(name, shifted(time.Second*time.Duration(i)/time.Duration(*tasks)), begin)
	}
	const ms = time.Millisecond
	switch i % 5 {
	case 0:
		return s.Add(name, periodic.Every(100*ms), work(0, 10*ms))
	case 1:
		return s.Add(name, periodic.Delay(50*ms), work(0, 400*ms))
	case 2:
		return s.Add(name, periodic.Every(300*ms), work(0, 400*ms), periodic.Finish(), periodic.Jitter(100*ms))
	case 3:
		return s.Add(name, periodic.Cron("* * * * * *"), work(200*ms, 1500*ms))
	}
	return s.Add(faultrun.OncePrefix+name, periodic.Every(200*ms), work(0, 200*ms), periodic.AtMostOnce())
}

// work takes a random time, and fails now and then.
func work(least, most time.Duration) func(context.Context) error {
	return func(c context.Context) (err error) {
		note(c, "")
		outcome := ctx.Succeeded
		select {
		case <-c.Done():
			outcome, err = ctx.Cancelled, c.Err()
		case <-time.After(least + rand.N(most-least+1)):
			if rand.N(20) == 0 {
				outcome, err = ctx.Failed, errors.New("bad luck")
			}
		}
		note(c, outcome)
		return err
	}
}

// shifted fires once a second, at an offset.
type shifted time.Duration

func (s shifted) Next(t time.Time) time.Time {
	return t.Add(-time.Duration(s)).Truncate(time.Second).Add(time.Second + time.Duration(s))
}
