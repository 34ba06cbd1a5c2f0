package drain

import (
	"context"
	"crypto/tls"
	"net"
	"net/http"
	"reflect"

	"github.com/lastcall/lastcall/ctx"
)

// hookIn has the http.Server tell of its connections, beside the author's own hooks.
func (s *Server) hookIn(base context.Context) {
	srv := s.http

	// Shutdown is the only way to the functions of RegisterOnShutdown. On a copy
	// that never serves, it does nothing else. reflect makes the copy since go vet
	// refuses to copy a mutex, though nothing can hold this one yet.
	reflect.ValueOf(&s.hooks).Elem().Set(reflect.ValueOf(srv).Elem())

	base, cancel := context.WithCancelCause(base)
	context.AfterFunc(s.cutting, func() { cancel(ctx.ErrShutdown) })

	theirHTTP2 := srv.TLSNextProto["h2"] != nil
	if theirHTTP2 {
		s.log.Warn("a shutdown can lose requests on an HTTP/2 server from x/net: set the server's HTTP2 field in place of http2.ConfigureServer")
	}
	srv.BaseContext = func(net.Listener) context.Context { // called once net/http has set up HTTP/2
		if standard := srv.TLSNextProto["h2"]; standard != nil && !theirHTTP2 {
			srv.TLSNextProto["h2"] = func(srv *http.Server, c *tls.Conn, h http.Handler) {
				if prohibited.MatchString(tls.CipherSuiteName(c.ConnectionState().CipherSuite)) {
					standard(srv, c, h) // which refuses it
				} else {
					serveSecureHTTP2(srv, c, h)
				}
			}
		}
		return base
	}

	theirState := srv.ConnState
	srv.ConnState = func(nc net.Conn, state http.ConnState) {
		if c := ours(nc); c != nil {
			c.enter(state)
		}
		if theirState != nil {
			theirState(nc, state)
		}
	}

	theirContext := srv.ConnContext
	srv.ConnContext = func(parent context.Context, nc net.Conn) context.Context {
		if theirContext != nil {
			parent = theirContext(parent, nc)
		}
		c := ours(nc)
		c.context = context.WithValue(parent, connKey{}, c)
		return c.context
	}
}

type connKey struct{}

func ours(nc net.Conn) *conn {
	if secure, ok := nc.(*tls.Conn); ok {
		nc = secure.NetConn()
	}
	c, _ := nc.(*conn)
	return c
}
