package telemetry_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	sdk "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/sdk/trace/tracetest"
	"go.opentelemetry.io/otel/trace"
	collector "go.opentelemetry.io/proto/otlp/collector/trace/v1"
	"go.uber.org/fx"
	"go.uber.org/goleak"
	"google.golang.org/grpc"
	"google.golang.org/protobuf/proto"

	"github.com/lastcall/lastcall/periodic"
	"github.com/lastcall/lastcall/runtime/runtimetest"
	"github.com/lastcall/lastcall/runtime/worker"
	"github.com/lastcall/lastcall/shutdown"
)

// recorded gives the app a provider that sends nothing unless it is flushed.
func recorded(t *testing.T) (fx.Option, func() []string) {
	sent := tracetest.NewInMemoryExporter()
	provider := sdk.NewTracerProvider(sdk.WithBatcher(sent, sdk.WithBatchTimeout(time.Hour)))
	t.Cleanup(func() { _ = provider.Shutdown(context.Background()) })
	return fx.Provide(func() trace.TracerProvider { return provider }), func() (all []string) {
		for _, s := range sent.GetSpans() {
			outcome := "child"
			if !s.Parent.IsValid() {
				outcome = s.Attributes[len(s.Attributes)-1].Value.AsString()
			}
			all = append(all, strings.TrimSpace(fmt.Sprint(s.Name, " ", outcome, " ", s.Status.Description)))
		}
		slices.Sort(all)
		return all
	}
}

func TestSpansAreFlushedAfterTheLastRun(t *testing.T) {
	for _, stuckCloser := range []bool{false, true} {
		synctest.Test(t, func(t *testing.T) {
			provider, spans := recorded(t)
			s := runtimetest.Start(t, modules, provider,
				periodic.Func("bad", periodic.Delay(time.Hour), fail),
				periodic.Func("cut", periodic.Delay(time.Hour), sleep(time.Hour)),
				periodic.Func("last", periodic.Delay(time.Hour), func(c context.Context) error {
					_, span := trace.SpanFromContext(c).TracerProvider().Tracer("app").Start(c, "query")
					defer span.End()
					return sleep(10100 * time.Millisecond)(c)
				}, periodic.Finish()),
				fx.Invoke(func(sd *shutdown.Coordinator) {
					if stuckCloser {
						sd.CloseLast("pool", func(context.Context) error { <-t.Context().Done(); return nil })
					}
				}))
			s.Advance(time.Second)
			report := s.Stop()
			want := []string{"query child", "task bad failed no", "task cut cancelled", "task last succeeded"}
			if got := spans(); !slices.Equal(got, want) || (report.ExitCode == 1) != stuckCloser {
				t.Errorf("spans %q after %v", got, report)
			}
		})
	}
}

// sink is a collector for both protocols.
type sink struct {
	collector.UnimplementedTraceServiceServer
	got chan string
}

func (s *sink) Export(_ context.Context, r *collector.ExportTraceServiceRequest) (*collector.ExportTraceServiceResponse, error) {
	s.got <- r.String()
	return new(collector.ExportTraceServiceResponse), nil
}

func (s *sink) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	var request collector.ExportTraceServiceRequest
	if body, _ := io.ReadAll(r.Body); r.URL.Path != "/v1/traces" || proto.Unmarshal(body, &request) != nil {
		w.WriteHeader(http.StatusBadRequest)
		return
	}
	_, _ = s.Export(r.Context(), &request)
}

// runOnce stops a service during its only run, which fails with text that is not UTF-8.
func runOnce(t *testing.T, endpoint, protocol string, opts ...fx.Option) *runtimetest.Service {
	t.Helper()
	began := make(chan struct{})
	var sd *shutdown.Coordinator
	s := runtimetest.Env{
		"OTEL_EXPORTER_OTLP_ENDPOINT": endpoint, "OTEL_EXPORTER_OTLP_PROTOCOL": protocol,
		"LASTCALL_SERVICE": "shop", "LASTCALL_DRAIN": "0s",
	}.Start(t, modules, fx.Options(opts...), fx.Populate(&sd), periodic.Func("sync", periodic.Delay(time.Hour), func(context.Context) error {
		close(began)
		<-sd.Stopping()
		return errors.New("bad \xff")
	}, periodic.Finish()))
	<-began
	if report := s.Stop(); report.ExitCode != 0 {
		t.Error(report)
	}
	return s
}

func listen(t *testing.T) net.Listener {
	t.Helper()
	l, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { l.Close() })
	return l
}

func TestSpansReachACollector(t *testing.T) {
	s := &sink{got: make(chan string, 10)}
	web, rpc, socket := httptest.NewServer(s), grpc.NewServer(), listen(t)
	collector.RegisterTraceServiceServer(rpc, s)
	go func() { _ = rpc.Serve(socket) }()
	defer web.Close()
	defer rpc.Stop()
	for protocol, endpoint := range map[string]string{"": web.URL + "/", "grpc": "http://" + socket.Addr().String()} {
		// The hook waits for the span, since a busy machine can use up the exit's second.
		runOnce(t, endpoint, protocol, fx.Invoke(func(lc fx.Lifecycle) {
			lc.Append(fx.StopHook(func() {
				text := <-s.got
				if !strings.Contains(text, `"task `) { // the span of this hook, in the service before
					text = <-s.got
				}
				if !strings.Contains(text, `"task sync"`) || !strings.Contains(text, `"shop"`) {
					t.Errorf("over %q the collector got: %s", protocol, text)
				}
			}))
		}))
	}
}

func TestACollectorThatNeverAnswers(t *testing.T) {
	defer goleak.VerifyNone(t, goleak.IgnoreCurrent())
	for _, protocol := range []string{"http/protobuf", "grpc"} {
		s := runOnce(t, "http://"+listen(t).Addr().String(), protocol)
		if log := s.Log(""); len(s.Log("the collector did not take some spans")) != 1 || log[len(log)-1].Msg != "shutdown complete" {
			t.Errorf("over %s, want one warning and then the report", protocol)
		}
	}
}

func TestExportSettings(t *testing.T) {
	for want, env := range map[string]runtimetest.Env{
		"OTEL_EXPORTER_OTLP_ENDPOINT: want a URL": {"OTEL_EXPORTER_OTLP_ENDPOINT": "user:secret@localhost:4318"},
		"want http/protobuf or grpc":              {"OTEL_EXPORTER_OTLP_ENDPOINT": "http://localhost", "OTEL_EXPORTER_OTLP_PROTOCOL": "udp"},
		"exit 0":                                  {"OTEL_EXPORTER_OTLP_ENDPOINT": "unread", "OTEL_SDK_DISABLED": "TRUE"},
		"exit 0 ":                                 {"OTEL_EXPORTER_OTLP_ENDPOINT": "unread", "OTEL_TRACES_EXPORTER": "none"},
	} {
		synctest.Test(t, func(t *testing.T) {
			s := env.Launch(t, modules)
			s.Advance(time.Second)
			if report := s.Stop().String(); !strings.Contains(report, want) || strings.Contains(s.Output(), "secret") {
				t.Errorf("%v: %s", env, report)
			}
		})
	}
}

func TestAWorkersSpanIsNoParent(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		provider, spans := recorded(t)
		runtimetest.Start(t, modules, provider, worker.Func("feed", func(c context.Context) error {
			if trace.SpanContextFromContext(c).IsValid() {
				t.Error("all that the worker does would be one trace")
			}
			return sleep(time.Hour)(c)
		})).Stop()
		if got := spans(); !slices.Equal(got, []string{"worker feed cancelled"}) {
			t.Errorf("spans %q", got)
		}
	})
}
