package pgtest

import (
	"net"
	"strings"
	"sync"
	"testing"
)

// Proxy stands between one client and a Server, as a network that can fail.
type Proxy struct {
	URL string

	mu      sync.Mutex
	changed *sync.Cond
	hung    [2]bool // requests, answers
	cuts    int
	conns   []net.Conn
}

// Proxy returns a proxy to the database at url.
func (s *Server) Proxy(t testing.TB, url string) *Proxy {
	t.Helper()
	l, err := net.Listen("tcp", "127.0.0.1:0")
	must(t, err)
	p := &Proxy{URL: strings.Replace(url, s.Addr, l.Addr().String(), 1)}
	p.changed = sync.NewCond(&p.mu)
	var accepting, copying sync.WaitGroup
	accepting.Go(func() {
		for {
			client, err := l.Accept()
			if err != nil {
				return
			}
			server, err := net.Dial("tcp", s.Addr)
			if err != nil {
				_ = client.Close()
				continue
			}
			p.mu.Lock()
			p.conns = append(p.conns, client, server)
			cuts := p.cuts
			p.mu.Unlock()
			copying.Go(func() { p.copy(server, client, 0, cuts) })
			copying.Go(func() { p.copy(client, server, 1, cuts) })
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
func (p *Proxy) Hang() { p.set(true, true) }

// HangAnswers lets requests through, and holds back their answers.
func (p *Proxy) HangAnswers() { p.set(false, true) }

// Heal delivers what was held back, however late.
func (p *Proxy) Heal() { p.set(false, false) }

// Cut closes every connection, and drops what was held back.
func (p *Proxy) Cut() {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, conn := range p.conns {
		_ = conn.Close()
	}
	p.conns = nil
	p.cuts++
	p.changed.Broadcast()
}

func (p *Proxy) set(requests, answers bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.hung = [2]bool{requests, answers}
	p.changed.Broadcast()
}

func (p *Proxy) copy(to, from net.Conn, direction, cuts int) {
	defer to.Close()
	buf := make([]byte, 64<<10)
	for {
		n, err := from.Read(buf)
		p.mu.Lock()
		for p.hung[direction] && p.cuts == cuts {
			p.changed.Wait()
		}
		p.mu.Unlock()
		if _, werr := to.Write(buf[:n]); err != nil || werr != nil {
			return
		}
	}
}
