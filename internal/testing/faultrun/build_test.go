//go:build unix

package faultrun

import (
	"bytes"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/lastcall/lastcall/internal/testing/need"
	"github.com/lastcall/lastcall/runtime/runtimetest"
)

// releasedCommit is the release that today's code must work beside.
const releasedCommit = "37026e09027d8d9b14b01e26c3266770fa9bc2db"

func buildCurrent(t testing.TB) string { return runtimetest.Build(t, "./replica", skewedClock(t)) }

// buildReleased builds today's replica program on the released runtime.
func buildReleased(t testing.TB) string {
	git, tar, root := need.Program(t, "git"), need.Program(t, "tar"), t.TempDir()
	archive, err := exec.Command(git, "-C", "../../..", "archive", releasedCommit).Output()
	if err != nil {
		need.Missing(t, fmt.Sprintf("needs the commit %s in git's history: %v", releasedCommit, err))
	}
	run := func(cmd *exec.Cmd) {
		cmd.Dir = root
		if out, err := cmd.CombinedOutput(); err != nil {
			t.Fatalf("%s: %v\n%s", cmd, err, out)
		}
	}
	unpack := exec.Command(tar, "-x", "-f", "-", "--exclude", "internal/faultrun")
	unpack.Stdin = bytes.NewReader(archive)
	run(unpack)
	if err := os.CopyFS(filepath.Join(root, "internal", "testing", "faultrun"), os.DirFS(".")); err != nil {
		t.Fatal(err)
	}
	program := filepath.Join(root, "replica")
	run(exec.Command("go", "build", "-buildvcs=false", "-o", program, skewedClock(t), "./internal/testing/faultrun/replica"))
	return program
}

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
