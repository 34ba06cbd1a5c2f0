package proc

import (
	"io"
	"os"
	"syscall"
	"testing"

	"github.com/lastcall/lastcall/internal/testing/need"
)

func TestAChildThatLeftTheGroupIsEndedToo(t *testing.T) {
	need.Program(t, "setsid")
	r, w, err := os.Pipe()
	if err != nil {
		t.Fatal(err)
	}
	defer r.Close()
	p := shell(t, `setsid sh -c 'sleep 30 & echo up; wait; echo survived >&3' & wait`, w)
	w.Close()
	if _, err := p.Await(t.Context(), is("up")); err != nil {
		t.Fatal(err)
	}
	if err := p.Signal(syscall.SIGTERM); err != nil {
		t.Fatal(err)
	}
	if left, _ := io.ReadAll(r); len(left) > 0 {
		t.Errorf("the child %s", left)
	}
}
