package ctx_test

import (
	"context"
	"fmt"
	"net/http"
	"net/http/httptest"
	"time"

	"go.uber.org/zap"

	"github.com/lastcall/lastcall/ctx"
)

func ExampleDeadline() {
	slow := http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		<-r.Context().Done()
		fmt.Println(context.Cause(r.Context()))
	})
	w := httptest.NewRecorder()
	ctx.Deadline(time.Millisecond)(slow).ServeHTTP(w, httptest.NewRequest(http.MethodGet, "/", nil))
	fmt.Println(w.Code)
	// Output:
	// context deadline exceeded
	// 504
}

// A unit test can give a task the context that the scheduler would.
func ExampleWithRun() {
	c := ctx.WithRun(context.Background(), zap.NewExample(), ctx.Run{Name: "items-sync", ID: 0xc0ffee, Attempt: 1})

	run, _ := ctx.RunOf(c)
	ctx.Logger(c).Info("syncing", zap.Int("attempt", run.Attempt))
	// Output: {"level":"info","msg":"syncing","task":"items-sync","run":"0000000000c0ffee","attempt":1}
}
