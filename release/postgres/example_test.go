package postgres_test

import (
	"context"
	"os"

	"github.com/lastcall/lastcall/periodic"
	"github.com/lastcall/lastcall/release"
	"github.com/lastcall/lastcall/release/postgres"
	"github.com/lastcall/lastcall/runtime"
)

// One replica of the promoted release sends the invoices.
func ExampleStore() {
	runtime.Main(
		postgres.Store(os.Getenv("DATABASE_URL")),
		release.FromStore(),
		periodic.Func("invoices", periodic.Cron("0 6 1 * *"), func(context.Context) error { return nil }),
	)
}
