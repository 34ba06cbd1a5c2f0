package runtime_test

import (
	"bufio"
	"crypto/tls"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"testing"
	"time"

	"go.uber.org/fx"

	"github.com/lastcall/lastcall/internal/load"
	"github.com/lastcall/lastcall/internal/testing/traffic"
	"github.com/lastcall/lastcall/runtime"
	"github.com/lastcall/lastcall/runtime/runtimetest"
	"github.com/lastcall/lastcall/shutdown"
)

// socketService runs in this process, on a real port, with no drain wait.
type socketService struct {
	sd     *shutdown.Coordinator
	addr   string
	report chan shutdown.Report
}

func onSocket(tb testing.TB, opts ...fx.Option) *socketService {
	tb.Helper()
	l, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		tb.Fatal(err)
	}
	s, built := &socketService{addr: l.Addr().String(), report: make(chan shutdown.Report, 1)}, make(chan struct{})
	go func() {
		s.report <- runtime.Run(runtime.Host{Listener: l}, runtime.Defaults(func(s *runtime.Settings) { s.Shutdown.Drain = 0 }),
			fx.Populate(&s.sd), fx.Invoke(func() { close(built) }), fx.Options(opts...))
	}()
	<-built
	select {
	case <-s.sd.Started():
	case r := <-s.report:
		tb.Fatal(r)
	}
	tb.Cleanup(func() { s.sd.Stop("cleanup") })
	return s
}

func (s *socketService) stop() shutdown.Report {
	s.sd.Stop("test")
	return <-s.report
}

// lose counts the requests lost on open connections when stop comes under load.
func lose(t *testing.T, addr string, pause time.Duration, stop func()) int {
	const clients = 32
	var dialled int
	connected := make(chan struct{})
	l, err := traffic.Start(t.Context(), traffic.Options{
		Request: load.Request{Method: http.MethodPost, URL: "http://" + addr + "/", Body: "x"},
		Clients: clients, Pause: pause, UntilRefused: true,
		Observe: func(s load.Sample) {
			if s.Dialled {
				if dialled++; dialled == clients {
					close(connected)
				}
			}
		},
	})
	if err != nil {
		t.Error(err)
		return 0
	}
	<-connected
	stop()
	res := l.Wait()
	if res.Refused != clients || res.Statuses[http.StatusCreated] != res.Answered {
		t.Errorf("%+v", res)
	}
	if res.Lost > 0 {
		t.Logf("on %d connections, the first loss was: %v", res.Connections, res.FirstLoss)
	}
	return res.Lost
}

// It must not run beside a test that starts a process. Until that has executed its
// program it shares the listening socket, which then takes connections after its close.
func TestNoRequestIsLostOnAnOpenConnection(t *testing.T) {
	for _, pause := range []time.Duration{0, 500 * time.Millisecond} {
		var all sync.WaitGroup
		for range 5 {
			s := onSocket(t, runtime.RouteFunc("/", 10*time.Second, work))
			all.Go(func() {
				if n := lose(t, s.addr, pause, func() { want(t, s.stop(), 0) }); n > 0 {
					t.Errorf("with pauses up to %v, %d were lost", pause, n)
				}
			})
		}
		all.Wait()
	}
}

func TestTheSameLoadLosesRequestsToShutdown(t *testing.T) {
	srv := httptest.NewServer(http.HandlerFunc(work))
	defer srv.Close()
	if lose(t, srv.Listener.Addr().String(), 100*time.Millisecond, func() { _ = srv.Config.Shutdown(t.Context()) }) == 0 {
		t.Error("the load cannot see a loss")
	}
}

func TestConnectionsInTheAcceptQueueAreServed(t *testing.T) {
	held, release := make(chan struct{}), make(chan struct{})
	var first sync.Once
	s := onSocket(t, runtime.RouteFunc("/", 10*time.Second, work), fx.Invoke(func(s *runtime.Server) {
		s.ConnState = func(net.Conn, http.ConnState) { first.Do(func() { close(held); <-release }) } // blocks the accept loop
	}))
	var conns []rawConn
	for range 20 {
		conn, err := net.Dial("tcp", s.addr)
		if err != nil {
			t.Fatal(err)
		}
		defer conn.Close()
		conns = append(conns, rawConn{conn, bufio.NewReader(conn)})
		conns[len(conns)-1].send(t, "GET / HTTP/1.1\r\nHost: x\r\nConnection: close\r\n\r\n")
	}
	<-held
	s.sd.Stop("test")
	time.Sleep(100 * time.Millisecond) // if that is too short, the queue is accepted as usual
	close(release)
	for _, conn := range conns {
		conn.want(t, 201, true)
	}
	want(t, <-s.report, 0)
}

func TestHTTP2Drains(t *testing.T) {
	t.Parallel()
	certified := httptest.NewUnstartedServer(nil)
	certified.EnableHTTP2 = true
	certified.StartTLS()
	defer certified.Close()
	var h2c http.Protocols
	h2c.SetUnencryptedHTTP2(true)

	for scheme, tc := range map[string]struct {
		adjust    func(*runtime.Server)
		transport *http.Transport
	}{
		"https": {func(s *runtime.Server) { s.TLSConfig = &tls.Config{Certificates: certified.TLS.Certificates} }, certified.Client().Transport.(*http.Transport)},
		"http":  {func(s *runtime.Server) { s.Protocols = &h2c }, &http.Transport{Protocols: &h2c}},
	} {
		t.Run(scheme, func(t *testing.T) {
			var sd *shutdown.Coordinator
			s := onSocket(t, fx.Populate(&sd), fx.Invoke(tc.adjust), runtime.RouteFunc("/", 10*time.Second, func(w http.ResponseWriter, r *http.Request) {
				if r.URL.Path == "/last" {
					sd.Stop("test")
					time.Sleep(1200 * time.Millisecond) // longer than an idle connection is kept
				}
				_, _ = io.Copy(w, r.Body)
			}))
			for _, path := range []string{"/idle", "/last"} {
				transport := tc.transport.Clone()
				defer transport.CloseIdleConnections()
				res, err := (&http.Client{Transport: transport}).Post(scheme+"://"+s.addr+path, "", strings.NewReader("echo"))
				if err != nil {
					t.Fatal(err)
				}
				body, err := io.ReadAll(res.Body)
				if _ = res.Body.Close(); err != nil || res.ProtoMajor != 2 || string(body) != "echo" {
					t.Errorf("%s: %s %q, %v", path, res.Proto, body, err)
				}
			}
			r := <-s.report
			if want(t, r, 0); r.Stages[shutdown.Workers] > time.Second {
				t.Errorf("the listeners were not done in their stage: %v", r.Stages)
			}
		})
	}
}

func TestASecondPortDrainsToo(t *testing.T) {
	svc := runtimetest.Env{"LASTCALL_DRAIN": "0s"}.Start(t, fx.Invoke(func(sd *shutdown.Coordinator) error {
		return runtime.AddServer(sd, "internal", &http.Server{Addr: "127.0.0.1:0", Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			sd.Stop("test")
			work(w, r)
		})})
	}))
	for len(svc.Log("ready")) == 0 {
		time.Sleep(time.Millisecond)
	}
	res, err := http.Get("http://" + svc.Log("listening")[0].Fields["addr"] + "/?for=200ms")
	if err != nil {
		t.Fatal(err)
	}
	if _ = res.Body.Close(); res.StatusCode != http.StatusCreated {
		t.Error(res.Status)
	}
	want(t, svc.Wait(), 0)
}
