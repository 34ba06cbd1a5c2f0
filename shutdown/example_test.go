package shutdown_test

import (
	"context"
	"fmt"

	"go.uber.org/fx"

	"github.com/lastcall/lastcall/runtime"
	"github.com/lastcall/lastcall/shutdown"
)

func ExampleCoordinator_CloseLast() {
	report := runtime.Run(runtime.Host{}, fx.Invoke(func(sd *shutdown.Coordinator, lc fx.Lifecycle) {
		lc.Append(fx.StopHook(func() { fmt.Println("cache flushed") }))
		sd.CloseLast("pool", func(context.Context) error {
			fmt.Println("pool closed")
			return nil
		})
		sd.Stop("the example")
	}))
	fmt.Println(report)
	// Output:
	// cache flushed
	// pool closed
	// shutdown complete: exit 0 after the example
}

func ExampleCoordinator_Incomplete() {
	report := runtime.Run(runtime.Host{}, fx.Invoke(func(sd *shutdown.Coordinator) {
		sd.Incomplete("3 events were not delivered")
		sd.Stop("the example")
	}))
	fmt.Println(report.ExitCode, report.Unfinished[0].Reason)
	// Output: 1 3 events were not delivered
}
