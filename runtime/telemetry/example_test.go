package telemetry_test

import (
	"go.opentelemetry.io/otel"
	"go.uber.org/fx"

	"github.com/lastcall/lastcall/runtime"
	"github.com/lastcall/lastcall/runtime/admin"
	"github.com/lastcall/lastcall/runtime/telemetry"
)

func Example() {
	runtime.Main(admin.Module, telemetry.Module)
}

// A service that sets up OpenTelemetry itself hands over its provider.
func Example_ownProvider() {
	runtime.Main(admin.Module, telemetry.Module, fx.Provide(otel.GetTracerProvider))
}
