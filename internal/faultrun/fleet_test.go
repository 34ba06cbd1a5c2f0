//go:build unix

package faultrun

import (
	"bytes"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/lastcall/lastcall/internal/need"
	"github.com/lastcall/lastcall/internal/pgtest"
	"github.com/lastcall/lastcall/internal/proc"
	"github.com/lastcall/lastcall/internal/store"
	"github.com/lastcall/lastcall/internal/store/storetest"
)

const service = "fleet"

// fleet is a database, and the means to start replicas on it.
type fleet struct {
	testing.TB
	server                *pgtest.Server
	url, program, journal string
	db                    store.DB
	promotions            []Promotion
}

func newFleet(t testing.TB, program string, settings ...string) *fleet {
	f := &fleet{TB: t, server: pgtest.Start(t, settings...), program: program, journal: filepath.Join(t.TempDir(), "journal")}
	f.url = f.server.Database(t)
	f.db = storetest.Place{Address: f.url, Server: f.server}.Open(t)
	f.must(store.Prepare(t.Context(), f.db))
	f.must(os.WriteFile(f.journal, nil, 0o600))
	return f
}

func (f *fleet) must(err error) {
	f.Helper()
	if err != nil {
		f.Fatal(err)
	}
}

type process struct {
	*proc.Process
	pid int
}

// start starts a replica, which is killed when the test ends.
func (f *fleet) start(release, url, load string, tasks int, env ...string) process {
	cmd := exec.Command(f.program, "-store", url, "-journal", f.journal, "-load", load, "-tasks", fmt.Sprint(tasks))
	cmd.Env = append([]string{"LASTCALL_SERVICE=" + service, "LASTCALL_RELEASE=" + release, "LASTCALL_ADDR=127.0.0.1:0"}, env...)
	p, err := proc.Start(cmd)
	f.must(err)
	f.Cleanup(func() { p.Kill() })
	return process{p, cmd.Process.Pid}
}

// run retries, since the database may just have restarted.
func (f *fleet) run(stmts ...store.Stmt) {
	f.Helper()
	storetest.Eventually(f, "the database answers", func() bool { return f.db.Run(f.Context(), store.SQL(`SELECT 1`)) == nil })
	f.must(f.db.Run(f.Context(), stmts...))
}

func (f *fleet) count(sql string, args ...any) (n int) {
	f.Helper()
	f.run(store.SQL(sql, args...).Into(&n))
	return n
}

func (f *fleet) promote(release string) {
	f.run()
	from := now()
	_, err := store.Promote(f.Context(), f.db, service, release, true)
	f.must(err)
	f.promotions = append(f.promotions, Promotion{release, Span{from, now()}})
}

func (f *fleet) entries() (entries []Entry) {
	text, err := os.ReadFile(f.journal)
	f.must(err)
	for line := range bytes.Lines(text[:bytes.LastIndexByte(text, '\n')+1]) {
		entries = append(entries, Entry{})
		f.must(json.Unmarshal(line, &entries[len(entries)-1]))
	}
	return entries
}

func now() store.Time { return store.At(time.Now()) }

// skewedClock returns the flag of go build that makes time.Now, and so every
// wall clock in a program, wrong by $CLOCK_SKEW seconds.
func skewedClock(t testing.TB) string {
	out, err := exec.Command("go", "env", "GOROOT", "GOMODCACHE").Output()
	if err != nil {
		t.Fatal(err)
	}
	root, cache, _ := strings.Cut(strings.TrimSpace(string(out)), "\n")
	original := filepath.Join(root, "src", "time", "time.go")
	source, _ := os.ReadFile(original)
	const anchor = "func Now() Time {\n\tsec, nsec, mono := runtimeNow()\n"
	if !bytes.Contains(source, []byte(anchor)) || strings.HasPrefix(root, cache) {
		need.Missing(t, "needs an installed Go whose time.Now can be patched, to skew clocks")
	}
	patched := strings.Replace(string(source), anchor, anchor+"\tsec += clockSkew\n", 1)
	patched = strings.Replace(patched, "\t\"errors\"\n", "\t\"errors\"\n\t\"syscall\"\n", 1) + `
var clockSkew = func() int64 {
	text, _ := syscall.Getenv("CLOCK_SKEW")
	seconds, _ := atoi(text)
	return int64(seconds)
}()
`
	dir := t.TempDir()
	overlay := fmt.Sprintf(`{"Replace": {%q: %q}}`, original, filepath.Join(dir, "time.go"))
	for name, text := range map[string]string{"time.go": patched, "overlay.json": overlay} {
		if err := os.WriteFile(filepath.Join(dir, name), []byte(text), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	return "-overlay=" + filepath.Join(dir, "overlay.json")
}
