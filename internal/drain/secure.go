package drain

import (
	"context"
	"crypto/tls"
	"net"
	"net/http"
	"regexp"
)

// prohibited matches the cipher suites that HTTP/2 forbids, which are all that TLS had before 1.2.
var prohibited = regexp.MustCompile(`^TLS_RSA|CBC|RC4`)

// serveSecureHTTP2 takes the place of net/http's handler for "h2", which writes
// straight to the *tls.Conn and so leaves no room for [frames]. The connection goes
// instead, decrypted, to a server of its own. h still gives requests their TLS state.
func serveSecureHTTP2(outer *http.Server, secure *tls.Conn, h http.Handler) {
	c := ours(secure)
	l := &oneConn{conn: decrypted{secure, c.speakHTTP2(secure, true)}, done: make(chan struct{})}
	inner := &http.Server{
		Handler: h, Protocols: new(http.Protocols), HTTP2: outer.HTTP2, ErrorLog: outer.ErrorLog,
		ReadTimeout: outer.ReadTimeout, ReadHeaderTimeout: outer.ReadHeaderTimeout, WriteTimeout: outer.WriteTimeout,
		IdleTimeout: outer.IdleTimeout, MaxHeaderBytes: outer.MaxHeaderBytes, DisableGeneralOptionsHandler: true,
		BaseContext: func(net.Listener) context.Context { return c.context },
		ConnState: func(_ net.Conn, state http.ConnState) {
			switch state {
			case http.StateActive, http.StateIdle:
				outer.ConnState(secure, state)
			case http.StateClosed:
				close(l.done)
			}
		},
	}
	inner.Protocols.SetUnencryptedHTTP2(true)
	_ = inner.Serve(l)
}

// decrypted hides from the server that it is a *tls.Conn.
type decrypted struct {
	net.Conn
	frames *frames
}

func (d decrypted) Write(p []byte) (int, error) { return d.frames.Write(p) }

// oneConn is a listener that gives one connection, and fails once that is done.
type oneConn struct {
	conn  net.Conn
	given bool
	done  chan struct{}
}

func (l *oneConn) Accept() (net.Conn, error) {
	if l.given {
		<-l.done
		return nil, net.ErrClosed
	}
	l.given = true
	return l.conn, nil
}

func (l *oneConn) Addr() net.Addr { return l.conn.LocalAddr() }
func (l *oneConn) Close() error   { return nil }
