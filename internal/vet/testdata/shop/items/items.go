// Package items has no entries of its own: other packages register and call its functions.
package items

import (
	"context"

	"github.com/robfig/cron/v3"
)

var Scheduler = cron.New() // want cron: cron.New makes a second scheduler

type Items struct{}

func save(context.Context) error { return nil }

func (*Items) Sync(context.Context) error { return save(context.Background()) }

func (*Items) Commit(context.Context) error {
	return save(context.Background()) //lastcall:ignore a comment here also covers the importers
}

func Notify(c context.Context) { go save(c) }
