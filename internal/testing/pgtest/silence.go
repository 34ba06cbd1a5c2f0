package pgtest

import "bytes"

// trap waits for a place in the traffic.
type trap struct {
	direction Direction
	// find is given the traffic piece by piece, and says how much of the last piece is to pass.
	find   func(data []byte) (pass int, found bool)
	sprung chan struct{}
	call   func() // instead of silencing the connection, if not nil
}

// Silence lets so many more bytes pass in a direction, over all connections, and
// silences the connection that carries the next. It closes the channel then.
//
// A silent connection passes on nothing in either direction, not even that one
// side has closed it, and nothing reads it. It stays so until EndSilence, Cut or
// the end of the test. Other connections work, and so do new ones.
//
// Silence, SilenceAt, Withhold and Before each replace an earlier call that is still waiting.
func (p *Proxy) Silence(d Direction, after int) <-chan struct{} {
	return p.setTrap(d, func(data []byte) (int, bool) {
		pass := after
		after -= len(data)
		return pass, after < 0
	}, nil)
}

// SilenceAt is Silence just before the next appearance of a text. In an answer, it
// can miss a text that is split between two reads.
func (p *Proxy) SilenceAt(d Direction, text string) <-chan struct{} {
	return p.setTrap(d, findText(text), nil)
}

// Withhold is Silence before the last n bytes of the next request that contains a
// text. A request is a simple query, or a pipeline up to its Sync, which has 5
// bytes. With n = 0 the server gets all of it, and its answer is lost.
func (p *Proxy) Withhold(text string, n int) <-chan struct{} {
	return p.setTrap(Requests, func(request []byte) (int, bool) {
		return max(len(request)-n, 0), bytes.Contains(request, []byte(text))
	}, nil)
}

// Before calls f where SilenceAt would silence a connection, and then lets the
// traffic go on. f must not use the proxy.
func (p *Proxy) Before(d Direction, text string, f func()) <-chan struct{} {
	return p.setTrap(d, findText(text), f)
}

// EndSilence closes the silent connections, and calls off what is still waiting.
func (p *Proxy) EndSilence() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.trap = nil
	for k := range p.links {
		if k.silent {
			p.close(k)
		}
	}
}

func findText(text string) func([]byte) (int, bool) {
	return func(data []byte) (int, bool) {
		i := bytes.Index(data, []byte(text))
		return i, i >= 0
	}
}

func (p *Proxy) setTrap(d Direction, find func([]byte) (int, bool), call func()) <-chan struct{} {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.trap = &trap{d, find, make(chan struct{}), call}
	return p.trap.sprung
}

// spring returns the part of data that may pass, and sets off the trap if it was
// waiting for this data. It needs p.mu.
func (p *Proxy) spring(k *link, d Direction, data []byte) []byte {
	if p.trap == nil || p.trap.direction != d || len(data) == 0 || k.closed {
		return data
	}
	pass, found := p.trap.find(data)
	if !found {
		return data
	}
	if p.trap.call != nil {
		p.trap.call()
	} else {
		k.silent, data = true, data[:pass]
	}
	close(p.trap.sprung)
	p.trap = nil
	return data
}
