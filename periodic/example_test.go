package periodic_test

import (
	"context"
	"errors"
	"fmt"
	"time"

	"go.uber.org/fx"

	"github.com/lastcall/lastcall/ctx"
	"github.com/lastcall/lastcall/periodic"
	"github.com/lastcall/lastcall/runtime"
)

type Partner struct{ app fx.Shutdowner }

func NewPartner(app fx.Shutdowner) *Partner { return &Partner{app} }

func (p *Partner) Sync(c context.Context) error {
	run, _ := ctx.RunOf(c)
	fmt.Println(run.Name, "attempt", run.Attempt)
	if run.Attempt < 3 {
		return errors.New("the partner is busy")
	}
	return p.app.Shutdown()
}

func ExampleTask() {
	runtime.Run(runtime.Host{},
		runtime.Defaults(func(s *runtime.Settings) { s.Development, s.Addr = true, ":0" }),
		fx.Provide(NewPartner),
		periodic.Task("partner-sync", periodic.Cron("30 2 29 2 *"), (*Partner).Sync,
			periodic.Zone("Europe/Berlin"),
			periodic.RunAtStart(),
			periodic.Timeout(time.Minute),
			periodic.Retry(5, time.Millisecond),
		),
	)
	// Output:
	// partner-sync attempt 1
	// partner-sync attempt 2
	// partner-sync attempt 3
}

func ExampleScheduler_Add() {
	runtime.Run(runtime.Host{}, fx.Invoke(func(s *periodic.Scheduler, app fx.Shutdowner) error {
		for _, tenant := range []string{"acme", "globex"} {
			sync := func(context.Context) error { return nil }
			if err := s.Add("sync-"+tenant, periodic.Every(time.Hour), sync, periodic.Jitter(time.Hour)); err != nil {
				return err
			}
		}
		for _, task := range s.Tasks() {
			fmt.Println(task.Name)
		}
		return app.Shutdown()
	}))
	// Output:
	// sync-acme
	// sync-globex
}
