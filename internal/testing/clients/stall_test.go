package clients

import (
	"bytes"
	"context"
	"crypto/rand"
	"io"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"go.uber.org/fx"

	"github.com/lastcall/lastcall/internal/testing/contract"
	"github.com/lastcall/lastcall/internal/testing/need"
	"github.com/lastcall/lastcall/runtime"
	"github.com/lastcall/lastcall/runtime/runtimetest"
	"github.com/lastcall/lastcall/shutdown"
)

func serve(w http.ResponseWriter, r *http.Request) {
	switch r.URL.Path {
	case "/download":
		for err := error(nil); err == nil; {
			_, err = w.Write(make([]byte, 1<<20))
		}
	case "/upload":
		_, _ = io.Copy(io.Discard, r.Body)
	case "/hints":
		w.Header().Set("Link", "</style.css>; rel=preload")
		for r.Context().Err() == nil {
			w.WriteHeader(http.StatusEarlyHints)
		}
		panic(http.ErrAbortHandler) // net/http may still be reading the header of the last
	case "/slow":
		time.Sleep(14 * time.Second)
		fallthrough
	default:
		_, _ = io.WriteString(w, "a small answer")
	}
}

func every(d time.Duration, step func() error) {
	for step() == nil {
		time.Sleep(d)
	}
}

func start(t *testing.T, tr contract.Transport, opts ...fx.Option) (*runtimetest.Service, contract.Dial) {
	t.Cleanup(func() { time.Sleep(time.Minute) }) // for the clients to notice
	svc := runtimetest.Start(t, tr.Serve(), fx.Options(opts...))
	return svc, svc.Client.Transport.(*http.Transport).DialContext
}

func TestNoClientHoldsTheShutdown(t *testing.T) {
	const quiet, patience = 1200 * time.Millisecond, 5200 * time.Millisecond
	for name, tc := range map[string]struct {
		within time.Duration
		only   string // the transports that begin with this
		stall  func(*rawClient)
	}{
		"says nothing":               {quiet, "", func(c *rawClient) { c.drain() }},
		"reads nothing":              {patience, "", func(*rawClient) {}},
		"leaves small answers":       {patience, "", func(c *rawClient) { _, _ = c.request("GET", "/"), c.request("GET", "/") }},
		"leaves a download":          {patience, "", func(c *rawClient) { _ = c.request("GET", "/download") }},
		"leaves an upload":           {patience, "", func(c *rawClient) { c.drain(); _ = c.request("POST", "/upload") }},
		"leaves hints":               {patience, "", func(c *rawClient) { _ = c.request("GET", "/hints") }},
		"leaves a conversation":      {20 * time.Second, "h2", func(c *rawClient) { c.drain(); _ = c.request("PUT", "/upload") }},
		"leaves a chunked upload":    {patience, "http1", func(c *rawClient) { c.drain(); _ = c.request("PUT", "/upload") }},
		"trickles an upload":         {patience, "", func(c *rawClient) { c.drain(); _ = c.request("POST", "/upload"); every(time.Second, c.sendByte) }},
		"trickles an unwanted body":  {patience, "", func(c *rawClient) { c.drain(); _ = c.request("POST", "/"); every(time.Second/2, c.sendByte) }},
		"asks for OPTIONS *":         {3 * quiet, "", func(c *rawClient) { c.drain(); every(time.Second/2, func() error { return c.request("OPTIONS", "*") }) }},
		"trickles a header":          {patience, "http1", func(c *rawClient) { every(time.Second/2, c.sendByte) }},
		"pings":                      {quiet, "h2", func(c *rawClient) { c.drain(); every(time.Second/2, c.ping) }},
		"shuts the window on a word": {patience, "h2", func(c *rawClient) { c.drain(); _ = c.request("GET", "/"); every(10*time.Millisecond, c.ping) }},
		"trickles a download": {patience, "h2", func(c *rawClient) {
			c.drain()
			_ = c.request("GET", "/download")
			every(time.Second/2, func() error { return c.frame(windowUpdate, 0, c.stream, 0, 0, 0, 1) })
		}},
	} {
		for _, tr := range contract.Transports {
			for _, deadline := range []time.Duration{15 * time.Second, time.Hour} {
				if !strings.HasPrefix(tr.Name, tc.only) {
					continue
				}
				t.Run(name+"/"+tr.Name+"/"+deadline.String(), func(t *testing.T) {
					synctest.Test(t, func(t *testing.T) {
						svc, dial := start(t, tr, runtime.RouteFunc("/", deadline, serve))
						go tc.stall(open(t, tr, dial, 0))
						svc.Advance(0)
						if r := svc.Stop(); r.ExitCode != 0 || r.Stages[shutdown.Listeners]+r.Stages[shutdown.Workers] > tc.within {
							t.Errorf("%v, after %v", r, r.Stages)
						}
					})
				})
			}
		}
	}
}

func (c *rawClient) ping() error { return c.frame(ping, 0, 0, make([]byte, 8)...) }

func TestAClientThatIgnoresGoAwayCannotKeepStartingRequests(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		h2c := contract.H2C
		svc, dial := start(t, h2c, runtime.RouteFunc("/", 15*time.Second, serve))
		c := open(t, h2c, dial, 255)
		c.drain()
		svc.Signal(syscall.SIGTERM)
		svc.Advance(2900 * time.Millisecond)
		go every(1700*time.Millisecond, func() error { return c.request("GET", "/slow") })
		if r := svc.Wait(); r.ExitCode != 0 {
			t.Error(r)
		}
	})
}

func TestADownloadThatKeepsMoving(t *testing.T) {
	for deadline, code := range map[time.Duration]int{20 * time.Second: 0, time.Minute: 1} {
		for _, tr := range contract.Transports {
			t.Run(tr.Name+"/"+deadline.String(), func(t *testing.T) {
				synctest.Test(t, func(t *testing.T) {
					svc, dial := start(t, tr, runtime.RouteFunc("/", deadline, serve))
					res, err := tr.Client(dial).Get(tr.URL("/download"))
					must(t, err)
					defer res.Body.Close()
					body := io.Reader(res.Body)
					go every(time.Second/10, func() error { _, err := io.CopyN(io.Discard, body, 10_000); return err })
					// It has all of the budget. Only if its route allows more than that is the service at fault.
					if r := svc.Stop(); r.ExitCode != code || r.Stages[shutdown.Listeners]+r.Stages[shutdown.Workers] < 19*time.Second {
						t.Errorf("%v, after %v", r, r.Stages)
					}
				})
			})
		}
	}
}

func TestAStalledStreamSparesItsNeighbour(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		h2 := contract.HTTP2OverTLS
		svc, dial := start(t, h2, runtime.RouteFunc("/", 15*time.Second, serve))
		client := h2.Client(dial)
		unread, err := client.Get(h2.URL("/download"))
		must(t, err)
		defer unread.Body.Close()
		svc.Signal(syscall.SIGTERM)
		res, err := client.Get(h2.URL("/slow"))
		must(t, err)
		defer res.Body.Close()
		if body, err := io.ReadAll(res.Body); string(body) != "a small answer" || svc.Wait().ExitCode != 0 {
			t.Errorf("%q, %v: %v", body, err, svc.Wait())
		}
	})
}

func TestAHandlerThatListensWhileItWorksFinishes(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		svc, dial := start(t, contract.H2C, runtime.RouteFunc("/", 15*time.Second, func(w http.ResponseWriter, r *http.Request) {
			go func() { _, _ = io.Copy(io.Discard, r.Body) }()
			serve(w, r)
		}))
		body, open := io.Pipe()
		defer open.Close()
		svc.Signal(syscall.SIGTERM)
		res, err := contract.H2C.Client(dial).Post(contract.H2C.URL("/slow"), "", body)
		must(t, err)
		_ = res.Body.Close()
	})
}

// A slow source must not pass for a stalled client.
func TestAnAnswerThatIsCopiedFromASlowSourceFinishes(t *testing.T) {
	for _, tr := range contract.Transports {
		synctest.Test(t, func(t *testing.T) {
			svc, dial := start(t, tr, runtime.RouteFunc("/", 15*time.Second, func(w http.ResponseWriter, _ *http.Request) {
				from, to := io.Pipe()
				time.AfterFunc(14*time.Second, func() { _ = to.Close() })
				w.Header().Set("Content-Length", "10000")
				_, _ = io.Copy(w, struct{ io.Reader }{io.MultiReader(bytes.NewReader(make([]byte, 9000)), from, bytes.NewReader(make([]byte, 1000)))})
			}))
			res, err := tr.Client(dial).Get(tr.URL("/"))
			must(t, err)
			defer res.Body.Close()
			svc.Signal(syscall.SIGTERM)
			if body, err := io.ReadAll(res.Body); len(body) != 10_000 || err != nil {
				t.Errorf("%s: %d bytes, %v", tr.Name, len(body), err)
			}
		})
	}
}

// The watch interrupts blocked writes, sendfile's too.
func TestAFileArrivesWholeThroughAShutdown(t *testing.T) {
	need.Long(t)
	t.Parallel()
	want, path := make([]byte, 24<<20), filepath.Join(t.TempDir(), "file")
	_, _ = rand.Read(want)
	must(t, os.WriteFile(path, want, 0o600))
	for _, tr := range contract.Transports {
		t.Run(tr.Name, func(t *testing.T) {
			t.Parallel()
			s := listen(t, shutdown.Settings{Budget: time.Minute}, tr.Serve(),
				runtime.RouteFunc("/", time.Minute, func(w http.ResponseWriter, r *http.Request) { http.ServeFile(w, r, path) }))
			res, err := tr.Client(s.dial).Get(tr.URL("/"))
			must(t, err)
			defer res.Body.Close()
			s.sd.Stop("test")
			var got bytes.Buffer
			for i, err := 0, error(nil); err == nil; i++ {
				if _, err = io.CopyN(&got, res.Body, 1<<20); i < 4 {
					time.Sleep(150 * time.Millisecond)
				}
			}
			if r := <-s.report; !bytes.Equal(got.Bytes(), want) || r.ExitCode != 0 {
				t.Errorf("%d bytes: %v", got.Len(), r)
			}
		})
	}
}

// slowLink reads 32 KB at a time, with a pause before each.
type slowLink struct{ net.Conn }

func (l slowLink) Read(p []byte) (int, error) {
	time.Sleep(40 * time.Millisecond)
	return l.Conn.Read(p[:min(len(p), 32<<10)])
}

// The kernel takes the whole answer at once, and the client needs over two seconds for it.
func TestAnHTTP2AnswerArrivesWholeOverASlowLink(t *testing.T) {
	t.Parallel()
	const size = 1 << 20
	s := listen(t, shutdown.Settings{Budget: time.Minute}, contract.H2C.Serve(),
		runtime.RouteFunc("/", time.Minute, func(w http.ResponseWriter, _ *http.Request) { _, _ = w.Write(make([]byte, size)) }))
	res, err := contract.H2C.Client(func(c context.Context, network, addr string) (net.Conn, error) {
		conn, err := s.dial(c, network, addr)
		if err == nil {
			err = conn.(*net.TCPConn).SetReadBuffer(64 << 10)
		}
		return slowLink{conn}, err
	}).Get(contract.H2C.URL("/"))
	must(t, err)
	defer res.Body.Close()
	s.sd.Stop("test")
	if n, err := io.Copy(io.Discard, res.Body); n != size || err != nil || (<-s.report).ExitCode != 0 {
		t.Errorf("%d bytes: %v", n, err)
	}
}

func (s *onSocket) dial(c context.Context, network, _ string) (net.Conn, error) {
	return new(net.Dialer).DialContext(c, network, s.addr)
}
