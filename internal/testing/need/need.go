// Package need lets a test depend on something outside Go: it skips where that
// is absent, and fails instead when CI=true. It also keeps long tests out of the
// default run.
package need

import (
	"os"
	"os/exec"
	"testing"
)

// Missing ends the test for want of what the reason names.
func Missing(t testing.TB, reason string) {
	t.Helper()
	if os.Getenv("CI") == "true" {
		t.Fatal(reason)
	}
	t.Skip(reason)
}

// Long skips a test that is long by nature, unless LONG_TESTS=true, as in .ci/run.
func Long(t testing.TB) {
	t.Helper()
	if os.Getenv("LONG_TESTS") != "true" {
		t.Skip("a long test: set LONG_TESTS=true to run it")
	}
}

// Program returns the path of a program on PATH.
func Program(t testing.TB, name string) string {
	t.Helper()
	path, err := exec.LookPath(name)
	if err != nil {
		Missing(t, "needs "+name+" on PATH")
	}
	return path
}

// HAProxy returns the path of haproxy, which Debian installs outside a user's PATH.
func HAProxy(t testing.TB) string {
	t.Helper()
	if path, err := exec.LookPath("/usr/sbin/haproxy"); err == nil {
		return path
	}
	return Program(t, "haproxy")
}
