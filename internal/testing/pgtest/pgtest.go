// Package pgtest gives a test a real PostgreSQL of its own, on loopback.
//
// It runs the newest of Debian's servers, or else the one on PATH. PGTEST_BIN names
// the folder of another. Under root the server runs as the user postgres or nobody,
// who must be able to enter that folder.
package pgtest

import (
	"context"
	"fmt"
	"math/rand/v2"
	"net"
	neturl "net/url"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/lastcall/lastcall/internal/proc"
	"github.com/lastcall/lastcall/internal/testing/need"
)

// Password is the superuser's.
const Password = "s3cret-word"

// Server is a PostgreSQL server that ends with its test.
type Server struct {
	Addr string

	t         testing.TB
	bin, dir  string
	settings  []string
	process   *proc.Process
	databases atomic.Int32
}

// Start starts a server, or skips the test if none is installed. That takes a
// second or two, so let subtests share one, each with its own Database. Settings
// are such as "fsync=on"; without that one, commits are not flushed to disk.
func Start(t testing.TB, settings ...string) *Server {
	t.Helper()
	s := &Server{t: t, bin: binaries(t), dir: scratch(t), Addr: freeAddr(t), settings: settings}
	password := filepath.Join(s.dir, "password")
	must(t, os.WriteFile(password, []byte(Password), 0o644))
	initdb := command(t, s.dir, filepath.Join(s.bin, "initdb"), "-D", "data", "-U", "postgres",
		"-A", "scram-sha-256", "--pwfile", password, "--no-sync", "--no-locale", "-E", "UTF8")
	if out, err := initdb.CombinedOutput(); err != nil {
		t.Fatalf("initdb: %v\n%s", err, out)
	}
	t.Cleanup(s.Stop)
	s.Resume()
	return s
}

// Database creates an empty database and returns its URL.
func (s *Server) Database(t testing.TB) string {
	t.Helper()
	name := fmt.Sprint("test", s.databases.Add(1))
	Exec(t, s.url("postgres"), "CREATE DATABASE "+name)
	return s.url(name)
}

// Stop ends the server as a crash would, without a checkpoint.
func (s *Server) Stop() {
	if s.process != nil {
		_ = s.process.Signal(syscall.SIGQUIT)
		s.process.Wait()
		s.process = nil
	}
}

// Resume starts a stopped server at the same address, and waits until it answers.
func (s *Server) Resume() {
	s.t.Helper()
	host, port, _ := net.SplitHostPort(s.Addr)
	args := []string{"-D", "data", "-h", host, "-p", port, "-k", "", "-c", "fsync=off", "-c", "max_connections=300"}
	for _, setting := range s.settings {
		args = append(args, "-c", setting)
	}
	s.process = serve(s.t, command(s.t, s.dir, filepath.Join(s.bin, "postgres"), args...), "ready to accept connections")
}

// Pooler starts a PgBouncer in transaction mode, with two server connections for
// each database, and returns url as changed to go through it. It admits the user
// of url. Settings are lines of its configuration, such as "default_pool_size = 20".
func (s *Server) Pooler(t testing.TB, url string, settings ...string) string {
	t.Helper()
	program, err := exec.LookPath("/usr/sbin/pgbouncer")
	if err != nil {
		program = need.Program(t, "pgbouncer")
	}
	dir, addr := scratch(t), freeAddr(t)
	_, from, _ := net.SplitHostPort(addr)
	_, to, _ := net.SplitHostPort(s.Addr)
	user := parseURL(t, url).User
	password, _ := user.Password()
	must(t, os.WriteFile(filepath.Join(dir, "users"), fmt.Appendf(nil, "%q %q\n", user.Username(), password), 0o644))
	must(t, os.WriteFile(filepath.Join(dir, "ini"), fmt.Appendf(nil, `[databases]
* = host=127.0.0.1 port=%s
[pgbouncer]
listen_addr = 127.0.0.1
listen_port = %s
unix_socket_dir =
auth_type = scram-sha-256
auth_file = users
pool_mode = transaction
default_pool_size = 2
server_round_robin = 1
%s
`, to, from, strings.Join(settings, "\n")), 0o644))
	p := serve(t, command(t, dir, program, "ini"), "process up")
	t.Cleanup(func() { p.Kill() })
	return strings.Replace(url, s.Addr, addr, 1)
}

// Exec runs SQL, which may be several statements, on a connection of its own.
func Exec(t testing.TB, url, sql string) {
	t.Helper()
	c, cancel := context.WithTimeout(context.Background(), time.Minute)
	defer cancel()
	conn, err := pgx.Connect(c, url)
	must(t, err)
	defer conn.Close(c)
	_, err = conn.Exec(c, sql)
	must(t, err)
}

func (s *Server) url(database string) string {
	return fmt.Sprintf("postgres://postgres:%s@%s/%s?sslmode=disable", Password, s.Addr, database)
}

func parseURL(t testing.TB, text string) *neturl.URL {
	t.Helper()
	url, err := neturl.Parse(text)
	must(t, err)
	return url
}

func serve(t testing.TB, cmd *exec.Cmd, ready string) *proc.Process {
	t.Helper()
	p, err := proc.Start(cmd)
	must(t, err)
	c, cancel := context.WithTimeout(context.Background(), 2*time.Minute)
	defer cancel()
	if _, err := p.Await(c, func(l proc.Line) bool { return strings.Contains(l.Text, ready) }); err != nil {
		p.Kill()
		t.Fatalf("%s: %v\n%s", cmd.Path, err, p.Text())
	}
	return p
}

func binaries(t testing.TB) string {
	t.Helper()
	if dir := os.Getenv("PGTEST_BIN"); dir != "" {
		return dir
	}
	if found, _ := filepath.Glob("/usr/lib/postgresql/*/bin/initdb"); len(found) > 0 {
		return filepath.Dir(found[len(found)-1])
	}
	return filepath.Dir(need.Program(t, "initdb"))
}

// scratch is not t.TempDir, which another user cannot enter.
func scratch(t testing.TB) string {
	t.Helper()
	dir, err := os.MkdirTemp("", "pgtest")
	must(t, err)
	t.Cleanup(func() { _ = os.RemoveAll(dir) })
	return dir
}

// lastPort goes round from a random start, so that one process repeats no port.
var lastPort, firstPort = atomic.Int32{}, rand.Int32N(20_000)

// freeAddr stays below the ports that the kernel hands out, one of which a
// connection could take before the server has bound it.
func freeAddr(t testing.TB) string {
	t.Helper()
	for try := 0; ; try++ {
		l, err := net.Listen("tcp", fmt.Sprint("127.0.0.1:", 12_000+(firstPort+lastPort.Add(1))%20_000))
		if err == nil || try == 100 {
			must(t, err)
			must(t, l.Close())
			return l.Addr().String()
		}
	}
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
