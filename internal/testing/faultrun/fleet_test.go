//go:build unix

package faultrun

import (
	"bytes"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"testing"
	"time"

	"github.com/lastcall/lastcall/internal/proc"
	"github.com/lastcall/lastcall/internal/store"
	"github.com/lastcall/lastcall/internal/testing/pgtest"
	"github.com/lastcall/lastcall/internal/testing/storetest"
)

const service = "fleet"

// fleet is a database, and the means to start replicas on it.
type fleet struct {
	testing.TB
	server       *pgtest.Server
	url, journal string
	db           store.DB
	promotions   []Promotion
}

func newFleet(t testing.TB, settings ...string) *fleet {
	f := &fleet{TB: t, server: pgtest.Start(t, settings...), journal: filepath.Join(t.TempDir(), "journal")}
	f.url = f.server.Database(t)
	f.db = storetest.Place{Address: f.url, Server: f.server}.Open(t)
	f.must(store.Prepare(t.Context(), f.db))
	for _, ending := range []string{"", ActionsFile, SavesFile} {
		f.must(os.WriteFile(f.journal+ending, nil, 0o600))
	}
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
func (f *fleet) start(program, release, url, load string, tasks int, env ...string) process {
	cmd := exec.Command(program, "-store", url, "-journal", f.journal, "-load", load, "-tasks", fmt.Sprint(tasks))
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

func (f *fleet) entries() []Entry { return readLines[Entry](f, f.journal) }

// readLines decodes the whole lines of a file that replicas append to.
func readLines[T any](f *fleet, path string) (values []T) {
	text, err := os.ReadFile(path)
	f.must(err)
	for line := range bytes.Lines(text[:bytes.LastIndexByte(text, '\n')+1]) {
		var v T
		f.must(json.Unmarshal(line, &v))
		values = append(values, v)
	}
	return values
}

func now() store.Time { return store.At(time.Now()) }
