package drain

import (
	"context"
	"io"
	"net"
	"runtime"
	"testing"
	"time"
)

func socketPair(t *testing.T) (server, client net.Conn) {
	l, err := net.Listen("tcp", "127.0.0.1:0")
	if err == nil {
		defer l.Close()
		if client, err = net.Dial("tcp", l.Addr().String()); err == nil {
			server, err = l.Accept()
		}
	}
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _, _ = server.Close(), client.Close() })
	return server, client
}

func TestPingsDoNotProlongALinger(t *testing.T) {
	server, client := socketPair(t)
	go func() {
		for err := error(nil); err == nil; time.Sleep(time.Millisecond) {
			_, err = io.WriteString(client, "ping")
		}
	}()
	c, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	if left, _ := (Linger{Traffic: largeTraffic, StallAfter: 200 * time.Millisecond}).Close(c, server); left || c.Err() != nil {
		t.Errorf("left data: %v; %v", left, c.Err())
	}
}

func TestALingerReportsWhatItLeaves(t *testing.T) {
	if runtime.GOOS != "linux" {
		t.Skip("only Linux tells what is unsent")
	}
	for _, wantCut := range []bool{false, true} {
		server, _ := socketPair(t)
		_ = server.SetWriteDeadline(time.Now().Add(200 * time.Millisecond))
		_, _ = server.Write(make([]byte, 64<<20)) // until the buffers are full
		c, cancel := context.WithCancel(t.Context())
		defer cancel()
		if wantCut {
			cancel()
		}
		if left, cut := (Linger{StallAfter: 100 * time.Millisecond}).Close(c, server); !left || cut != wantCut {
			t.Errorf("left: %v, cut: %v; want true, %v", left, cut, wantCut)
		}
	}
}
