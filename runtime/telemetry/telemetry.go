// Package telemetry gives a service Prometheus metrics, and an OpenTelemetry span
// for each run of a task, action, worker, job, message, hook or closer. alerts.yml
// has rules for the metrics.
//
// Its labels are bounded however many tasks there are, and neither a store nor a
// collector that is down can hold up a scrape or spoil an exit.
package telemetry

import (
	"fmt"
	"net/http"
	"strings"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promhttp"
	"go.uber.org/fx"
	"go.uber.org/zap"

	"github.com/lastcall/lastcall/internal/overview"
	"github.com/lastcall/lastcall/runtime"
	"github.com/lastcall/lastcall/runtime/admin"
)

// Module serves /metrics on the listener of admin.Module, together with the
// default Prometheus registry. If the app provides a *prometheus.Registry, the
// metrics go there instead.
//
// Spans go to the app's trace.TracerProvider or, without one, to
// OTEL_EXPORTER_OTLP_ENDPOINT. With neither there are none.
var Module = fx.Module("telemetry", fx.Invoke(startTraces, startMetrics))

type metricsParams struct {
	fx.In
	Mux      *runtime.Mux
	Admin    *admin.Server        `optional:"true"`
	Registry *prometheus.Registry `optional:"true"`
}

func startMetrics(p metricsParams, source overview.Source) error {
	registry := p.Registry
	var served prometheus.Gatherer = registry
	if registry == nil {
		registry = prometheus.NewRegistry()
		served = prometheus.Gatherers{prometheus.DefaultGatherer, registry}
	}
	// The label "service" is taken: the Prometheus operator sets it.
	service := prometheus.Labels{"service_name": strings.ToValidUTF8(source.Release.Service(), "\uFFFD")}
	if err := prometheus.WrapRegistererWith(service, registry).Register(newCollector(source, p.Mux)); err != nil {
		return fmt.Errorf("register the metrics: %w", err)
	}

	log := source.Shutdown.Log()
	switch {
	case p.Admin != nil:
		errorLog, _ := zap.NewStdLogAt(log.With(zap.String("route", "/metrics")), zap.WarnLevel)
		p.Admin.Handle(http.MethodGet+" /metrics", promhttp.HandlerFor(served, promhttp.HandlerOpts{
			ErrorLog:            errorLog,
			ErrorHandling:       promhttp.ContinueOnError,
			MaxRequestsInFlight: 8, // a scrape needs no token, and may ask the store
		}))
	case p.Registry == nil:
		log.Warn("nothing serves the metrics: add admin.Module, or provide a *prometheus.Registry and serve it")
	}
	return nil
}
