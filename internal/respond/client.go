package respond

import (
	"io"
	"time"
)

// Conn is a request's connection, as the server that drains it keeps it.
type Conn interface {
	// Last reports whether an answer that begins now is to end the connection.
	Last() bool
	// Received counts bytes of a request's body.
	Received(n int)
}

// Waiting reports whether the handler is in a read from its client or a write to
// it. It is safe from any goroutine.
func (w *Writer) Waiting() bool { return w.waits.Load() > 0 }

// Deadline returns the deadline that the request was last given, or 0. It is safe
// from any goroutine.
func (w *Writer) Deadline() time.Duration { return time.Duration(w.deadline.Load()) }

// body is a request's body, whose reads are noted.
type body struct {
	io.ReadCloser
	w *Writer
}

func (b *body) Read(p []byte) (int, error) {
	b.w.waits.Add(1)
	defer b.w.waits.Add(-1)
	n, err := b.ReadCloser.Read(p)
	if b.w.conn != nil {
		b.w.conn.Received(n)
	}
	return n, err
}

// Close reads what is left, on HTTP/1.
func (b *body) Close() error {
	b.w.waits.Add(1)
	defer b.w.waits.Add(-1)
	return b.ReadCloser.Close()
}
