//go:build unix

package clients

import (
	"bufio"
	"io"
	"net"
	"net/http"
	"os"
	"os/exec"
	"strings"
	"syscall"
	"testing"
	"time"

	"go.uber.org/fx"

	"github.com/lastcall/lastcall/ctx"
	"github.com/lastcall/lastcall/runtime"
	"github.com/lastcall/lastcall/runtime/runtimetest"
	"github.com/lastcall/lastcall/shutdown"
)

// The test binary is also a service, whose /hoard takes every descriptor until
// the listeners stage has begun, or for good.
func TestMain(m *testing.M) {
	hoard, ok := os.LookupEnv("HOARD")
	if !ok {
		os.Exit(m.Run())
	}
	_ = syscall.Setrlimit(syscall.RLIMIT_NOFILE, &syscall.Rlimit{Cur: 32, Max: 32})
	runtime.Main(runtime.RouteFunc("/", time.Second, serve), fx.Invoke(func(mux *runtime.Mux, sd *shutdown.Coordinator) {
		mux.Handle("/hoard", ctx.Stream, http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
			var files []int
			for fd, err := syscall.Dup(1); err == nil; fd, err = syscall.Dup(1) {
				files = append(files, fd)
			}
			sd.Log().Info("hoarding")
			<-r.Context().Done()
			time.Sleep(200 * time.Millisecond)
			if hoard == "for good" {
				files = nil
			}
			for _, fd := range files {
				_ = syscall.Close(fd)
			}
		}))
	}))
}

func TestQueuedConnectionsWhenDescriptorsRunOut(t *testing.T) {
	for hoard, budget := range map[string]string{"for a while": "1m", "for good": "500ms"} {
		t.Run(hoard, func(t *testing.T) {
			t.Parallel()
			cmd := exec.Command(os.Args[0])
			cmd.Env = append(os.Environ(), "HOARD="+hoard, "LASTCALL_DRAIN=0s", "LASTCALL_BUDGET="+budget)
			p := runtimetest.Exec(t, cmd).Ready()
			send := func(path string) net.Conn {
				conn, err := net.Dial("tcp", p.Addr("http"))
				must(t, err)
				t.Cleanup(func() { _ = conn.Close() })
				_, err = io.WriteString(conn, "GET "+path+" HTTP/1.1\r\nHost: x\r\n\r\n")
				must(t, err)
				return conn
			}
			send("/hoard")
			p.Await("hoarding")
			var queued []net.Conn
			for range 100 {
				queued = append(queued, send("/"))
			}
			p.Signal(syscall.SIGTERM)
			served := 0
			for _, conn := range queued {
				if line, _ := bufio.NewReader(conn).ReadString('\n'); strings.Contains(line, "200 OK") {
					served++
				}
			}
			code, named := p.Wait().Code, strings.Contains(p.Output(), "queued connections could not be accepted")
			if hoard == "for good" && (code != 1 || !named) || hoard != "for good" && (code != 0 || served != len(queued)) {
				t.Errorf("exit %d, with %d served", code, served)
			}
		})
	}
}
