package release_test

import (
	"context"
	"fmt"
	"os"
	"time"

	"go.uber.org/fx"

	"github.com/lastcall/lastcall/release"
	"github.com/lastcall/lastcall/runtime"
)

// The role comes from a function of the author's, and a component follows it.
func ExamplePoll() {
	env := map[string]string{"LASTCALL_ENV": "development", "LASTCALL_ADDR": "127.0.0.1:0"}
	signals := make(chan os.Signal, 1)
	runtime.Run(runtime.Host{Signals: signals, Getenv: func(name string) string { return env[name] }},
		fx.Provide(func() release.Source {
			return release.Poll(5*time.Second, func(context.Context) (release.Role, error) {
				return release.Active, nil // ask a feature flag, or the cluster
			})
		}),
		fx.Invoke(func(state *release.State) {
			state.Follow(func(role release.Role) {
				if fmt.Println(role); role == release.Active {
					signals <- os.Interrupt
				}
			})
		}))
	// Output:
	// standby
	// active
}
