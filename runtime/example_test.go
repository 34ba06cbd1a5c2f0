package runtime_test

import (
	"context"
	"fmt"
	"net/http"
	"time"

	"go.uber.org/fx"

	"github.com/lastcall/lastcall/periodic"
	"github.com/lastcall/lastcall/runtime"
)

type Items struct{}

func NewItems() *Items { return &Items{} }

func (*Items) Create(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusCreated) }
func (*Items) Sync(context.Context) error                    { return nil }

func ExampleMain() {
	runtime.Main(
		fx.Provide(NewItems),
		runtime.Route("POST /items", 5*time.Second, (*Items).Create),
		periodic.Task("items-sync", periodic.Every(time.Hour), (*Items).Sync),
	)
}

func ExampleRun() {
	report := runtime.Run(runtime.Host{},
		runtime.Defaults(func(s *runtime.Settings) { s.Development, s.Addr = true, ":0" }),
		fx.Invoke(func(tasks *periodic.Scheduler, s fx.Shutdowner) error {
			return tasks.Add("once", periodic.Delay(time.Hour), func(context.Context) error { return s.Shutdown(fx.ExitCode(7)) })
		}),
	)
	fmt.Println(report)
	// Output: shutdown complete: exit 7 after fx.Shutdowner
}

func ExampleRouteFunc() {
	report := runtime.Run(runtime.Host{}, runtime.RouteFunc("GET /export", 0, http.NotFound))
	fmt.Println(report.Err)
	// Output: start failed: route "GET /export": the deadline is 0s: give a positive one, or ctx.Stream for a route without an end
}
