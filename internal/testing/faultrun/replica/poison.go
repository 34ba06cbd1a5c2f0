package main

import (
	"context"
	"math/rand/v2"
	"os"
	"time"

	"github.com/lastcall/lastcall/ctx"
	"github.com/lastcall/lastcall/internal/testing/faultrun"
)

func poisoning() bool {
	_, err := os.Stat(*path + faultrun.PoisonFile)
	return err == nil
}

func poisonTask(c context.Context) error {
	note(c, "")
	if poisoning() {
		crash(c)
	}
	note(c, ctx.Succeeded)
	return nil
}

// crash ends the process without a shutdown, as running out of memory would.
func crash(c context.Context) {
	time.Sleep(rand.N(200 * time.Millisecond))
	note(c, faultrun.Crashed)
	os.Exit(faultrun.CrashCode)
}
