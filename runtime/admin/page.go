package admin

import (
	"embed"
	"net/http"
)

//go:embed page
var page embed.FS

func servePage(s *Server) {
	// The types are given, since a machine's own table of them can be wrong.
	for _, f := range []struct{ pattern, file, kind string }{
		{"GET /{$}", "page/page.html", "text/html; charset=utf-8"},
		{"GET /page.css", "page/page.css", "text/css; charset=utf-8"},
		{"GET /page.js", "page/page.js", "text/javascript; charset=utf-8"},
		{"GET /icon.svg", "page/icon.svg", "image/svg+xml"},
	} {
		s.Handle(f.pattern, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			w.Header().Set("Content-Type", f.kind)
			http.ServeFileFS(w, r, page, f.file)
		}))
	}
}
