// Package respond serves one HTTP request under a deadline, and knows whether
// it has been answered.
package respond

import (
	"bufio"
	"context"
	"io"
	"net"
	"net/http"
	"sync/atomic"
	"time"
)

// A client has this long past the deadline to read its answer. Answers that fit
// the server's buffer cannot block the handler, and are spared the timer.
const (
	readingGrace = 10 * time.Second
	buffered     = 2048
)

// Writer is a ResponseWriter that notices the answer. It keeps the optional
// abilities of the one it wraps.
type Writer struct {
	http.ResponseWriter
	// Closing, if true when the answer begins, tells the client to reconnect.
	Closing *atomic.Bool

	answered, last bool
	encoded        bool                // middleware outside this Writer compresses whatever it writes
	server         http.ResponseWriter // the server's own, if middleware may hide it
	hijacked       net.Conn
	written        int
	deadline       time.Time // zero once the write deadline is set, or if there is none
}

type serverKey struct{}

// Expose calls h so that a Writer beneath it can set deadlines, even through
// middleware whose own writer has no Unwrap.
func (w *Writer) Expose(h http.Handler, r *http.Request) {
	w.call(context.WithValue(r.Context(), serverKey{}, w.ResponseWriter), h, r)
}

// Wrap returns w as a Writer.
func Wrap(w http.ResponseWriter, r *http.Request) *Writer {
	if already, ok := w.(*Writer); ok {
		return already
	}
	server, _ := r.Context().Value(serverKey{}).(http.ResponseWriter)
	return &Writer{ResponseWriter: w, server: server, encoded: len(w.Header()["Content-Encoding"]) > 0}
}

// base returns the innermost writer.
func (w *Writer) base() http.ResponseWriter {
	if w.server != nil {
		return w.server
	}
	for base := w.ResponseWriter; ; {
		wrapper, ok := base.(interface{ Unwrap() http.ResponseWriter })
		if !ok {
			return base
		}
		base = wrapper.Unwrap()
	}
}

// Answered reports whether the status is settled or the connection hijacked.
func (w *Writer) Answered() bool { return w.answered }

// Settle marks the start of the answer, after which headers have no effect.
func (w *Writer) Settle() {
	if !w.answered && (w.last || w.Closing != nil && w.Closing.Load()) {
		w.Header().Set("Connection", "close")
	}
	w.answered = true
}

// Refuse answers with a bare status, without the headers meant for another answer.
func (w *Writer) Refuse(status int) {
	for _, name := range []string{"Cache-Control", "Content-Disposition", "Etag", "Expires", "Last-Modified", "Location"} {
		w.Header().Del(name)
	}
	if !w.encoded {
		w.Header().Del("Content-Encoding")
	}
	http.Error(w, http.StatusText(status), status)
}

// Abort breaks the connection, and does not return.
func (w *Writer) Abort() {
	if w.hijacked != nil {
		_ = w.hijacked.Close()
	}
	panic(http.ErrAbortHandler)
}

// WriteHeader implements http.ResponseWriter.
func (w *Writer) WriteHeader(status int) {
	switch {
	case status == http.StatusSwitchingProtocols:
		w.answered = true
	case status >= http.StatusOK:
		w.Settle()
	}
	w.ResponseWriter.WriteHeader(status)
}

func (w *Writer) Write(p []byte) (int, error) {
	w.sending(len(p))
	return w.ResponseWriter.Write(p)
}

// WriteString implements io.StringWriter.
func (w *Writer) WriteString(s string) (int, error) {
	w.sending(len(s))
	return io.WriteString(w.ResponseWriter, s)
}

// ReadFrom keeps sendfile within reach. The first bytes go through Write, so
// that a source which fails at once is not taken for an answer.
func (w *Writer) ReadFrom(r io.Reader) (int64, error) {
	head, err := io.Copy(struct{ io.Writer }{w}, io.LimitReader(r, 512))
	if err != nil || head < 512 {
		return head, err
	}
	w.sending(buffered)
	rest, err := io.Copy(w.ResponseWriter, r)
	return head + rest, err
}

// Flush implements http.Flusher.
func (w *Writer) Flush() { _ = w.FlushError() }

// FlushError serves http.ResponseController.
func (w *Writer) FlushError() error {
	w.sending(buffered)
	return http.NewResponseController(w.ResponseWriter).Flush()
}

// Hijack implements http.Hijacker.
func (w *Writer) Hijack() (net.Conn, *bufio.ReadWriter, error) {
	conn, rw, err := http.NewResponseController(w.ResponseWriter).Hijack()
	if err == nil {
		w.answered, w.hijacked = true, conn
	}
	return conn, rw, err
}

// SetWriteDeadline serves http.ResponseController. The handler's choice stands.
func (w *Writer) SetWriteDeadline(t time.Time) error {
	w.deadline = time.Time{}
	return http.NewResponseController(w.base()).SetWriteDeadline(t)
}

// Unwrap serves http.ResponseController.
func (w *Writer) Unwrap() http.ResponseWriter { return w.ResponseWriter }

func (w *Writer) sending(n int) {
	w.Settle()
	if w.deadline.IsZero() {
		return
	}
	if w.written += n; w.written >= buffered {
		_ = w.SetWriteDeadline(time.Now().Add(max(0, time.Until(w.deadline))).Add(readingGrace))
	}
}
