package ctx_test

import (
	"bufio"
	"bytes"
	"fmt"
	"io"
	"mime/multipart"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"strings"
	"testing"
	"testing/iotest"
	"time"

	"github.com/lastcall/lastcall/ctx"
)

func TestAnswerAtTheDeadline(t *testing.T) {
	for name, tc := range map[string]struct {
		after http.HandlerFunc
		want  int
	}{
		"none":          {func(http.ResponseWriter, *http.Request) {}, 504},
		"only headers":  {func(w http.ResponseWriter, _ *http.Request) { w.Header().Set("Content-Encoding", "gzip") }, 504},
		"only a hint":   {func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusEarlyHints) }, 504},
		"a failed copy": {func(w http.ResponseWriter, _ *http.Request) { _, _ = io.Copy(w, iotest.ErrReader(io.ErrClosedPipe)) }, 504},
		"its own":       {func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusCreated) }, 201},
		"a flush":       {func(w http.ResponseWriter, _ *http.Request) { w.(http.Flusher).Flush() }, 200},
	} {
		t.Run(name, func(t *testing.T) {
			srv := httptest.NewServer(ctx.Deadline(time.Millisecond)(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
				<-r.Context().Done()
				tc.after(w, r)
			})))
			defer srv.Close()
			res, err := srv.Client().Get(srv.URL)
			if err != nil {
				t.Fatal(err)
			}
			defer res.Body.Close()
			if _, err := io.ReadAll(res.Body); err != nil || res.StatusCode != tc.want {
				t.Errorf("got %d, %v, want %d", res.StatusCode, err, tc.want)
			}
		})
	}
}

// A read deadline that expires cancels the whole connection's context.
func TestOneRequestsDeadlineNeverTouchesTheNext(t *testing.T) {
	buffer := func(next http.Handler) http.Handler { // as middleware that checks a signature does
		return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			body, _ := io.ReadAll(r.Body)
			r.Body = io.NopCloser(bytes.NewReader(body))
			next.ServeHTTP(w, r)
		})
	}
	overrun := ctx.Deadline(time.Millisecond)(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		_, _ = io.ReadAll(r.Body)
		w.WriteHeader(http.StatusAccepted)
		time.Sleep(150 * time.Millisecond)
	}))
	for name, first := range map[string]http.Handler{"read by the handler": overrun, "read before it": buffer(overrun)} {
		t.Run(name, func(t *testing.T) {
			mux := http.NewServeMux()
			mux.Handle("/first", first)
			mux.HandleFunc("/next", func(w http.ResponseWriter, r *http.Request) { _, _ = fmt.Fprint(w, r.Context().Err()) })
			srv := httptest.NewServer(mux)
			defer srv.Close()
			var body []byte
			for _, path := range []string{"/first", "/next"} {
				res, err := srv.Client().Post(srv.URL+path, "", strings.NewReader("x"))
				if err != nil {
					t.Fatal(err)
				}
				body, _ = io.ReadAll(res.Body)
				_ = res.Body.Close()
			}
			if string(body) != "<nil>" {
				t.Errorf("the next request began with: %s", body)
			}
		})
	}
}

func TestASlowBodyCannotOutlastTheDeadline(t *testing.T) {
	for name, h := range map[string]http.HandlerFunc{
		"read":    func(_ http.ResponseWriter, r *http.Request) { _, _ = io.ReadAll(r.Body) },
		"ignored": func(_ http.ResponseWriter, r *http.Request) { <-r.Context().Done() },
	} {
		t.Run(name, func(t *testing.T) {
			srv := httptest.NewServer(ctx.Deadline(20 * time.Millisecond)(h))
			defer srv.Close()
			conn, err := net.Dial("tcp", srv.Listener.Addr().String())
			if err != nil {
				t.Fatal(err)
			}
			defer conn.Close()
			_ = conn.SetDeadline(time.Now().Add(time.Minute))
			_, _ = io.WriteString(conn, "POST / HTTP/1.1\r\nHost: x\r\nContent-Length: 10\r\n\r\nhalf")
			res, err := http.ReadResponse(bufio.NewReader(conn), nil)
			if err != nil {
				t.Fatal(err)
			}
			defer res.Body.Close()
			if res.StatusCode != http.StatusGatewayTimeout || !res.Close {
				t.Errorf("got %d, closing: %v", res.StatusCode, res.Close)
			}
		})
	}
}

func TestUploadedFilesAreRemoved(t *testing.T) {
	dir := t.TempDir()
	t.Setenv("TMPDIR", dir)
	var body bytes.Buffer
	form := multipart.NewWriter(&body)
	file, _ := form.CreateFormFile("f", "f")
	_, _ = file.Write(make([]byte, 1000))
	_ = form.Close()
	r := httptest.NewRequest(http.MethodPost, "/", &body)
	r.Header.Set("Content-Type", form.FormDataContentType())

	var during []os.DirEntry
	ctx.Deadline(time.Minute)(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		_ = r.ParseMultipartForm(1)
		during, _ = os.ReadDir(dir)
	})).ServeHTTP(httptest.NewRecorder(), r)
	if after, _ := os.ReadDir(dir); len(during) != 1 || len(after) != 0 {
		t.Errorf("%d files during the request, %d after", len(during), len(after))
	}
}

func TestZeroIsNoDeadline(t *testing.T) {
	defer func() {
		if v := fmt.Sprint(recover()); !strings.Contains(v, "ctx.Stream") {
			t.Error(v)
		}
	}()
	ctx.Deadline(0)
}
