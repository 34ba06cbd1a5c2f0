package drain

import (
	"io"
	"sync/atomic"
	"time"
)

// RFC 9113, sections 4.1 and 6.
const (
	headerSize = 9

	frameData         = 0x0
	frameHeaders      = 0x1
	frameSettings     = 0x4
	framePushPromise  = 0x5
	frameGoAway       = 0x7
	frameContinuation = 0x9

	flagEndHeaders = 0x4
)

// firstGoAway is a GOAWAY without an error, whose last stream is the highest there can be.
var firstGoAway = []byte{0, 0, 8, frameGoAway, 0, 0, 0, 0, 0, 0x7f, 0xff, 0xff, 0xff, 0, 0, 0, 0}

// beginsWithSettings tells a server's first bytes in HTTP/2 from those in HTTP/1 or TLS.
func beginsWithSettings(p []byte) bool {
	return len(p) >= headerSize && p[0] == 0 && p[3] == frameSettings
}

// frames passes on what an HTTP/2 server writes, and can put a GOAWAY between two frames.
//
// net/http sends only a final GOAWAY, and ignores the requests that cross it on the
// wire. A client that cannot send them again has lost them. So, as section 6.8
// advises, a GOAWAY that refuses nothing goes first, and tells it to start no more.
type frames struct {
	conn     *conn
	to       io.Writer
	aboveTLS bool
	wanted   atomic.Bool
	sentAt   atomic.Int64 // when, by the server's clock and plus one; 0 until then

	turn    chan struct{} // full during a write; a mutex would stop testing/synctest's clock
	header  []byte        // of the frame being written, so far
	left    int           // of its payload
	between bool          // a frame has ended, and no block of headers is open
}

func (f *frames) Write(p []byte) (int, error) {
	f.turn <- struct{}{}
	defer func() { <-f.turn }()
	scanned, sent := 0, 0
	for scanned < len(p) {
		scanned += f.scan(p[scanned:])
		if scanned == len(p) || f.due() {
			n, err := f.to.Write(p[sent:scanned])
			if sent += n; err != nil {
				return sent, err
			}
			f.goAwayIfDue()
		}
	}
	return sent, nil
}

// scan follows p to the end of a frame at most, and returns how far that is.
func (f *frames) scan(p []byte) int {
	if len(f.header) == headerSize && f.left == 0 {
		f.header = f.header[:0]
	}
	f.between = false
	n := min(len(p), headerSize-len(f.header))
	if f.header = append(f.header, p[:n]...); len(f.header) < headerSize {
		return n
	}
	if n > 0 {
		f.left = int(f.header[0])<<16 | int(f.header[1])<<8 | int(f.header[2])
	}
	payload := min(len(p)-n, f.left)
	f.left -= payload
	f.between = f.left == 0
	switch f.header[3] {
	case frameData:
		f.conn.moved.Add(int64(payload))
	case frameHeaders, framePushPromise, frameContinuation:
		f.between = f.between && f.header[4]&flagEndHeaders != 0
	case frameGoAway: // no later one may name a higher stream
		f.noteGoAway()
	}
	return n + payload
}

// goAway has the first GOAWAY sent as soon as it can be. It does not wait for that.
func (f *frames) goAway() {
	if !f.wanted.Swap(true) {
		go func() { // it ends when the connection is closed, if not before
			f.turn <- struct{}{}
			f.goAwayIfDue()
			<-f.turn
		}()
	}
}

func (f *frames) due() bool { return f.between && f.wanted.Load() && f.sentAt.Load() == 0 }

// goAwayIfDue holds answers back for a moment first. Clients begin requests as answers
// arrive, and Go's fails one that it has begun, and not yet sent, when any GOAWAY comes.
func (f *frames) goAwayIfDue() {
	if f.due() {
		time.Sleep(f.conn.server.tick / 2)
		_, _ = f.to.Write(firstGoAway) // the server's next write fails too
		f.noteGoAway()
	}
}

func (f *frames) noteGoAway() { f.sentAt.CompareAndSwap(0, int64(f.conn.server.now())+1) }

// sinceGoAway is 0 until a GOAWAY has been sent.
func (f *frames) sinceGoAway() time.Duration {
	if at := f.sentAt.Load(); at != 0 {
		return f.conn.server.now() - time.Duration(at-1)
	}
	return 0
}

func (c *conn) speakHTTP2(to io.Writer, aboveTLS bool) *frames {
	f := &frames{conn: c, to: to, aboveTLS: aboveTLS, turn: make(chan struct{}, 1)}
	f.wanted.Store(c.server.closing.Load())
	c.h2.Store(f)
	return f
}
