//go:build unix

package clients

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptrace"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/lastcall/lastcall/internal/testing/contract"
	"github.com/lastcall/lastcall/internal/testing/need"
	"github.com/lastcall/lastcall/runtime"
	"github.com/lastcall/lastcall/runtime/runtimetest"
	"github.com/lastcall/lastcall/shutdown"
)

const clients = 32

// post has clients send bodies that cannot be sent twice, from before stop is called
// until it has returned or a request fails. It returns the errors of those that had
// left the client, and logs any other but a refused connection.
func post(t *testing.T, client *http.Client, url string, stop func()) (lost []string) {
	var answered, ended sync.WaitGroup
	var stopped atomic.Bool
	var mu sync.Mutex
	answered.Add(clients)
	for range clients {
		ended.Go(func() {
			first := sync.OnceFunc(answered.Done)
			defer first()
			var sent atomic.Bool
			c := httptrace.WithClientTrace(t.Context(), &httptrace.ClientTrace{WroteHeaders: func() { sent.Store(true) }})
			var err error
			for ; err == nil && !stopped.Load(); first() {
				sent.Store(false)
				err = postOnce(c, client, url)
			}
			mu.Lock()
			defer mu.Unlock()
			if err != nil && sent.Load() {
				lost = append(lost, err.Error())
			} else if err != nil && !errors.Is(err, syscall.ECONNREFUSED) {
				t.Log("not sent:", err)
			}
		})
	}
	answered.Wait()
	stop()
	stopped.Store(true)
	ended.Wait()
	return lost
}

func postOnce(c context.Context, client *http.Client, url string) error {
	req, _ := http.NewRequestWithContext(c, http.MethodPost, url, struct{ io.Reader }{strings.NewReader("payment")})
	res, err := client.Do(req)
	if err != nil {
		return err
	}
	defer res.Body.Close()
	if body, _ := io.ReadAll(res.Body); string(body) != "payment" {
		return errors.New(res.Status)
	}
	return nil
}

func echo(w http.ResponseWriter, r *http.Request) { _, _ = io.Copy(w, r.Body) }

func shutdowns() int {
	if os.Getenv("LONG_TESTS") == "true" {
		return 50
	}
	return 3
}

// loseNothing stops services under load, five at a time, since they mostly wait. All five
// are prepared first: a process that is being started shares every listening socket,
// which then takes connections after its close.
func loseNothing(t *testing.T, prepare func(*testing.T) (s *onSocket, client *http.Client, url string)) {
	for left := shutdowns(); left > 0; left -= 5 {
		t.Run("", func(t *testing.T) {
			var all sync.WaitGroup
			prepared := make(chan struct{})
			defer all.Wait()
			defer close(prepared)
			for range min(left, 5) {
				s, client, url := prepare(t)
				all.Go(func() {
					<-prepared
					defer client.CloseIdleConnections()
					var r shutdown.Report
					if lost := post(t, client, url, func() { r = s.stop() }); len(lost) > 0 || r.ExitCode != 0 {
						t.Errorf("%v, and %d were lost: %q", r, len(lost), lost)
					}
				})
			}
		})
	}
}

func listenFor(t *testing.T, tr contract.Transport) *onSocket {
	return listen(t, shutdown.Settings{Budget: time.Minute}, tr.Serve(), runtime.RouteFunc("/", time.Minute, echo))
}

func TestNoRequestIsLostOnHTTP2(t *testing.T) {
	for _, tr := range []contract.Transport{contract.H2C, contract.HTTP2OverTLS} {
		t.Run(tr.Name, func(t *testing.T) {
			loseNothing(t, func(t *testing.T) (*onSocket, *http.Client, string) {
				s := listenFor(t, tr)
				return s, tr.Client(s.dial), tr.URL("/")
			})
		})
	}
}

// Nothing that was sent is sent again: only a refused connection goes to the other replica.
const haproxyConfig = `global
	nbthread 1
	maxconn 200
defaults
	mode http
	retries 3
	retry-on conn-failure
	option redispatch 1
	http-reuse always
	timeout connect 1m
	timeout client 1m
	timeout server 1m
listen shop
	bind fd@3
	balance roundrobin
	server stops %s proto h2
	server stays %s proto h2
`

func TestNoRequestIsLostOnHTTP2BehindHAProxy(t *testing.T) {
	need.Long(t)
	program := need.HAProxy(t)
	other := listenFor(t, contract.H2C)
	loseNothing(t, func(t *testing.T) (*onSocket, *http.Client, string) {
		s := listenFor(t, contract.H2C)
		l, err := net.ListenTCP("tcp", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)})
		must(t, err)
		defer l.Close()
		socket, err := l.File()
		must(t, err)
		defer socket.Close()
		config := filepath.Join(t.TempDir(), "config")
		must(t, os.WriteFile(config, fmt.Appendf(nil, haproxyConfig, s.addr, other.addr), 0o600))
		cmd := exec.Command(program, "-db", "-f", config)
		cmd.ExtraFiles = []*os.File{socket}
		runtimetest.Exec(t, cmd)

		client := contract.HTTP1.Client(func(c context.Context, network, _ string) (net.Conn, error) {
			return new(net.Dialer).DialContext(c, network, l.Addr().String())
		})
		client.Timeout, client.Transport.(*http.Transport).MaxIdleConnsPerHost = time.Minute, clients
		return s, client, contract.HTTP1.URL("/")
	})
}

func TestHTTP2RefusesAProhibitedCipher(t *testing.T) {
	s := listenFor(t, contract.HTTP2OverTLS)
	for suite, served := range map[uint16]bool{tls.TLS_ECDHE_RSA_WITH_AES_128_GCM_SHA256: true, tls.TLS_ECDHE_RSA_WITH_AES_128_CBC_SHA: false} {
		client := contract.HTTP2OverTLS.Client(s.dial)
		defer client.CloseIdleConnections()
		config := client.Transport.(*http.Transport).TLSClientConfig
		config.MaxVersion, config.CipherSuites = tls.VersionTLS12, []uint16{suite}
		if err := postOnce(t.Context(), client, contract.HTTP2OverTLS.URL("/")); (err == nil) != served {
			t.Errorf("%s: %v", tls.CipherSuiteName(suite), err)
		}
	}
}
