//go:build !unix

package drain

import "net"

// queue cannot be read here without waiting, so its connections are reset.
type queue struct{ listener *net.TCPListener }

func (q *queue) take() ([]net.Conn, error) {
	q.close()
	return nil, nil
}

func (q *queue) close() { _ = q.listener.Close() }
