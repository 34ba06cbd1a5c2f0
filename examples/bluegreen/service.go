package main

import (
	"context"
	"fmt"
	"strings"
	"time"

	"github.com/lastcall/lastcall/ctx"
	"github.com/lastcall/lastcall/periodic"
	"github.com/lastcall/lastcall/release"
	"github.com/lastcall/lastcall/release/postgres"
	"github.com/lastcall/lastcall/release/sqlite"
	"github.com/lastcall/lastcall/runtime"
)

// serve is one replica. It is all that a service has to write.
func serve(address string) {
	store := sqlite.Store(address)
	if strings.Contains(address, "://") {
		store = postgres.Store(address)
	}
	runtime.Main(
		store,
		release.FromStore(),
		periodic.Func("report", periodic.Every(time.Second), report),
	)
}

func report(c context.Context) error {
	run, _ := ctx.RunOf(c)
	say := func(what string) {
		fmt.Printf("%s slot %s, token %d\n", what, run.Slot.Format(time.TimeOnly), run.Token)
	}
	say("begins")
	select {
	case <-time.After(600 * time.Millisecond):
		say("finishes")
		return nil
	case <-c.Done():
		say("hands back")
		return c.Err()
	}
}
