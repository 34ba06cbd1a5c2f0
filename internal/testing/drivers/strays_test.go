package drivers

import (
	"context"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"runtime/pprof"
	"strings"
	"testing"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"
	_ "github.com/jackc/pgx/v5/stdlib"
	natsserver "github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	"go.opentelemetry.io/otel/exporters/otlp/otlptrace/otlptracegrpc"
	"go.opentelemetry.io/otel/exporters/otlp/otlptrace/otlptracehttp"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	collector "go.opentelemetry.io/proto/otlp/collector/trace/v1"
	"go.uber.org/fx"
	"golang.org/x/sync/errgroup"
	"golang.org/x/sync/singleflight"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/health"
	healthpb "google.golang.org/grpc/health/grpc_health_v1"

	"github.com/lastcall/lastcall/internal/testing/pgtest"
	"github.com/lastcall/lastcall/runtime"
	"github.com/lastcall/lastcall/runtime/runtimetest"
	"github.com/lastcall/lastcall/shutdown"
)

// middlewares call a handler with profiler labels of their own, or with none. The first
// is first, and has new labels each time, since it spares what is like an earlier goroutine.
var middlewares = []struct {
	name string
	call func(context.Context, func(context.Context))
}{
	{"labelled from the background", func(_ context.Context, next func(context.Context)) {
		pprof.Do(context.Background(), pprof.Labels("at", time.Now().String()), next)
	}},
	{"labelled", func(c context.Context, next func(context.Context)) { pprof.Do(c, pprof.Labels("tenant", "a"), next) }},
	{"plain", func(c context.Context, next func(context.Context)) { next(c) }},
}

// use is what a handler does. What it opens stays open until the test's cleanup.
type use func(c context.Context, t *testing.T) error

// underEachMiddleware has a service answer one request, and checks its shutdown.
func underEachMiddleware(t *testing.T, name, budget string, handle use, check func(*testing.T, shutdown.Report, string)) {
	for _, middleware := range middlewares {
		t.Run(name+"/"+middleware.name, func(t *testing.T) {
			s := runtimetest.Env{"LASTCALL_DRAIN": "0s", "LASTCALL_BUDGET": budget}.Start(t,
				runtime.RouteFunc("GET /", time.Minute, func(w http.ResponseWriter, r *http.Request) {
					middleware.call(r.Context(), func(c context.Context) {
						if err := handle(context.WithoutCancel(c), t); err != nil {
							http.Error(w, err.Error(), http.StatusInternalServerError)
						}
					})
				}))
			if res := s.Call("GET", "/", ""); res.Status != http.StatusOK {
				t.Fatalf("%+v", res)
			}
			check(t, s.Stop(), s.Output())
		})
	}
}

type traceCollector struct {
	collector.UnimplementedTraceServiceServer
}

func (traceCollector) Export(context.Context, *collector.ExportTraceServiceRequest) (*collector.ExportTraceServiceResponse, error) {
	return new(collector.ExportTraceServiceResponse), nil
}

func listen(t *testing.T) net.Listener {
	l, err := net.Listen("tcp", "127.0.0.1:0")
	must(t, err)
	return l
}

func grpcPeer(t *testing.T) (addr string) {
	l, s := listen(t), grpc.NewServer()
	healthpb.RegisterHealthServer(s, health.NewServer())
	collector.RegisterTraceServiceServer(s, traceCollector{})
	go func() { _ = s.Serve(l) }()
	t.Cleanup(s.Stop)
	return l.Addr().String()
}

func natsPeer(t *testing.T) (url string) {
	s, err := natsserver.NewServer(&natsserver.Options{Host: "127.0.0.1", Port: natsserver.RANDOM_PORT, JetStream: true, StoreDir: t.TempDir(), NoSigs: true})
	must(t, err)
	s.Start()
	t.Cleanup(s.Shutdown)
	if !s.ReadyForConnections(time.Minute) {
		t.Fatal("the NATS server did not start")
	}
	return s.ClientURL()
}

func useHTTP(peer *httptest.Server) use {
	return func(_ context.Context, t *testing.T) error {
		client := http.Client{Transport: peer.Client().Transport.(*http.Transport).Clone()}
		t.Cleanup(client.CloseIdleConnections)
		res, err := client.Get(peer.URL)
		if err != nil {
			return err
		}
		defer res.Body.Close()
		_, err = io.ReadAll(res.Body)
		return err
	}
}

// useSQL leaves a transaction and its rows open, each with its goroutine.
func useSQL(driver, url string) use {
	return func(c context.Context, t *testing.T) error {
		db := open(t, driver, url)
		db.SetConnMaxLifetime(time.Hour)
		c, cancel := context.WithCancel(c)
		t.Cleanup(cancel)
		tx, err := db.BeginTx(c, nil)
		if err == nil {
			_, err = tx.QueryContext(c, `SELECT 1`)
		}
		return err
	}
}

func usePgxpool(url string) use {
	return func(c context.Context, t *testing.T) error {
		pool, err := pgxpool.New(c, url+"&pool_min_conns=2")
		if err != nil {
			return err
		}
		t.Cleanup(pool.Close)
		return pool.Ping(c)
	}
}

// useGRPC leaves a stream open.
func useGRPC(addr string) use {
	return func(c context.Context, t *testing.T) error {
		conn, err := grpc.NewClient(addr, grpc.WithTransportCredentials(insecure.NewCredentials()))
		if err != nil {
			return err
		}
		t.Cleanup(func() { _ = conn.Close() })
		stream, err := healthpb.NewHealthClient(conn).Watch(c, new(healthpb.HealthCheckRequest))
		if err == nil {
			_, err = stream.Recv()
		}
		return err
	}
}

// useNATS leaves a subscription and a JetStream consumer, each inside its callback.
func useNATS(url string) use {
	return func(c context.Context, t *testing.T) error {
		conn, err := nats.Connect(url)
		if err != nil {
			return err
		}
		t.Cleanup(conn.Close)
		entered, subject := make(chan struct{}, 2), fmt.Sprint("orders", time.Now().UnixNano())
		callback := func() { entered <- struct{}{}; <-t.Context().Done() }
		if _, err = conn.Subscribe(subject, func(*nats.Msg) { callback() }); err != nil {
			return err
		}
		js, _ := jetstream.New(conn) // fails only for options
		if _, err = js.CreateStream(c, jetstream.StreamConfig{Name: subject, Subjects: []string{subject}, Storage: jetstream.MemoryStorage}); err != nil {
			return err
		}
		consumer, err := js.CreateConsumer(c, subject, jetstream.ConsumerConfig{})
		if err != nil {
			return err
		}
		consuming, err := consumer.Consume(func(jetstream.Msg) { callback() })
		if err != nil {
			return err
		}
		t.Cleanup(consuming.Stop)
		if _, err = js.Publish(c, subject, nil); err == nil {
			_, _ = <-entered, <-entered
		}
		return err
	}
}

func useOpenTelemetry(grpcAddr, httpURL string) use {
	return func(c context.Context, t *testing.T) error {
		overGRPC, err := otlptracegrpc.New(c, otlptracegrpc.WithEndpoint(grpcAddr), otlptracegrpc.WithInsecure())
		if err != nil {
			return err
		}
		overHTTP, err := otlptracehttp.New(c, otlptracehttp.WithEndpointURL(httpURL))
		if err != nil {
			return err
		}
		provider := sdktrace.NewTracerProvider(sdktrace.WithBatcher(overGRPC), sdktrace.WithBatcher(overHTTP))
		t.Cleanup(func() { _ = provider.Shutdown(c) })
		_, span := provider.Tracer("shop").Start(c, "order")
		span.End()
		return provider.ForceFlush(c)
	}
}

func TestALibraryFirstUsedInARequestRaisesNoAlarm(t *testing.T) {
	empty := http.HandlerFunc(func(http.ResponseWriter, *http.Request) {})
	http1, http2 := httptest.NewServer(empty), httptest.NewUnstartedServer(empty)
	defer http1.Close()
	http2.EnableHTTP2 = true
	http2.StartTLS()
	defer http2.Close()
	database, grpcAddr := pgtest.Start(t).Database(t), grpcPeer(t)

	for name, handle := range map[string]use{
		"HTTP1":         useHTTP(http1),
		"HTTP2":         useHTTP(http2),
		"sql with pgx":  useSQL("pgx", database),
		"sql with pq":   useSQL("postgres", database),
		"pgxpool":       usePgxpool(database),
		"gRPC":          useGRPC(grpcAddr),
		"NATS":          useNATS(natsPeer(t)),
		"OpenTelemetry": useOpenTelemetry(grpcAddr, http1.URL),
	} {
		underEachMiddleware(t, name, "20s", handle, func(t *testing.T, r shutdown.Report, log string) {
			if r.ExitCode != 0 || strings.Contains(log, `"goroutine"`) {
				t.Error(r)
			}
		})
	}
}

func wantOnly(function string) func(*testing.T, shutdown.Report, string) {
	return func(t *testing.T, r shutdown.Report, _ string) {
		var named []string
		for _, u := range r.Unfinished { // on a slow machine, the listener may overrun too
			if name, ok := strings.CutPrefix(u.Component, "goroutine "); ok {
				named = append(named, name)
			}
		}
		if r.ExitCode != 1 || len(named) != 1 || !strings.Contains(named[0], function) {
			t.Error(r)
		}
	}
}

func TestAStrayThatALibraryRunsIsNamed(t *testing.T) {
	silent := listen(t) // it accepts nothing, so each call to it hangs
	defer silent.Close()
	database := pgtest.Start(t).Database(t)

	for function, handle := range map[string]use{
		"http.(*Client).Do": func(_ context.Context, t *testing.T) error {
			req, err := http.NewRequestWithContext(t.Context(), http.MethodGet, "http://"+silent.Addr().String(), nil)
			go new(http.Client).Do(req) //nolint:errcheck // as an author would
			return err
		},
		"sql.(*DB).ExecContext": func(c context.Context, t *testing.T) error {
			db := open(t, "pgx", database)
			err := db.PingContext(c)
			go db.ExecContext(t.Context(), `SELECT pg_sleep(60)`) //nolint:errcheck // as an author would
			return err
		},
		"inErrgroup":     inErrgroup,
		"inSingleflight": inSingleflight,
	} {
		underEachMiddleware(t, function, "300ms", handle, wantOnly(function))
	}
}

func inErrgroup(_ context.Context, t *testing.T) error {
	new(errgroup.Group).Go(func() error { <-t.Context().Done(); return nil })
	return nil
}

func inSingleflight(_ context.Context, t *testing.T) error {
	new(singleflight.Group).DoChan("key", func() (any, error) { <-t.Context().Done(); return nil, nil })
	return nil
}

func TestAStrayOfAGRPCServerThatSkipsTheGateIsNamed(t *testing.T) {
	l := listen(t)
	server := grpc.NewServer(grpc.UnaryInterceptor(func(c context.Context, req any, _ *grpc.UnaryServerInfo, handle grpc.UnaryHandler) (any, error) {
		_ = inErrgroup(c, t)
		return handle(c, req)
	}))
	healthpb.RegisterHealthServer(server, health.NewServer())
	s := runtimetest.Env{"LASTCALL_DRAIN": "0s", "LASTCALL_BUDGET": "300ms"}.Start(t, fx.Invoke(func(sd *shutdown.Coordinator) error {
		return sd.AddListener("grpc", shutdown.Listener{Socket: l, Serve: server.Serve, Stop: func(context.Context) error { server.GracefulStop(); return nil }})
	}))
	conn, err := grpc.NewClient(l.Addr().String(), grpc.WithTransportCredentials(insecure.NewCredentials()))
	must(t, err)
	defer conn.Close()
	_, err = healthpb.NewHealthClient(conn).Check(t.Context(), new(healthpb.HealthCheckRequest))
	must(t, err)
	wantOnly("inErrgroup")(t, s.Stop(), "")
}
