package drill

import (
	"cmp"
	"context"
	"crypto/tls"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/url"
	"strconv"
	"strings"
	"time"

	"github.com/lastcall/lastcall/internal/load"
)

// Options describe a drill. Only Slow is required. A request is written as a path,
// which may follow a method: "/items" or "POST /items".
type Options struct {
	// URL is where the service will listen, on loopback. It becomes the default of
	// LASTCALL_ADDR. Without it, the address is read from a lastcall service's log.
	URL string

	Slow  string // a request that takes a second or more, ends by itself (not a stream), and answers 2xx
	Load  string // a quick request that answers 2xx; default URL itself, or else /live
	Ready string // the readiness probe; default /ready

	Header http.Header // sent with every request
	Body   string      // sent with requests other than GET and HEAD

	Clients int           // keep-alive connections of the load; default 8
	Grace   time.Duration // from SIGTERM to SIGKILL; default 30 s
	Startup time.Duration // to become ready; default 1 minute
}

// DefaultOptions returns the values that stand in for zero ones.
func DefaultOptions() Options {
	return Options{Ready: "/ready", Clients: 8, Grace: 30 * time.Second, Startup: time.Minute}
}

const (
	mostClients = 256
	longestWait = 24 * time.Hour
)

// settle fills in the defaults and checks all that can be checked before the start.
func (o *Options) settle() (*url.URL, error) {
	def := DefaultOptions()
	o.Ready, o.Clients = cmp.Or(o.Ready, def.Ready), cmp.Or(o.Clients, def.Clients)
	o.Grace, o.Startup = cmp.Or(o.Grace, def.Grace), cmp.Or(o.Startup, def.Startup)
	switch {
	case strings.TrimSpace(o.Slow) == "":
		return nil, errors.New("no slow request: name a path that takes a second or more to answer")
	case o.Clients < 1 || o.Clients > mostClients:
		return nil, fmt.Errorf("%d clients: want 1 to %d", o.Clients, mostClients)
	case min(o.Grace, o.Startup) < 0 || max(o.Grace, o.Startup) > longestWait:
		return nil, fmt.Errorf("grace %v, startup %v: want each above zero and at most %v", o.Grace, o.Startup, longestWait)
	}
	base, err := parseURL(cmp.Or(o.URL, "127.0.0.1:0"))
	if err != nil {
		return nil, err
	}
	for _, text := range []string{o.Slow, o.Ready, cmp.Or(o.Load, "/")} {
		if _, err := o.target(context.Background(), base, text); err != nil {
			return nil, err
		}
	}
	return base, nil
}

// parseURL accepts "http://localhost:8080", "localhost:8080" and ":8080". The
// result always has a port.
func parseURL(text string) (*url.URL, error) {
	full := strings.TrimSpace(text)
	if _, err := strconv.Atoi(full); err == nil {
		full = ":" + full
	}
	if !strings.Contains(full, "://") {
		full = "http://" + full
	}
	u, err := url.Parse(full)
	if err != nil || u.Scheme != "http" && u.Scheme != "https" {
		return nil, fmt.Errorf("URL %q: want one such as http://127.0.0.1:8080", text)
	}
	host, port := strings.ToLower(u.Hostname()), cmp.Or(u.Port(), map[string]string{"http": "80", "https": "443"}[u.Scheme])
	if _, err := strconv.ParseUint(port, 10, 16); err != nil {
		return nil, fmt.Errorf("URL %q: the port is above 65535", text)
	}
	switch ip := net.ParseIP(host); {
	case host == "" || ip.IsUnspecified():
		host = "127.0.0.1"
	case host != "localhost" && !ip.IsLoopback():
		return nil, fmt.Errorf("URL %q: the drill loads only the process it starts, so use localhost or a loopback address", text)
	}
	u.Host = net.JoinHostPort(host, port)
	return u, nil
}

// target is a request, checked and named.
type target struct {
	load.Request
	name string // such as "GET /ready"
}

func (o *Options) target(abort context.Context, base *url.URL, text string) (target, error) {
	words := strings.Fields(text)
	if len(words) == 1 {
		words = []string{http.MethodGet, words[0]}
	}
	if len(words) != 2 {
		return target{}, fmt.Errorf(`request %q: want a path, or a method and a path, as in "POST /items"`, text)
	}
	method, path := strings.ToUpper(words[0]), words[1]
	if before, _, _ := strings.Cut(path, "?"); strings.Contains(before, "://") {
		u, err := parseURL(path)
		if err != nil || u.Host != base.Host {
			return target{}, fmt.Errorf("request %q: want a path on the service's own URL", text)
		}
		path = u.RequestURI()
	}
	path = "/" + strings.TrimPrefix(path, "/")

	t := target{name: method + " " + path, Request: load.Request{
		Method:  method,
		URL:     base.Scheme + "://" + base.Host + path,
		Header:  http.Header{"User-Agent": {"lastcall-drill"}},
		Timeout: o.Startup + o.Grace,
		TLS:     &tls.Config{InsecureSkipVerify: true}, // the drill's own child, on loopback
		Abort:   abort,
	}}
	if method != http.MethodGet && method != http.MethodHead {
		if t.Body = o.Body; json.Valid([]byte(o.Body)) {
			t.Header.Set("Content-Type", "application/json")
		}
	}
	for name, values := range o.Header {
		t.Header[http.CanonicalHeaderKey(name)] = values
	}
	if _, err := load.NewClient(t.Request); err != nil {
		return target{}, fmt.Errorf("request %q: %w", text, err)
	}
	return t, nil
}

func (t target) client() *load.Client {
	client, _ := load.NewClient(t.Request) // checked when t was made
	return client
}

// once sends the request on a connection of its own.
func (t target) once(timeout time.Duration) load.Sample {
	t.Timeout = timeout
	client := t.client()
	defer client.Close()
	return client.Do()
}

// listening reports whether anything accepts connections at the target's address.
func (t target) listening() bool {
	_, rest, _ := strings.Cut(t.URL, "://")
	t.URL, t.Timeout = "http://"+rest, probeTimeout // no handshake
	client := t.client()
	defer client.Close()
	_, err := client.Dial()
	return err == nil
}
