// Package load is an HTTP client that accounts for every request. Nothing is
// retried, so no failure is hidden.
package load

import (
	"bufio"
	"bytes"
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"net"
	"net/http"
	"strings"
	"syscall"
	"time"

	"github.com/lastcall/lastcall/internal/work"
)

// Request is what a client sends, each time the same.
type Request struct {
	Method  string // default GET
	URL     string
	Header  http.Header
	Body    string
	Timeout time.Duration   // for a dial, and for an answer; default 30 s
	TLS     *tls.Config     // for an https URL
	Abort   context.Context // if set, its end breaks off what is in flight
}

// Outcome is what became of a request.
type Outcome int

// Only a Lost request may have reached the server without an answer.
const (
	Answered    Outcome = iota // a whole answer came, of any status
	Lost                       // the connection was open, and no whole answer came
	Refused                    // the dial was refused, so nothing was sent
	Unreachable                // the dial failed in another way
)

// Sample is the record of one request.
type Sample struct {
	Outcome    Outcome
	Start, End time.Time
	Status     int   // 0 if no header came
	Dialled    bool  // it was the first on its connection
	Err        error // nil if Answered
}

// OK reports whether a whole answer came with a 2xx status.
func (s Sample) OK() bool { return s.Outcome == Answered && s.Status/100 == 2 }

// Client sends a request over one HTTP/1.1 connection, which it keeps until told
// otherwise. Unlike net/http's it never sends a request again, and it learns that
// a connection was closed only by using it. It is for one goroutine.
type Client struct {
	request *http.Request
	wire    []byte
	addr    string
	timeout time.Duration
	tls     *tls.Config
	abort   context.Context
	conn    net.Conn
	unwatch func() bool // parts conn from abort
	reader  *bufio.Reader
}

// NewClient checks r. It does not dial.
func NewClient(r Request) (*Client, error) {
	request, err := http.NewRequest(r.Method, r.URL, strings.NewReader(r.Body))
	if err != nil {
		return nil, err
	}
	u := request.URL
	port := map[string]string{"http": "80", "https": "443"}[u.Scheme]
	if port == "" || u.Hostname() == "" {
		return nil, fmt.Errorf("%q: want a URL such as http://127.0.0.1:8080", r.URL)
	}
	request.Header = r.Header
	request.Host = cmp.Or(r.Header.Get("Host"), request.Host)
	var wire bytes.Buffer
	if err := request.Write(&wire); err != nil {
		return nil, err
	}
	return &Client{
		request: request,
		wire:    wire.Bytes(),
		addr:    net.JoinHostPort(u.Hostname(), cmp.Or(u.Port(), port)),
		timeout: cmp.Or(r.Timeout, 30*time.Second),
		tls:     r.TLS,
		abort:   cmp.Or(r.Abort, context.Background()),
		reader:  bufio.NewReader(nil),
	}, nil
}

// Do sends the request and reads the whole answer. It dials if it has no connection.
func (cl *Client) Do() Sample { return cl.Receive(cl.Send()) }

// Repeat sends the request while c lasts and more is true, with a random wait of
// up to pause after each. It also ends at a dial that fails, and then returns true.
func (cl *Client) Repeat(c context.Context, pause time.Duration, more func() bool, each func(Sample)) (dialFailed bool) {
	for c.Err() == nil && more() {
		s := cl.Do()
		each(s)
		if s.Outcome == Refused || s.Outcome == Unreachable {
			return true
		}
		if pause > 0 {
			work.Sleep(c, rand.N(pause), nil)
		}
	}
	return false
}

// Send is the first half of Do. The sample's Err is set if that half failed.
func (cl *Client) Send() Sample {
	s := Sample{Start: time.Now(), Dialled: cl.conn == nil}
	if s.Dialled {
		if s.Outcome, s.Err = cl.Dial(); s.Err != nil {
			return s
		}
	}
	_ = cl.conn.SetDeadline(s.Start.Add(cl.timeout)) // fails only where Write does
	if _, s.Err = cl.conn.Write(cl.wire); s.Err != nil {
		s.Outcome = Lost
	}
	return s
}

// Receive is the second half of Do. It completes the sample that Send returned.
func (cl *Client) Receive(s Sample) Sample {
	keep := false
	if s.Err == nil {
		if s.Status, keep, s.Err = cl.read(); s.Err != nil {
			s.Outcome = Lost
		}
	}
	s.End = time.Now()
	if !keep {
		cl.Close()
	}
	return s
}

func (cl *Client) read() (status int, keep bool, err error) {
	for {
		answer, err := http.ReadResponse(cl.reader, cl.request)
		if err != nil {
			return 0, false, err
		}
		_, err = io.Copy(io.Discard, answer.Body)
		_ = answer.Body.Close()
		if err != nil || answer.StatusCode >= http.StatusOK {
			return answer.StatusCode, err == nil && !answer.Close, err
		}
	}
}

// Dial replaces the connection, and sends nothing. With an error it returns
// Refused or Unreachable.
func (cl *Client) Dial() (Outcome, error) {
	cl.Close()
	dialer := &net.Dialer{Timeout: cl.timeout, KeepAlive: -1}
	dial := dialer.DialContext
	if cl.request.URL.Scheme == "https" {
		dial = (&tls.Dialer{NetDialer: dialer, Config: cl.tls}).DialContext
	}
	conn, err := dial(cl.abort, "tcp", cl.addr)
	const wsaRefused = syscall.Errno(10061) // Windows
	switch {
	case err == nil:
		cl.conn = conn
		cl.unwatch = context.AfterFunc(cl.abort, func() { _ = conn.Close() })
		cl.reader.Reset(conn)
		return Answered, nil
	case errors.Is(err, syscall.ECONNREFUSED), errors.Is(err, syscall.ECONNRESET), errors.Is(err, wsaRefused):
		return Refused, err
	default:
		return Unreachable, err
	}
}

// Close drops the connection. The next request dials.
func (cl *Client) Close() {
	if cl.conn != nil {
		cl.unwatch()
		_ = cl.conn.Close()
		cl.conn = nil
	}
}
