package contract

import (
	"context"
	"crypto/tls"
	"net"
	"net/http"
	"net/http/httptest"

	"go.uber.org/fx"

	"github.com/lastcall/lastcall/runtime"
)

// Transport is a way to reach a server.
type Transport struct {
	Name       string
	HTTP2, TLS bool
}

// The transports that the runtime serves.
var (
	HTTP1        = Transport{Name: "http1"}
	HTTP1OverTLS = Transport{Name: "http1 over TLS", TLS: true}
	H2C          = Transport{Name: "h2c", HTTP2: true}
	HTTP2OverTLS = Transport{Name: "h2 over TLS", HTTP2: true, TLS: true}
	Transports   = []Transport{HTTP1, HTTP1OverTLS, H2C, HTTP2OverTLS}
)

var serverTLS, clientTLS = certify()

func certify() (server, client *tls.Config) {
	s := httptest.NewTLSServer(nil)
	defer s.Close()
	return &tls.Config{Certificates: s.TLS.Certificates},
		&tls.Config{RootCAs: s.Client().Transport.(*http.Transport).TLSClientConfig.RootCAs, ServerName: "example.com"}
}

// ServerTLS returns a configuration that ClientTLS trusts.
func ServerTLS() *tls.Config { return serverTLS.Clone() }

// ClientTLS returns a configuration that offers these protocols.
func ClientTLS(protocols ...string) *tls.Config {
	config := clientTLS.Clone()
	config.NextProtos = protocols
	return config
}

// Serve sets the service's server up as the manual has it.
func (tr Transport) Serve() fx.Option {
	return fx.Invoke(func(s *runtime.Server) {
		if tr.TLS {
			s.TLSConfig = ServerTLS()
		} else if tr.HTTP2 {
			s.Protocols = new(http.Protocols)
			s.Protocols.SetHTTP1(true)
			s.Protocols.SetUnencryptedHTTP2(true)
		}
	})
}

// Dial opens a connection to the server.
type Dial = func(c context.Context, network, addr string) (net.Conn, error)

// Client returns a client that speaks only this transport.
func (tr Transport) Client(dial Dial) *http.Client {
	var p http.Protocols
	p.SetHTTP1(!tr.HTTP2)
	p.SetHTTP2(tr.HTTP2 && tr.TLS)
	p.SetUnencryptedHTTP2(tr.HTTP2 && !tr.TLS)
	return &http.Client{Transport: &http.Transport{DialContext: dial, Protocols: &p, TLSClientConfig: ClientTLS()}}
}

// URL returns the URL of a path.
func (tr Transport) URL(path string) string {
	if tr.TLS {
		return "https://service" + path
	}
	return "http://service" + path
}
