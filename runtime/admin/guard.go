package admin

import (
	"crypto/sha256"
	"crypto/subtle"
	"net/http"
	"strings"
)

const policy = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; " +
	"base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'"

// guard keeps out other sites' pages and, where there is a token, whoever lacks it.
type guard struct {
	Settings
	origins http.CrossOriginProtection
	next    http.Handler
}

func (g *guard) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	h := w.Header()
	h.Set("Content-Security-Policy", policy)
	h.Set("Cross-Origin-Resource-Policy", "same-origin")
	h.Set("X-Content-Type-Options", "nosniff")
	h.Set("Cache-Control", "no-store")
	switch {
	case loopback(g.Addr) && !loopback(r.Host): // another site's name, pointed at this machine
		http.Error(w, "the Host is not this machine: use localhost or 127.0.0.1", http.StatusForbidden)
	case g.crossOrigin(r):
		http.Error(w, "cross-origin requests are refused", http.StatusForbidden)
	case !g.authorized(r):
		h.Set("WWW-Authenticate", `Basic realm="lastcall admin", charset="UTF-8"`)
		http.Error(w, "give LASTCALL_ADMIN_TOKEN as a bearer token, or as the password", http.StatusUnauthorized)
	default:
		g.next.ServeHTTP(w, r)
	}
}

// crossOrigin holds reads to the standard library's rule for writes, except that
// a link to the page may be followed.
func (g *guard) crossOrigin(r *http.Request) bool {
	if r.Method == http.MethodGet && r.URL.Path == "/" && r.Header.Get("Sec-Fetch-Dest") == "document" {
		return false
	}
	write := *r
	write.Method = http.MethodPost
	return g.origins.Check(&write) != nil
}

func (g *guard) authorized(r *http.Request) bool {
	if path := r.URL.EscapedPath(); g.Token == "" || path == "/ready" || path == "/live" || path == "/metrics" {
		return true
	}
	_, given, _ := r.BasicAuth()
	if scheme, token, _ := strings.Cut(r.Header.Get("Authorization"), " "); strings.EqualFold(scheme, "Bearer") {
		given = token
	}
	// Hashes have one length, so the time tells nothing of the token's.
	got, want := sha256.Sum256([]byte(strings.TrimSpace(given))), sha256.Sum256([]byte(g.Token))
	return subtle.ConstantTimeCompare(got[:], want[:]) == 1
}
