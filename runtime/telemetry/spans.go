package telemetry

import (
	"context"
	"time"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/codes"
	"go.opentelemetry.io/otel/trace"
	"go.uber.org/fx"

	"github.com/lastcall/lastcall/ctx"
	"github.com/lastcall/lastcall/internal/env"
	"github.com/lastcall/lastcall/internal/overview"
	"github.com/lastcall/lastcall/internal/valid"
	"github.com/lastcall/lastcall/internal/work"
	"github.com/lastcall/lastcall/shutdown"
)

const flushInterval = 250 * time.Millisecond

type tracesParams struct {
	fx.In
	Getenv   env.Source
	Provider trace.TracerProvider `optional:"true"`
}

func startTraces(p tracesParams, source overview.Source) error {
	provider := p.Provider
	if provider == nil {
		var err error
		if provider, err = newProvider(p.Getenv, source); provider == nil {
			return err
		}
	}
	if f, ok := provider.(flusher); ok {
		flushWhileStopping(source.Shutdown, f)
	}
	source.Engine().Observe(spans{provider.Tracer("github.com/lastcall/lastcall")})
	return nil
}

type flusher interface{ ForceFlush(context.Context) error }

// flushWhileStopping flushes at the exit, and all through the shutdown as well,
// since a stuck closer leaves no time at the exit.
func flushWhileStopping(sd *shutdown.Coordinator, f flusher) {
	c, cancel := context.WithCancel(context.Background())
	exiting, exit := context.WithCancel(c)
	done := make(chan struct{})
	go func() {
		defer close(done)
		<-sd.Stopping()
		for last := false; !last; _ = f.ForceFlush(c) { // the exporter reports its own failures
			last = !work.Sleep(exiting, flushInterval, nil)
		}
	}()
	sd.AtExit(func(limit context.Context) {
		defer cancel()
		defer context.AfterFunc(limit, cancel)()
		exit()
		<-done
	})
}

// spans gives each run a span, which covers its retries.
type spans struct{ tracer trace.Tracer }

func (s spans) Observe(c context.Context, run ctx.Run) (context.Context, func(ctx.Outcome, error)) {
	attributes := []attribute.KeyValue{
		attribute.String("lastcall."+run.Kind, valid.Text(run.Name)), // invalid UTF-8 would fail the whole batch
		attribute.Stringer("lastcall.run", run.ID),
		attribute.Int("lastcall.attempt", run.Attempt),
		attribute.String("lastcall.slot", run.Slot.UTC().Format(time.RFC3339Nano)),
	}
	if run.Token != 0 {
		attributes = append(attributes, attribute.Int64("lastcall.token", run.Token))
	}
	inSpan, span := s.tracer.Start(c, run.Kind+" "+valid.Text(run.Name), trace.WithAttributes(attributes...))
	if run.Kind != work.Worker.String() { // all that a worker ever does would be one trace
		c = inSpan
	}
	return c, func(outcome ctx.Outcome, err error) {
		span.SetAttributes(attribute.String("lastcall.outcome", string(outcome)))
		if outcome == ctx.Failed || outcome == ctx.TimedOut {
			span.SetStatus(codes.Error, work.Text(err))
		}
		span.End()
	}
}
