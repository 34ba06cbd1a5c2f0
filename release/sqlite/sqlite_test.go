package sqlite_test

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"go.uber.org/fx"
	"go.uber.org/zap"

	"github.com/lastcall/lastcall/ctx"
	"github.com/lastcall/lastcall/periodic"
	"github.com/lastcall/lastcall/release"
	"github.com/lastcall/lastcall/release/sqlite"
	"github.com/lastcall/lastcall/runtime"
	"github.com/lastcall/lastcall/runtime/runtimetest"
)

// A run that a shutdown cuts short is run again by the next process, under a
// higher fencing token.
func ExampleStore() {
	dir, _ := os.MkdirTemp("", "example")
	defer os.RemoveAll(dir)
	env := map[string]string{"LASTCALL_SERVICE": "shop", "LASTCALL_ENV": "development", "LASTCALL_ADDR": "127.0.0.1:0"}

	for range 2 {
		signals := make(chan os.Signal, 1)
		runtime.Run(runtime.Host{Signals: signals, Getenv: func(name string) string { return env[name] }},
			sqlite.Store(filepath.Join(dir, "shop.db")),
			periodic.Func("export", periodic.Delay(24*time.Hour), func(c context.Context) error {
				run, _ := ctx.RunOf(c)
				fmt.Println(run.Name, "with token", run.Token)
				signals <- os.Interrupt
				<-c.Done()
				return c.Err()
			}))
	}
	// Output:
	// export with token 1
	// export with token 2
}

func TestAnyFileNameIsTakenAsWritten(t *testing.T) {
	path := filepath.Join(t.TempDir(), "new folder", "a #1 100%.db")
	runtimetest.Env{"LASTCALL_SERVICE": "shop", "LASTCALL_DRAIN": "0s"}.Start(t, sqlite.Store(path))
	if _, err := os.Stat(path); err != nil {
		t.Fatal(err)
	}
}

type config struct{ dir string }

func (c *config) storePath() string { return filepath.Join(c.dir, "store.db") }

func TestThePathCanComeFromTheApp(t *testing.T) {
	c := &config{t.TempDir()}
	runtimetest.Env{"LASTCALL_SERVICE": "shop", "LASTCALL_DRAIN": "0s"}.Start(t,
		sqlite.StoreFrom((*config).storePath), release.FromStore(), fx.Provide(func(*zap.Logger) *config { return c }))
	if _, err := os.Stat(c.storePath()); err != nil {
		t.Fatal(err)
	}
}

func TestABadStoreFailsTheStart(t *testing.T) {
	dir, notes := t.TempDir(), strings.Repeat("not a database\n", 100)
	path := filepath.Join(dir, "notes.txt")
	if err := os.WriteFile(path, []byte(notes), 0o600); err != nil {
		t.Fatal(err)
	}
	for _, c := range []struct {
		service, want string
		option        fx.Option
	}{
		{"", "LASTCALL_SERVICE", sqlite.Store(filepath.Join(dir, "store.db"))},
		{"shop", "notes.txt", sqlite.Store(path)},
		{"shop", "unable to open", sqlite.Store(dir)},
		{"shop", "plain path", sqlite.Store(":memory:")},
		{"shop", "plain path", sqlite.Store("")},
		{"shop", "the function is nil", sqlite.StoreFrom[*config](nil)},
		{"shop", "sqlite_test.config", sqlite.StoreFrom((*config).storePath)},
		{"shop", "needs a store", release.FromStore()},
	} {
		s := runtimetest.Env{"LASTCALL_SERVICE": c.service}.Launch(t, c.option)
		if code := s.Wait().ExitCode; code != 3 || !strings.Contains(s.Output(), c.want) {
			t.Errorf("exit %d, want %q in %s", code, c.want, s.Output())
		}
	}
	if kept, _ := os.ReadFile(path); string(kept) != notes {
		t.Error("the file was changed")
	}
}
