//go:build unix

// Package serve measures routes and the shutdown beside plain net/http and fx.
// The test binary is also each of the servers.
package serve

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"os/exec"
	"os/signal"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"go.uber.org/fx"

	"github.com/lastcall/lastcall/ctx"
	"github.com/lastcall/lastcall/internal/load"
	"github.com/lastcall/lastcall/internal/testing/need"
	"github.com/lastcall/lastcall/internal/testing/traffic"
	"github.com/lastcall/lastcall/periodic"
	"github.com/lastcall/lastcall/runtime"
	"github.com/lastcall/lastcall/runtime/runtimetest"
)

var answer = []byte(`{"ok":true}`)

func quick(w http.ResponseWriter, _ *http.Request) { _, _ = w.Write(answer) }

func slow(w http.ResponseWriter, r *http.Request) {
	d, _ := time.ParseDuration(r.URL.RawQuery)
	fmt.Println("accepted")
	time.Sleep(d)
	w.WriteHeader(http.StatusCreated)
}

func TestMain(m *testing.M) {
	switch os.Getenv("SERVER") {
	case "lastcall":
		runtime.Main(runtime.RouteFunc("/quick", 5*time.Second, quick), runtime.RouteFunc("/slow", 5*time.Second, slow))
	case "nethttp", "nethttp+deadline":
		mux := http.NewServeMux()
		mux.HandleFunc("/quick", quick)
		mux.HandleFunc("/slow", slow)
		c, stop := signal.NotifyContext(context.Background(), syscall.SIGTERM)
		l, err := net.Listen("tcp", "127.0.0.1:0")
		if err != nil {
			panic(err)
		}
		fmt.Printf("{\"msg\":\"listening\",\"listener\":\"http\",\"addr\":%q}\nready\n", l.Addr())
		srv := &http.Server{Handler: mux}
		if os.Getenv("SERVER") == "nethttp+deadline" { // lastcall's limits, and the least that a deadline takes
			srv.ReadHeaderTimeout, srv.ReadTimeout, srv.IdleTimeout = 10*time.Second, 30*time.Second, 11*time.Minute
			srv.Handler = http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
				c, cancel := context.WithTimeout(r.Context(), 5*time.Second)
				defer cancel()
				mux.ServeHTTP(w, r.WithContext(c))
			})
		}
		go func() { _ = srv.Serve(l) }()
		<-c.Done()
		stop()
		_ = srv.Shutdown(context.Background())
	default:
		m.Run()
	}
}

var servers = []string{"lastcall", "nethttp"}

func start(b *testing.B, server string) *runtimetest.Process {
	cmd := exec.Command(os.Args[0])
	cmd.Env = append(os.Environ(), "SERVER="+server, "LASTCALL_DRAIN=0s")
	return runtimetest.Exec(b, cmd).Ready()
}

func median(values []float64) float64 { slices.Sort(values); return values[len(values)/2] }

func ms(d time.Duration) float64 { return float64(d) / 1e6 }

// From the end of the last answer to the end of the process, over 21 shutdowns.
func BenchmarkExit(b *testing.B) {
	for _, server := range servers {
		b.Run(server, func(b *testing.B) {
			var gaps []float64
			for i := range 21 {
				p := start(b, server)
				client, _ := load.NewClient(load.Request{URL: p.URL(fmt.Sprintf("/slow?%dms", 600+25*i))})
				sent := client.Send()
				p.Await("accepted")
				p.Signal(syscall.SIGTERM)
				last, exit := client.Receive(sent), p.Wait()
				if !last.OK() || exit.Code != 0 {
					b.Fatal(last, exit)
				}
				gaps = append(gaps, ms(exit.At.Sub(last.End)))
			}
			b.ReportMetric(median(gaps), "median-ms")
			b.ReportMetric(slices.Max(gaps), "worst-ms")
			b.ReportMetric(0, "ns/op")
		})
	}
}

// Requests lost on open connections by 64 clients that never pause, over 15 shutdowns.
func BenchmarkLost(b *testing.B) {
	for _, server := range servers {
		b.Run(server, func(b *testing.B) {
			lost := 0
			for range 15 {
				p := start(b, server)
				l, err := traffic.Start(b.Context(), traffic.Options{Request: load.Request{Method: "POST", URL: p.URL("/quick"), Body: "x"}, Clients: 64, UntilRefused: true})
				if err != nil {
					b.Fatal(err)
				}
				l.Await(5000)
				p.Signal(syscall.SIGTERM)
				lost += l.Wait().Lost
				p.Wait()
			}
			b.ReportMetric(float64(lost), "lost")
			b.ReportMetric(0, "ns/op")
		})
	}
}

// From the signal to the exit with 10,000 open connections, idle for a second and more.
func BenchmarkExitWith10000Connections(b *testing.B) {
	for _, server := range servers {
		b.Run(server, func(b *testing.B) {
			p := start(b, server)
			addr := p.Addr("http")
			for range 10_000 {
				conn, err := net.Dial("tcp", addr)
				if err != nil {
					b.Fatal(err)
				}
				defer conn.Close()
				_, _ = io.WriteString(conn, "GET /quick HTTP/1.1\r\nHost: x\r\n\r\n")
				if _, err := bufio.NewReaderSize(conn, 512).ReadString('}'); err != nil {
					b.Fatal(err)
				}
			}
			time.Sleep(time.Second)
			began := time.Now()
			p.Signal(syscall.SIGTERM)
			if exit := p.Wait(); exit.Code == 0 {
				b.ReportMetric(ms(exit.At.Sub(began)), "ms")
			}
			b.ReportMetric(0, "ns/op")
		})
	}
}

// wrk against each server in turn, nine times for two seconds.
func BenchmarkThroughput(b *testing.B) {
	wrk, rate := need.Program(b, "wrk"), regexp.MustCompile(`Requests/sec:\s+([\d.]+)`)
	names, rates := []string{"lastcall", "nethttp", "nethttp+deadline"}, map[string][]float64{}
	var urls []string
	for _, name := range names {
		urls = append(urls, start(b, name).URL("/quick"))
	}
	for range 9 {
		for i, url := range urls {
			out, err := exec.Command(wrk, "-t1", "-c64", "-d2s", url).Output()
			if err != nil || strings.Contains(string(out), "Non-2xx") {
				b.Fatal(err, string(out))
			}
			perSecond, _ := strconv.ParseFloat(string(rate.FindSubmatch(out)[1]), 64)
			rates[names[i]] = append(rates[names[i]], perSecond)
		}
	}
	for name, all := range rates {
		b.ReportMetric(median(all), name+"-req/s")
	}
	b.ReportMetric(0, "ns/op")
}

type sink http.Header

func (s sink) Header() http.Header       { return http.Header(s) }
func (sink) Write(p []byte) (int, error) { return len(p), nil }
func (sink) WriteHeader(int)             {}

// The cost of one request through a router, without a socket. As under a real
// server, each request has a cancellable context of its own.
func BenchmarkRoute(b *testing.B) {
	for _, routes := range []int{1, 1000} {
		var ours *runtime.Mux
		runtimetest.Env{"LASTCALL_DRAIN": "0s"}.Start(b, fx.Populate(&ours))
		bare, deadline, timeout := http.NewServeMux(), http.NewServeMux(), http.NewServeMux()
		for i := range routes {
			pattern, h := fmt.Sprint("GET /items/", i), http.HandlerFunc(quick)
			ours.Handle(pattern, 5*time.Second, h)
			bare.Handle(pattern, h)
			deadline.Handle(pattern, ctx.Deadline(5*time.Second)(h))
			timeout.Handle(pattern, http.TimeoutHandler(h, 5*time.Second, ""))
		}
		for _, router := range []struct {
			name string
			http.Handler
		}{{"bare", bare}, {"lastcall", ours}, {"ctx.Deadline", deadline}, {"TimeoutHandler", timeout}} {
			b.Run(fmt.Sprintf("routes=%d/%s", routes, router.name), func(b *testing.B) {
				r, _ := http.NewRequest(http.MethodGet, "/items/0", nil)
				w := sink{}
				b.ReportAllocs()
				for b.Loop() {
					c, cancel := context.WithCancel(context.Background())
					router.ServeHTTP(w, r.WithContext(c))
					cancel()
				}
			})
		}
	}
}

// From the signal to the report, with this many runs to cancel and await.
func BenchmarkCancel(b *testing.B) {
	for _, n := range []int{1000, 10_000} {
		b.Run(fmt.Sprint("runs=", n), func(b *testing.B) {
			for b.Loop() {
				b.StopTimer()
				var running sync.WaitGroup
				running.Add(n)
				var s *periodic.Scheduler
				svc := runtimetest.Env{"LASTCALL_DRAIN": "0s"}.Start(b, fx.Populate(&s))
				for i := range n {
					_ = s.Add(strconv.Itoa(i), periodic.Delay(time.Second), func(c context.Context) error { running.Done(); <-c.Done(); return c.Err() })
				}
				running.Wait()
				b.StartTimer()
				if r := svc.Stop(); r.Cancelled != n || r.ExitCode != 0 {
					b.Fatal(r)
				}
			}
		})
	}
}

// Start and stop, with this many components that each have a pair of hooks.
func BenchmarkStart(b *testing.B) {
	type component struct{}
	for _, n := range []int{100, 1000} {
		var opts []fx.Option
		for i := range n {
			name := fmt.Sprintf(`name:"c%d"`, i)
			opts = append(opts,
				fx.Provide(fx.Annotate(func(lc fx.Lifecycle) *component {
					lc.Append(fx.StartStopHook(func() {}, func() {}))
					return &component{}
				}, fx.ResultTags(name))),
				fx.Invoke(fx.Annotate(func(*component) {}, fx.ParamTags(name))))
		}
		b.Run(fmt.Sprintf("components=%d/lastcall", n), func(b *testing.B) {
			for b.Loop() {
				runtimetest.Env{"LASTCALL_DRAIN": "0s"}.Start(b, opts...).Stop()
			}
		})
		b.Run(fmt.Sprintf("components=%d/fx", n), func(b *testing.B) {
			for b.Loop() {
				app := fx.New(fx.NopLogger, fx.Options(opts...))
				if app.Start(b.Context()) != nil || app.Stop(b.Context()) != nil {
					b.Fatal(app.Err())
				}
			}
		})
	}
}
