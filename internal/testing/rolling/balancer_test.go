//go:build unix

package rolling

import (
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/lastcall/lastcall/internal/testing/need"
	"github.com/lastcall/lastcall/internal/testing/storetest"
	"github.com/lastcall/lastcall/runtime/runtimetest"
)

// Nothing is retried, so every failure reaches a client. Connections to the
// replicas are kept and shared, even for a client's first request.
const haproxyConfig = `global
	maxconn 400
	stats socket unix@%s level admin
defaults
	mode http
	retries 0
	no option redispatch
	option http-keep-alive
	http-reuse always
	timeout connect 10s
	timeout check 10s
	timeout client 1m
	timeout server 1m
listen shop
	bind fd@3
	balance roundrobin
	option httpchk GET /ready
	default-server check inter 250ms fall 2 rise 2 disabled
`

// balancer is an HAProxy with a number of seats for replicas. It is told when a
// replica has started and when it has exited. That one is stopping, it learns
// only from /ready.
type balancer struct {
	t            *testing.T
	url, control string
	free         []string
}

func startBalancer(t *testing.T, seats int) *balancer {
	program := need.HAProxy(t)
	l, err := net.ListenTCP("tcp", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)})
	must(t, err)
	defer l.Close()
	socket, err := l.File()
	must(t, err)
	defer socket.Close()

	dir, err := os.MkdirTemp("", "haproxy") // t.TempDir can be too long for a socket's name
	must(t, err)
	t.Cleanup(func() { _ = os.RemoveAll(dir) })
	b := &balancer{t: t, url: "http://" + l.Addr().String(), control: filepath.Join(dir, "control")}
	text := fmt.Appendf(nil, haproxyConfig, b.control)
	for i := range seats {
		seat := fmt.Sprint("seat", i)
		b.free = append(b.free, seat)
		// A disabled server is never dialled, so the address only fills the place.
		text = fmt.Appendf(text, "\tserver %s %s\n\tuse-server %[1]s if { req.hdr(seat) -m str %[1]s }\n", seat, l.Addr())
	}
	must(t, os.WriteFile(filepath.Join(dir, "config"), text, 0o600))
	cmd := exec.Command(program, "-db", "-f", filepath.Join(dir, "config"))
	cmd.ExtraFiles = []*os.File{socket}
	runtimetest.Exec(t, cmd)
	storetest.Eventually(t, "HAProxy answers", func() bool { _, err := b.try("show info"); return err == nil })
	return b
}

// seat gives the replica at addr a seat, and waits until it has passed a health check.
func (b *balancer) seat(addr string) string {
	seat := b.free[0]
	b.free = b.free[1:]
	host, port, _ := net.SplitHostPort(addr)
	b.ask(fmt.Sprintf("set server shop/%s addr %s port %s; set server shop/%[1]s state ready", seat, host, port))
	storetest.Eventually(b.t, seat+" is up", func() bool {
		_, row, _ := strings.Cut(b.ask("show stat shop 4 -1"), "\nshop,"+seat+",")
		row, _, _ = strings.Cut(row, "\n")
		return strings.Contains(row, ",UP,") && strings.Contains(row, ",L7OK,")
	})
	return seat
}

func (b *balancer) vacate(seat string) {
	b.ask("set server shop/" + seat + " state maint")
	b.free = append(b.free, seat)
}

func (b *balancer) ask(command string) string {
	answer, err := b.try(command)
	must(b.t, err)
	return answer
}

func (b *balancer) try(command string) (string, error) {
	conn, err := net.Dial("unix", b.control)
	if err != nil {
		return "", err
	}
	defer conn.Close()
	_ = conn.SetDeadline(time.Now().Add(patience))
	if _, err := fmt.Fprintln(conn, command); err != nil {
		return "", err
	}
	answer, err := io.ReadAll(conn)
	return string(answer), err
}
