package drain

import (
	"crypto/tls"
	"errors"
	"io"
	"math"
	"os"
	"time"
)

// A blocked write says nothing of how far it has come, and the kernel wakes it only
// when much of its buffer is free. So the watch interrupts it with a deadline in the
// past, and it counts what it has sent and resumes.

var longAgo = time.Unix(1, 0)

func (c *conn) Write(p []byte) (int, error) {
	if !c.written.Load() {
		c.written.Store(true)
		if beginsWithSettings(p) {
			c.speakHTTP2(writerFunc(c.write), false)
		}
	}
	if h2 := c.h2.Load(); h2 != nil && !h2.aboveTLS {
		return h2.Write(p)
	}
	return c.write(p)
}

func (c *conn) write(p []byte) (sent int, err error) {
	c.beginWrite()
	defer c.endWrite()
	for {
		n, err := c.Conn.Write(p[sent:])
		if sent += n; !c.resume(int64(n), err) {
			return sent, err
		}
	}
}

// beginWrite lets one write at a time through, so that one that resumes stays whole.
func (c *conn) beginWrite() {
	c.writeMu.Lock()
	c.writing.Store(true)
}

func (c *conn) endWrite() {
	c.writing.Store(false)
	c.writeMu.Unlock()
}

// ReadFrom keeps sendfile within the server's reach.
func (c *conn) ReadFrom(r io.Reader) (sent int64, err error) {
	limited, ok := r.(*io.LimitedReader)
	if !ok {
		limited = &io.LimitedReader{R: r, N: math.MaxInt64}
	}
	file, ok := limited.R.(interface {
		io.ReadSeeker
		Fd() uintptr
	})
	var start int64
	if ok {
		start, err = file.Seek(0, io.SeekCurrent)
	}
	if !ok || err != nil { // a pipe or a socket, which may be what is slow
		return io.Copy(writerFunc(c.Write), r)
	}

	c.beginWrite()
	defer c.endWrite()
	defer func() { limited.N -= sent }()
	for {
		n, err := io.Copy(c.Conn, io.LimitReader(file, limited.N-sent))
		if sent += n; !c.resume(n, err) {
			return sent, err
		}
		if _, err := file.Seek(start+sent, io.SeekStart); err != nil { // without sendfile, more was read than sent
			return sent, err
		}
	}
}

// interruptWrite spares a listener that does its own TLS, which cannot resume. c.mu is held.
func (c *conn) interruptWrite() {
	if _, ownTLS := c.Conn.(*tls.Conn); !ownTLS {
		c.interrupted.Store(true)
		_ = c.Conn.SetWriteDeadline(longAgo)
	}
}

// resume counts what a write has sent, and reports whether it was only interrupted.
func (c *conn) resume(sent int64, err error) bool {
	if c.h2.Load() == nil {
		c.moved.Add(sent)
	}
	if !errors.Is(err, os.ErrDeadlineExceeded) {
		return false
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.interrupted.Swap(false) && c.Conn.SetWriteDeadline(c.writeEnd) == nil
}

func (c *conn) SetWriteDeadline(t time.Time) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.writeEnd = t
	return c.Conn.SetWriteDeadline(t)
}

func (c *conn) SetDeadline(t time.Time) error {
	return errors.Join(c.SetReadDeadline(t), c.SetWriteDeadline(t))
}

type writerFunc func([]byte) (int, error)

func (f writerFunc) Write(p []byte) (int, error) { return f(p) }
