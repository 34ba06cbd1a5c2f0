// Package shop stands in for the service behind each router.
package shop

import (
	"context"
	"time"

	"github.com/lastcall/lastcall/ctx"
)

// Work takes three seconds, unless c ends first.
func Work(c context.Context) error {
	ctx.Logger(c).Info("working")
	select {
	case <-time.After(3 * time.Second):
		return nil
	case <-c.Done():
		return c.Err()
	}
}
