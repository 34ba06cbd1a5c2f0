package respond

import (
	"io"
	"net/http"
	"sync/atomic"
	"time"
)

// Conn is a request's connection, as the server that drains it keeps it.
type Conn interface {
	// Last reports whether an answer that begins now is to end the connection.
	Last() bool
	// Received counts bytes of a request's body.
	Received(n int)
}

// Waiting reports whether the handler is writing to its client, or reading from it
// other than as [Writer.Listening] says. It is safe from any goroutine.
func (w *Writer) Waiting() bool { return w.waits.Load() > 0 }

// Listening reports whether the handler is reading an HTTP/2 body of unknown length.
// Its client may then be waiting for an answer, which another goroutine is working on.
func (w *Writer) Listening() bool { return w.listens.Load() > 0 }

// Deadline returns the deadline that the request was last given, or 0. It is safe
// from any goroutine.
func (w *Writer) Deadline() time.Duration { return time.Duration(w.deadline.Load()) }

// body is a request's body, whose reads are noted.
type body struct {
	io.ReadCloser
	conn  Conn
	reads *atomic.Int32
}

func newBody(w *Writer, r *http.Request) body {
	if r.ContentLength < 0 && r.ProtoMajor == 2 {
		return body{r.Body, w.conn, &w.listens}
	}
	return body{r.Body, w.conn, &w.waits}
}

func (b *body) Read(p []byte) (int, error) {
	b.reads.Add(1)
	defer b.reads.Add(-1)
	n, err := b.ReadCloser.Read(p)
	if b.conn != nil {
		b.conn.Received(n)
	}
	return n, err
}

// Close reads what is left, on HTTP/1.
func (b *body) Close() error {
	b.reads.Add(1)
	defer b.reads.Add(-1)
	return b.ReadCloser.Close()
}
