//go:build unix

package proc

import (
	"context"
	"errors"
	"io"
	"os"
	"os/exec"
	"strings"
	"syscall"
	"testing"
)

func shell(t *testing.T, script string, extra ...*os.File) *Process {
	t.Helper()
	cmd := exec.Command("sh", "-c", script)
	cmd.ExtraFiles = extra
	p, err := Start(cmd)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { p.Kill() })
	return p
}

func is(text string) func(Line) bool { return func(l Line) bool { return l.Text == text } }

func TestExitAndOutput(t *testing.T) {
	p := shell(t, `echo out; printf 'err\r\n' >&2; printf unended; exit 7`)
	if exit := p.Wait(); exit.Code != 7 || exit.Signal != nil {
		t.Errorf("exit: %+v", exit)
	}
	if got := p.Text(); got != "out\nerr\nunended\n" {
		t.Errorf("output: %q", got)
	}
	if _, err := p.Await(t.Context(), is("never")); !errors.Is(err, ErrEnded) {
		t.Errorf("awaiting a line that never came: %v", err)
	}
	if p.Signal(syscall.SIGTERM) == nil {
		t.Error("signalled a process that had ended")
	}
}

func TestMissingProgram(t *testing.T) {
	if _, err := Start(exec.Command("./absent")); !errors.Is(err, os.ErrNotExist) {
		t.Errorf("got %v", err)
	}
}

func TestChildrenEndWithTheFirstProcess(t *testing.T) {
	for _, sig := range []syscall.Signal{syscall.SIGTERM, syscall.SIGKILL} {
		r, w, err := os.Pipe()
		if err != nil {
			t.Fatal(err)
		}
		p := shell(t, `(sleep 30; echo survived >&3) & echo up; wait`, w)
		w.Close()
		if _, err := p.Await(t.Context(), is("up")); err != nil {
			t.Fatal(err)
		}
		if err := p.Signal(sig); err != nil {
			t.Fatal(err)
		}
		if exit := p.Wait(); exit.Code != 128+int(sig) || exit.Signal != sig {
			t.Errorf("%v: exit %+v", sig, exit)
		}
		if left, _ := io.ReadAll(r); len(left) > 0 {
			t.Errorf("%v: the child %s", sig, left)
		}
		r.Close()
	}
}

func TestAwaitEndsWithItsContext(t *testing.T) {
	p := shell(t, `echo up; sleep 30`)
	c, cancel := context.WithCancel(t.Context())
	_, err := p.Await(c, func(Line) bool { go cancel(); return false })
	if !errors.Is(err, context.Canceled) {
		t.Errorf("got %v", err)
	}
}

func TestOutputIsBounded(t *testing.T) {
	var o Output
	o.grew.L = &o.mu
	o.collect(strings.NewReader("first\n" + strings.Repeat("x", 12<<20) + strings.Repeat("\n", 200_000) + "last\n"))
	text := o.Text()
	if !strings.HasPrefix(text, "first\n[lines dropped]\n") || !strings.HasSuffix(text, "\nlast\n") || o.size > keepHead+keepTail {
		t.Errorf("kept %d bytes: %.40q", o.size, text)
	}
}

func TestEntry(t *testing.T) {
	for text, want := range map[string]string{
		`{"msg":"ready","n":1}`:                  `ready {"msg":"ready","n":1}`,
		"12:00\tINFO\tready":                     `ready {}`,
		"12:00\tINFO\tmain.go:3\tup\t{\"n\": 1}": `up {"n": 1}`,
		"plain text":                             `plain text {}`,
		`{"msg":"cut`:                            `{"msg":"cut {}`,
		"":                                       ` {}`,
	} {
		if msg, fields := (Line{Text: text}).Entry(); msg+" "+string(fields) != want {
			t.Errorf("%q: got %s %s, want %s", text, msg, fields, want)
		}
	}
}
