package runtimetest

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"
)

// builds maps a directory and arguments to the func that builds them once.
var builds sync.Map

// Build compiles a main package, such as "." or "./cmd/api", with any flags of
// go build, and returns the path of the program, which lasts as long as the test.
// However many tests ask for a package, it is compiled once.
func Build(t testing.TB, pkg string, flags ...string) string {
	t.Helper()
	wd, err := os.Getwd()
	if err != nil {
		t.Fatal(err)
	}
	dir, args := t.TempDir(), slices.Concat(flags, []string{pkg})
	once, _ := builds.LoadOrStore(fmt.Sprintf("%q %q", wd, args),
		sync.OnceValues(func() (program, error) { return compile(dir, args) }))
	built, err := once.(func() (program, error))()
	if err != nil {
		t.Fatalf("building %s: %v", pkg, err)
	}

	// A fork while the file is open for writing would make it "busy" to run.
	syscall.ForkLock.RLock()
	defer syscall.ForkLock.RUnlock()
	path := filepath.Join(dir, built.name)
	if err := os.WriteFile(path, built.content, 0o700); err != nil {
		t.Fatal(err)
	}
	return path
}

// program is held in memory, since no directory outlives the test that made it.
type program struct {
	name    string
	content []byte
}

func compile(dir string, args []string) (program, error) {
	if out, err := exec.Command("go", append([]string{"build", "-o", dir}, args...)...).CombinedOutput(); err != nil {
		return program{}, fmt.Errorf("%w\n%s", err, out)
	}
	files, err := os.ReadDir(dir)
	if err != nil {
		return program{}, err
	}
	if len(files) != 1 {
		return program{}, fmt.Errorf("want one main package, found %d", len(files))
	}

	// go test reuses a result until a file that the test looked at changes.
	sources, err := exec.Command("go", append([]string{"list", "-deps", "-f", `{{if not .Standard}}{{.Dir}}{{range .EmbedFiles}}
{{$.Dir}}/{{.}}{{end}}{{end}}`}, args...)...).Output()
	if err != nil {
		return program{}, fmt.Errorf("listing its sources: %w", err)
	}
	for source := range strings.Lines(string(sources)) {
		if f, err := os.Open(strings.TrimSpace(source)); err == nil {
			_ = f.Close()
		}
	}

	content, err := os.ReadFile(filepath.Join(dir, files[0].Name()))
	return program{files[0].Name(), content}, err
}
