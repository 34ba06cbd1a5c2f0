package pgtest

import (
	"bufio"
	"bytes"
	"encoding/binary"
	"io"
	"net"
	"strings"
	"sync"
	"testing"
)

// Direction is one of the two ways that bytes pass through a Proxy.
type Direction int

// The directions.
const (
	Requests Direction = iota // from the client
	Answers                   // from the server
)

// socketBuffer is small, so that a large answer that nobody reads blocks the server.
const socketBuffer = 128 << 10

// Proxy stands between one client and a Server, its Pooler or another Proxy, as a
// network that can fail. It does not carry TLS.
type Proxy struct {
	URL string

	mu      sync.Mutex
	changed *sync.Cond
	hung    [2]bool // by Direction
	links   map[*link]struct{}
	trap    *trap
}

// link is one connection through the proxy. Proxy.mu guards its flags.
type link struct {
	client, server net.Conn
	silent, closed bool
}

// Proxy returns a proxy to the database at url.
func (s *Server) Proxy(t testing.TB, url string) *Proxy {
	t.Helper()
	target := parseURL(t, url).Host
	l, err := net.Listen("tcp", "127.0.0.1:0")
	must(t, err)
	p := &Proxy{URL: strings.Replace(url, target, l.Addr().String(), 1), links: map[*link]struct{}{}}
	p.changed = sync.NewCond(&p.mu)
	var accepting, copying sync.WaitGroup
	accepting.Go(func() {
		for {
			client, err := l.Accept()
			if err != nil {
				return
			}
			server, err := net.Dial("tcp", target)
			if err != nil {
				_ = client.Close()
				continue
			}
			_ = server.(*net.TCPConn).SetReadBuffer(socketBuffer)
			_ = client.(*net.TCPConn).SetWriteBuffer(socketBuffer)
			k := &link{client: client, server: server}
			p.mu.Lock()
			p.links[k] = struct{}{}
			p.mu.Unlock()
			copying.Go(func() { p.copy(k, Requests, server, requestsOf(client)) })
			copying.Go(func() { p.copy(k, Answers, client, chunksOf(server)) })
		}
	})
	t.Cleanup(func() {
		_ = l.Close()
		accepting.Wait()
		p.Cut()
		copying.Wait()
	})
	return p
}

// Hang holds back all traffic, and closes nothing.
func (p *Proxy) Hang() { p.hang(true, true) }

// HangAnswers lets requests through, and holds back their answers.
func (p *Proxy) HangAnswers() { p.hang(false, true) }

// Heal delivers what Hang held back, however late. A silent connection stays silent.
func (p *Proxy) Heal() { p.hang(false, false) }

// Cut closes every connection, and drops what was held back.
func (p *Proxy) Cut() {
	p.mu.Lock()
	defer p.mu.Unlock()
	for k := range p.links {
		p.close(k)
	}
}

// Connections returns how many connections are open.
func (p *Proxy) Connections() int {
	p.mu.Lock()
	defer p.mu.Unlock()
	return len(p.links)
}

func (p *Proxy) hang(requests, answers bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.hung = [2]bool{Requests: requests, Answers: answers}
	p.changed.Broadcast()
}

// close needs p.mu.
func (p *Proxy) close(k *link) {
	_, _ = k.client.Close(), k.server.Close()
	k.closed = true
	delete(p.links, k)
	p.changed.Broadcast()
}

// copy passes on one direction of a link, and returns when the link is closed.
func (p *Proxy) copy(k *link, d Direction, to net.Conn, read func() ([]byte, error)) {
	for {
		data, readErr := read()
		p.mu.Lock()
		for (p.hung[d] || k.silent) && !k.closed {
			p.changed.Wait()
		}
		data = p.spring(k, d, data)
		p.mu.Unlock()

		_, writeErr := to.Write(data)

		p.mu.Lock()
		for k.silent && !k.closed {
			p.changed.Wait()
		}
		if readErr != nil || writeErr != nil {
			p.close(k)
		}
		closed := k.closed
		p.mu.Unlock()
		if closed {
			return
		}
	}
}

// chunksOf returns a function that reads whatever has arrived.
func chunksOf(conn net.Conn) func() ([]byte, error) {
	buf := make([]byte, 64<<10)
	return func() ([]byte, error) {
		n, err := conn.Read(buf)
		return buf[:n], err
	}
}

// requestsOf returns a function that reads one request: PostgreSQL's messages up
// to the first after which a client may wait for an answer.
func requestsOf(conn net.Conn) func() ([]byte, error) {
	const pipelined = "PBDEC" // Parse, Bind, Describe, Execute, Close
	r := bufio.NewReader(conn)
	return func() ([]byte, error) {
		var request bytes.Buffer
		for {
			head, err := r.Peek(5)
			if err != nil {
				return append(request.Bytes(), head...), err
			}
			kind, size := head[0], 1+int64(binary.BigEndian.Uint32(head[1:]))
			if kind == 0 { // the messages that open a connection begin with their length
				size = int64(binary.BigEndian.Uint32(head))
			}
			if _, err := io.CopyN(&request, r, max(size, 1)); err != nil || strings.IndexByte(pipelined, kind) < 0 {
				return request.Bytes(), err
			}
		}
	}
}
