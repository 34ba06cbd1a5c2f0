package strays

import (
	"fmt"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/lastcall/lastcall/internal/testing/need"
	"github.com/lastcall/lastcall/runtime/runtimetest"
)

// shop copies testdata, makes two modules of it, and returns a way to run go in the service's.
func shop(t *testing.T, workspace bool) func(args ...string) *exec.Cmd {
	t.Helper()
	must := func(err error) {
		if err != nil {
			t.Fatal(err)
		}
	}
	dir := t.TempDir()
	must(os.CopyFS(dir, os.DirFS("testdata")))
	root, err := filepath.Abs("../../..")
	must(err)
	mod, err := os.ReadFile(filepath.Join(root, "go.mod"))
	must(err)
	sum, err := os.ReadFile(filepath.Join(root, "go.sum"))
	must(err)
	const lastcall, version = "github.com/lastcall/lastcall", "go 1.26.0\n"
	files := map[string]string{
		"mail/go.mod": "module example.com/mail\n" + version,
		"shop/go.sum": string(sum),
		"shop/go.mod": strings.Replace(string(mod), lastcall, "shop", 1) + fmt.Sprintf("require %s v0.1.0\nreplace %[1]s => %q\n", lastcall, root),
	}
	if workspace {
		files["go.work"] = version + "use ./shop\nuse ./mail\n"
	} else {
		files["shop/go.mod"] += "require example.com/mail v0.0.0\nreplace example.com/mail => ../mail\n"
	}
	for name, text := range files {
		must(os.WriteFile(filepath.Join(dir, name), []byte(text), 0o600))
	}
	return func(args ...string) *exec.Cmd {
		cmd := exec.Command("go", args...)
		cmd.Dir = filepath.Join(dir, "shop")
		cmd.Env = append(cmd.Environ(), "GOFLAGS=")
		return cmd
	}
}

func build(t *testing.T, goCommand func(...string) *exec.Cmd, args ...string) string {
	t.Helper()
	program := filepath.Join(t.TempDir(), "shop")
	if out, err := goCommand(append([]string{args[0], "-o", program}, args[1:]...)...).CombinedOutput(); err != nil {
		t.Fatalf("%v\n%s", err, out)
	}
	return program
}

// visit runs the shop until one request has shut it down.
func visit(t *testing.T, cmd *exec.Cmd, env ...string) (*runtimetest.Process, runtimetest.Exit) {
	t.Helper()
	cmd.Env = append(append(cmd.Environ(), "LASTCALL_DRAIN=0s"), env...)
	p := runtimetest.Exec(t, cmd).Ready()
	res, err := http.Get(p.URL("/"))
	if err != nil {
		t.Fatal(err)
	}
	_ = res.Body.Close()
	http.DefaultClient.CloseIdleConnections()
	return p, p.Wait()
}

func TestTheServicesCodeIsKnownInEachKindOfBuild(t *testing.T) {
	need.Long(t)
	for layout, workspace := range map[string]bool{"go.work": true, "replace": false} {
		goCommand := shop(t, workspace)
		for _, how := range []string{"build .", "build -trimpath -ldflags=-s .", "build main.go", "test -c .", "test -c -trimpath ."} {
			t.Run(layout+" "+how, func(t *testing.T) {
				p, exit := visit(t, exec.Command(build(t, goCommand, strings.Fields(how)...)), "LASTCALL_BUDGET=1s")
				named := p.Await("shutdown incomplete").Fields["unfinished"]
				for _, function := range []string{"io.ReadAll", "orders.Place.func1", "mail.Queue.func1"} {
					if exit.Code != 1 || !strings.Contains(named, `"goroutine `+function+`"`) {
						t.Errorf("exit %d without %s: %s", exit.Code, function, named)
					}
				}
			})
		}
	}
}

func TestACrowdOfGoroutinesDoesNotDelayTheExit(t *testing.T) {
	need.Long(t)
	program := build(t, shop(t, true), "build", ".")
	for setting, limit := range map[string]time.Duration{"LASTCALL_BUDGET=2s": 5 * time.Second, "LASTCALL_SHUTDOWN=immediate": 3 * time.Second} {
		p, exit := visit(t, exec.Command(program, "-crowd=100000"), setting)
		took := exit.At.Sub(p.Await("shutdown stage", "stage", "notice").At)
		if t.Logf("%s: %v", setting, took); exit.Code != 1 || took > limit {
			t.Errorf("%s: exit %d after %v", setting, exit.Code, took)
		}
	}
}
