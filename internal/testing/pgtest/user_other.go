//go:build !unix

package pgtest

import (
	"os/exec"
	"testing"

	"github.com/lastcall/lastcall/internal/testing/need"
)

func command(t testing.TB, _, _ string, _ ...string) *exec.Cmd {
	need.Missing(t, "needs Unix to run PostgreSQL")
	return nil
}
