// Package clients tests a shutdown against clients that stall, cannot resend, or are still queued.
package clients

import (
	"bytes"
	"crypto/tls"
	"io"
	"net"
	"net/http"
	"testing"

	"go.uber.org/fx"

	"github.com/lastcall/lastcall/internal/testing/contract"
	"github.com/lastcall/lastcall/runtime"
	"github.com/lastcall/lastcall/shutdown"
)

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// onSocket is a service in this process, on a real port.
type onSocket struct {
	addr   string
	sd     *shutdown.Coordinator
	report chan shutdown.Report
}

func listen(t *testing.T, timings shutdown.Settings, opts ...fx.Option) *onSocket {
	l, err := net.Listen("tcp", "127.0.0.1:0")
	must(t, err)
	s, built := &onSocket{addr: l.Addr().String(), report: make(chan shutdown.Report, 1)}, make(chan struct{})
	timings.CloseGrace = shutdown.DefaultSettings().CloseGrace
	go func() {
		s.report <- runtime.Run(runtime.Host{Listener: l}, runtime.Defaults(func(s *runtime.Settings) { s.Shutdown = timings }),
			fx.Populate(&s.sd), fx.Invoke(func() { close(built) }), fx.Options(opts...))
	}()
	<-built
	<-s.sd.Started()
	t.Cleanup(func() { s.sd.Stop("cleanup") })
	return s
}

func (s *onSocket) stop() shutdown.Report {
	s.sd.Stop("test")
	return <-s.report
}

// rawClient writes requests by hand, in either version of HTTP.
type rawClient struct {
	net.Conn
	http2  bool
	stream byte
}

// The frames of RFC 9113.
const data, headers, settings, ping, windowUpdate = 0, 1, 4, 6, 8

// open shakes hands. An HTTP/2 client lets the server send window bytes on each stream.
func open(t *testing.T, tr contract.Transport, dial contract.Dial, window byte) *rawClient {
	conn, err := dial(t.Context(), "tcp", "")
	must(t, err)
	t.Cleanup(func() { _ = conn.Close() })
	c := &rawClient{Conn: conn, http2: tr.HTTP2}
	if tr.TLS {
		secure := tls.Client(conn, contract.ClientTLS(map[bool]string{true: "h2", false: "http/1.1"}[tr.HTTP2]))
		must(t, secure.Handshake())
		c.Conn = secure
	}
	if tr.HTTP2 {
		_, err = io.WriteString(c, "PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n")
		must(t, err)
		const initialWindowSize = 4
		must(t, c.frame(settings, 0, 0, 0, initialWindowSize, 0, 0, 0, window))
	}
	return c
}

func (c *rawClient) frame(kind, flags, stream byte, payload ...byte) error {
	_, err := c.Write(append([]byte{0, 0, byte(len(payload)), kind, flags, 0, 0, 0, stream}, payload...))
	return err
}

// request sends a header. A POST promises a body of 1 MB, and a PUT one of unknown length.
func (c *rawClient) request(method, path string) error {
	if !c.http2 {
		_, err := io.WriteString(c, method+" "+path+" HTTP/1.1\r\nHost: x\r\n"+map[string]string{http.MethodPost: "Content-Length: 1000000\r\n", http.MethodPut: "Transfer-Encoding: chunked\r\n"}[method]+"\r\n")
		return err
	}
	var block bytes.Buffer
	fields := [][2]string{{":method", method}, {":scheme", "https"}, {":authority", "x"}, {":path", path}}
	if method == http.MethodPost {
		fields = append(fields, [2]string{"content-length", "1000000"})
	}
	for _, field := range fields {
		block.WriteByte(0) // a literal, in RFC 7541
		for _, text := range field {
			block.WriteByte(byte(len(text)))
			block.WriteString(text)
		}
	}
	const endStream, endHeaders = 1, 4
	flags := byte(endHeaders | endStream)
	if method == http.MethodPost || method == http.MethodPut {
		flags = endHeaders
	}
	c.stream = (c.stream + 1) | 1
	return c.frame(headers, flags, c.stream, block.Bytes()...)
}

func (c *rawClient) sendByte() error {
	if c.http2 {
		return c.frame(data, 0, c.stream, 'x')
	}
	_, err := io.WriteString(c, "x")
	return err
}

// drain reads on in the background.
func (c *rawClient) drain() { go func() { _, _ = io.Copy(io.Discard, c) }() }
