package main

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/lastcall/lastcall/internal/store"
	"github.com/lastcall/lastcall/internal/testing/pgtest"
	"github.com/lastcall/lastcall/internal/testing/storetest"
	"github.com/lastcall/lastcall/periodic"
	"github.com/lastcall/lastcall/release"
	"github.com/lastcall/lastcall/runtime/runtimetest"
)

// expectCLI runs a command, and checks its exit code and that its output matches.
func expectCLI(t *testing.T, code int, pattern string, args ...string) string {
	t.Helper()
	var out bytes.Buffer
	got := run(t.Context(), args, strings.NewReader(""), &out, &out)
	if got != code || !regexp.MustCompile(pattern).Match(out.Bytes()) {
		t.Fatalf("%q: exit %d, want %d and %s in:\n%s", args, got, code, pattern, &out)
	}
	return out.String()
}

func TestFleetCommands(t *testing.T) {
	t.Parallel()
	storetest.Suite{"promote and status": promoteAndStatus, "a schema applied by hand": schemaByHand}.Run(t)
}

func promoteAndStatus(t *testing.T, p storetest.Place) {
	at := "--store=" + p.Address
	for _, name := range []string{"blue", "green"} {
		runtimetest.Env{"LASTCALL_SERVICE": "shop", "LASTCALL_RELEASE": name, "LASTCALL_DRAIN": "0s"}.Start(t,
			p.Option(), release.FromStore(),
			periodic.Func("fails", periodic.Delay(72*time.Hour), func(context.Context) error { return errors.New("bad\x1b[2J\nnews") }),
			periodic.Func("waits", periodic.Delay(time.Hour), func(c context.Context) error { <-c.Done(); return c.Err() }))
	}
	settles := func(holds func(store.Status) bool) {
		t.Helper()
		storetest.Eventually(t, "the status settles", func() bool {
			var s store.Status
			return json.Unmarshal([]byte(expectCLI(t, 0, "", "status", at, "--json")), &s) == nil && holds(s)
		})
	}
	runsOn := func(name string) func(store.Status) bool {
		return func(s store.Status) bool {
			return len(s.Tasks) == 2 && s.Tasks[0].Last != nil && s.Tasks[1].Running != nil && s.Tasks[1].Running.Release == name
		}
	}
	settles(func(s store.Status) bool { return len(s.Releases) == 2 })
	expectCLI(t, 0, `(?s)promotion is not in use \(only .*FromStore.*blue +\S+ +standby.*green`, "status", at)
	expectCLI(t, 1, `"bleu" of "shop" has no live replica\n.*--force`, "promote", "bleu", at)
	expectCLI(t, 2, `name of one release`, "promote", " ", "--force", at)
	expectCLI(t, 2, `no service "shpo": it has \["shop"\]`, "promote", "blue", "--service=shpo", at)
	expectCLI(t, 0, `^shop: blue is active \(live replicas: 1\)\n$`, "promote", " blue ", at)
	settles(runsOn("blue"))
	expectCLI(t, 0, `fails +@delay 72h +- +failed .* ago on blue +in (2d23h|3d0h)\nwaits +@delay 1h +\S+/\d+/\w+ +- +running for`, "status", at)
	expectCLI(t, 0, `failed +"bad\\x1b\[2J\\nnews"\n$`, "status", "fails", at)
	expectCLI(t, 2, `no task "nope"`, "status", "nope", at)

	expectCLI(t, 0, `"active": "green",\s+"previous": "blue"`, "promote", "green", "--json", at)
	settles(runsOn("green"))
	expectCLI(t, 0, `\n2 .* green .* running +-\n1 .* blue .* cancelled`, "status", "waits", at)

	expectCLI(t, 0, `red is active, after green .*\nReplicas that use release.FromStore.*Others are not affected`, "promote", "red", "--force", at)
	settles(func(s store.Status) bool { return s.Tasks[1].Pending })
	expectCLI(t, 0, `(?s)The active release has no live replica.*waiting for a holder`, "status", at)
	expectCLI(t, 0, ``, "promote", "v1", "--force", "--service=other", at)
	expectCLI(t, 2, `choose a service.*"other" "shop"`, "status", at)
}

func schemaByHand(t *testing.T, p storetest.Place) {
	at := "--store=" + p.Address
	if p.Server == nil {
		if err := os.WriteFile(p.Address, nil, 0o600); err != nil {
			t.Fatal(err)
		}
	}
	expectCLI(t, 2, `no lastcall tables`, "status", at)
	if p.Server == nil {
		if b, err := os.ReadFile(p.Address); err != nil || len(b) > 0 {
			t.Fatalf("status wrote %d bytes: %v", len(b), err)
		}
	}
	for range 2 {
		if p.Server != nil {
			pgtest.Exec(t, p.Address, expectCLI(t, 0, "^BEGIN", "schema", "Postgres"))
		} else if err := p.Open(t).Script(t.Context(), "COMMIT;"+expectCLI(t, 0, "^BEGIN", "schema", "sqlite")+"BEGIN"); err != nil {
			t.Fatal(err)
		}
	}
	expectCLI(t, 2, `no service yet`, "status", at)
	expectCLI(t, 0, `v1 is active`, "promote", "v1", "--force", "--service=shop", at)
}

func TestStoreThatIsNotThere(t *testing.T) {
	t.Setenv("LASTCALL_STORE", "")
	expectCLI(t, 2, `--store or LASTCALL_STORE`, "status")
	path := filepath.Join(t.TempDir(), "typo.db")
	expectCLI(t, 2, `typo\.db`, "promote", "v1", "--force", "--service=shop", "--store", path)
	if _, err := os.Stat(path); err == nil {
		t.Fatal("the file was created")
	}
	expectCLI(t, 2, `plain path`, "status", "--store=sqlite://"+path)
	expectCLI(t, 2, `plain path`, "status", "--store=file:"+path+"?mode=ro")
	t.Setenv("LASTCALL_STORE", "postgres://app:hunter2@127.0.0.1:port/shop")
	if out := expectCLI(t, 2, `URL is not valid`, "status") + expectCLI(t, 0, `--store`, "status", "--help"); strings.Contains(out, "hunter2") {
		t.Fatal(out)
	}
}
