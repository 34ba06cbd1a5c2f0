package release

import (
	"context"
	"fmt"
	"io"
	"os"
	"strings"
	"time"

	"github.com/lastcall/lastcall/internal/work"
)

// A Source tells a process its role. Provide one to fx, and leave LASTCALL_ROLE unset.
type Source interface {
	// Watch reports the role at once and whenever it may have changed, and
	// returns when c ends. Any role but Active means standby. After an error
	// the last answer stands for 30 s, and then the process is standby.
	// report is safe for concurrent use.
	Watch(c context.Context, report func(Role, error))
}

// Poll makes a Source that calls ask at once, and again an interval after each
// answer. A call that takes over 10 s is cancelled and counts as a failure. An
// interval under 10 ms is taken as 10 ms.
func Poll(interval time.Duration, ask func(context.Context) (Role, error)) Source {
	return sourceFunc(func(c context.Context, report func(Role, error)) {
		for again := true; again; again = work.Sleep(c, max(interval, 10*time.Millisecond), nil) {
			report(askOnce(c, ask, report))
		}
	})
}

type sourceFunc func(context.Context, func(Role, error))

func (f sourceFunc) Watch(c context.Context, report func(Role, error)) { f(c, report) }

const askTimeout = 10 * time.Second

// askOnce reports an overdue call from a timer, since ask may ignore its context.
func askOnce(c context.Context, ask func(context.Context) (Role, error), report func(Role, error)) (Role, error) {
	c, cancel := context.WithTimeout(c, askTimeout)
	defer cancel()
	reported := make(chan struct{})
	stop := context.AfterFunc(c, func() {
		defer close(reported)
		report("", fmt.Errorf("no answer in %v", askTimeout))
	})
	defer func() {
		if !stop() {
			<-reported
		}
	}()
	return ask(c)
}

// fileSource opens the path afresh each time, which follows renames and
// swapped symlinks on every kind of file system.
func fileSource(path string) Source {
	return Poll(100*time.Millisecond, func(c context.Context) (Role, error) {
		role, err := readRole(path)
		// A file that is being rewritten in place is empty for a moment.
		if err == nil && !role.known() && work.Sleep(c, 50*time.Millisecond, nil) {
			return readRole(path)
		}
		return role, err
	})
}

func readRole(path string) (Role, error) {
	f, err := os.Open(path)
	if err != nil {
		return "", err
	}
	defer f.Close()
	b, err := io.ReadAll(io.LimitReader(f, 256))
	// Dropping NULs and invalid bytes reads a word that was saved as UTF-16.
	word := strings.ToValidUTF8(strings.ReplaceAll(string(b), "\x00", ""), "")
	return Role(strings.ToLower(strings.Trim(word, "\ufeff\"' \t\r\n"))), err
}
