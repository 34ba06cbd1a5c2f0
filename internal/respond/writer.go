// Package respond serves one HTTP request under a deadline, and knows whether
// it has been answered.
package respond

import (
	"bufio"
	"cmp"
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
	exchange *Exchange // nil until one is served
	outer    *Writer   // the first of the request, if middleware has wrapped that
	hijacked net.Conn
	written  int
	answered bool
	encoded  bool // middleware outside this Writer compresses whatever it writes

	// Of the first only.
	http1    bool
	conn     Conn
	waits    atomic.Int32 // see Waiting
	listens  atomic.Int32 // see Listening
	deadline atomic.Int64
}

// New returns the first Writer of a request. conn may be nil.
func New(w http.ResponseWriter, r *http.Request, conn Conn) *Writer {
	return &Writer{ResponseWriter: w, conn: conn, http1: r.ProtoMajor == 1}
}

// Wrap returns rw as a Writer, which can set deadlines even through middleware
// whose own writer has no Unwrap.
func Wrap(rw http.ResponseWriter, r *http.Request) *Writer {
	if already, ok := rw.(*Writer); ok {
		return already
	}
	w := New(rw, r, nil)
	w.encoded = len(rw.Header()["Content-Encoding"]) > 0
	if w.exchange = exchangeOf(r); w.exchange != nil {
		w.outer = w.exchange.w.outermost()
	}
	return w
}

func (w *Writer) outermost() *Writer { return cmp.Or(w.outer, w) }

// base returns the server's own writer.
func (w *Writer) base() http.ResponseWriter {
	for base := w.outermost().ResponseWriter; ; {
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
	// The client of a stream is to reconnect elsewhere.
	if !w.answered && (w.http1 && w.Deadline() == Endless || w.conn != nil && w.conn.Last()) {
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
	case status == http.StatusOK && w.tooLateForEmpty():
		return // a body that follows implies it
	case status == http.StatusSwitchingProtocols:
		w.answered = true
	case status >= http.StatusOK:
		w.Settle()
	}
	w.waits.Add(1) // a 1xx is sent at once
	defer w.waits.Add(-1)
	w.ResponseWriter.WriteHeader(status)
}

// tooLateForEmpty reports whether an empty 200 would not count as an answer. Routers
// such as gin send one for a handler that has given up without a word.
func (w *Writer) tooLateForEmpty() bool {
	if w.answered || w.exchange == nil || w.exchange.NoRouter {
		return false
	}
	ended, _ := w.exchange.ended(false, false)
	return ended
}

func (w *Writer) Write(p []byte) (int, error) {
	if len(p) == 0 && w.tooLateForEmpty() {
		return 0, nil
	}
	w.sending(len(p))
	w.waits.Add(1)
	defer w.waits.Add(-1)
	return w.ResponseWriter.Write(p)
}

// WriteString implements io.StringWriter.
func (w *Writer) WriteString(s string) (int, error) {
	if s == "" {
		return w.Write(nil)
	}
	w.sending(len(s))
	w.waits.Add(1)
	defer w.waits.Add(-1)
	return io.WriteString(w.ResponseWriter, s)
}

// ReadFrom keeps sendfile within reach. The first bytes go through Write, so
// that a source which fails at once is not taken for an answer.
func (w *Writer) ReadFrom(r io.Reader) (int64, error) {
	direct, ok := w.ResponseWriter.(io.ReaderFrom)
	if !ok {
		return io.Copy(struct{ io.Writer }{w}, r)
	}
	head, err := io.Copy(struct{ io.Writer }{w}, io.LimitReader(r, 512))
	if err != nil || head < 512 {
		return head, err
	}
	w.sending(buffered)
	rest, err := direct.ReadFrom(r)
	return head + rest, err
}

// Flush implements http.Flusher.
func (w *Writer) Flush() { _ = w.FlushError() }

// FlushError serves http.ResponseController.
func (w *Writer) FlushError() error {
	w.sending(buffered)
	w.waits.Add(1)
	defer w.waits.Add(-1)
	return http.NewResponseController(w.ResponseWriter).Flush()
}

// CloseNotify is for routers that still rely on http.CloseNotifier. The channel
// also gets its value when the request's context ends for another reason.
func (w *Writer) CloseNotify() <-chan bool {
	gone := make(chan bool, 1)
	if x := w.exchange; x != nil {
		x.mu.Lock()
		defer x.mu.Unlock()
		context.AfterFunc(x.current, func() { gone <- true })
	}
	return gone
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
	if x := w.exchange; x != nil {
		x.writeLimit.Store(true)
		x.mu.Lock()
		defer x.mu.Unlock()
		if x.over && w.outer != nil { // as under http.TimeoutHandler; the server's writer may have another request
			return http.ErrHandlerTimeout
		}
	}
	return http.NewResponseController(w.base()).SetWriteDeadline(t)
}

// Unwrap serves http.ResponseController.
func (w *Writer) Unwrap() http.ResponseWriter { return w.ResponseWriter }

func (w *Writer) sending(n int) {
	w.Settle()
	x := w.exchange
	if w.written += n; w.written < buffered || x == nil || x.writeLimit.Swap(true) {
		return
	}
	x.mu.Lock()
	end := x.end
	x.mu.Unlock()
	if !end.IsZero() {
		_ = w.SetWriteDeadline(time.Now().Add(max(0, time.Until(end))).Add(readingGrace))
	}
}
