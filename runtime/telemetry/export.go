package telemetry

import (
	"context"
	"errors"
	"fmt"
	"net/url"
	"strings"
	"time"

	"go.opentelemetry.io/otel"
	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/exporters/otlp/otlptrace/otlptracegrpc"
	"go.opentelemetry.io/otel/exporters/otlp/otlptrace/otlptracehttp"
	"go.opentelemetry.io/otel/sdk/resource"
	sdk "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/trace"
	"go.uber.org/zap"

	"github.com/lastcall/lastcall/internal/env"
	"github.com/lastcall/lastcall/internal/overview"
)

// newProvider returns nil unless the environment asks for spans.
func newProvider(getenv env.Source, source overview.Source) (trace.TracerProvider, error) {
	next, err := newExporter(getenv)
	if next == nil || err != nil {
		return nil, err
	}
	// The error is of a malformed OTEL_RESOURCE_ATTRIBUTES, whose other pairs still count.
	about, _ := resource.New(context.Background(), resource.WithTelemetrySDK(), resource.WithAttributes(
		attribute.String("service.name", source.Release.Service()),
		attribute.String("service.version", source.Release.Name()),
	), resource.WithFromEnv())

	exited, exit := context.WithCancel(context.Background())
	provider := sdk.NewTracerProvider(sdk.WithResource(about),
		sdk.WithBatcher(&exporter{SpanExporter: next, exited: exited, log: source.Shutdown.Log()}))
	source.Shutdown.AtExit(func(c context.Context) {
		defer exit()
		defer context.AfterFunc(c, exit)()
		_ = provider.Shutdown(context.WithoutCancel(c)) // prompt once exports are cut
	})
	// Instrumented libraries use the global provider, unless the author has set one.
	if _, set := otel.GetTracerProvider().(*sdk.TracerProvider); !set {
		otel.SetTracerProvider(provider)
	}
	return provider, nil
}

// newExporter reads where spans go. The exporters read the rest of their
// variables, such as headers and certificates, themselves.
func newExporter(getenv env.Source) (sdk.SpanExporter, error) {
	var base, full *url.URL
	var disabled, grpc bool
	chosen, protocol := strings.TrimSpace(getenv("OTEL_TRACES_EXPORTER")), env.Either("http/protobuf", "grpc")
	if err := env.Read(getenv, "OTEL_SDK_DISABLED", &disabled, env.Either("false", "true")); err != nil || disabled || strings.EqualFold(chosen, "none") {
		return nil, err
	}
	if err := errors.Join(
		readEndpoint(getenv, "OTEL_EXPORTER_OTLP_ENDPOINT", &base),
		readEndpoint(getenv, "OTEL_EXPORTER_OTLP_TRACES_ENDPOINT", &full),
	); err != nil || base == nil && full == nil {
		return nil, err
	}
	if err := errors.Join(
		env.Read(getenv, "OTEL_EXPORTER_OTLP_PROTOCOL", &grpc, protocol),
		env.Read(getenv, "OTEL_EXPORTER_OTLP_TRACES_PROTOCOL", &grpc, protocol),
	); err != nil {
		return nil, err
	}
	if full == nil {
		full = base.JoinPath("v1", "traces")
	}
	if grpc {
		return otlptracegrpc.New(context.Background(), otlptracegrpc.WithEndpointURL(full.String()))
	}
	return otlptracehttp.New(context.Background(), otlptracehttp.WithEndpointURL(full.String()))
}

// readEndpoint keeps the value out of its error, since a URL can hold a password.
func readEndpoint(getenv env.Source, name string, into **url.URL) error {
	err := env.Read(getenv, name, into, url.Parse)
	if u := *into; err != nil || u != nil && (u.Host == "" || u.Scheme != "http" && u.Scheme != "https") {
		return fmt.Errorf("%s: want a URL such as http://collector:4318", name)
	}
	return nil
}

// exporter cuts exports at the exit, and reports failures in the service's log.
type exporter struct {
	sdk.SpanExporter
	exited context.Context
	log    *zap.Logger

	// The batch processor exports one batch at a time.
	lost   int
	warned time.Time
}

func (e *exporter) ExportSpans(c context.Context, batch []sdk.ReadOnlySpan) error {
	c, cancel := context.WithCancel(c)
	defer cancel()
	defer context.AfterFunc(e.exited, cancel)()
	if err := e.SpanExporter.ExportSpans(c, batch); err != nil {
		if e.lost += len(batch); time.Since(e.warned) >= time.Minute {
			e.log.Warn("the collector did not take some spans", zap.Int("spans", e.lost), zap.Error(err))
			e.lost, e.warned = 0, time.Now()
		}
	}
	return nil
}
