package work

import (
	"context"
	"errors"
	"fmt"
	"runtime/debug"
	"slices"
	"strings"

	"go.uber.org/zap"

	"github.com/lastcall/lastcall/internal/valid"
)

const (
	longestLogged = 16 << 10 // bytes of an error's text in a line of the log
	deepest       = 100_000  // errors wrapped in one another; errors.Join in a loop adds one for each
)

var errExited = errors.New("its goroutine exited without returning")

// Panic is a recovered panic.
type Panic struct {
	Err   error // the value, as an error
	Stack string
}

func (p *Panic) Error() string { return fmt.Sprint("panic: ", p.Err) }
func (p *Panic) Unwrap() error { return p.Err }

func newPanic(v any) *Panic {
	cause, ok := v.(error)
	if !ok {
		cause = errors.New(fmt.Sprint(v))
	}
	return &Panic{Readable(cause), string(debug.Stack())}
}

// IsPanic reports whether err is or wraps a *Panic.
func IsPanic(err error) bool {
	_, ok := errors.AsType[*Panic](err)
	return ok
}

// Recover calls fn, and returns its error as from Readable, or its panic as a *Panic.
func Recover(fn func() error) (err error) {
	defer func() {
		if v := recover(); v != nil {
			err = newPanic(v)
		}
	}()
	return Readable(fn())
}

// Protect passes what Recover returns to ended, or an error if fn exits the goroutine.
func Protect(fn func() error, ended func(error)) {
	err := errExited
	defer func() { ended(err) }()
	err = Recover(fn)
}

// Readable returns an author's error if it is safe to print and to unwrap. For one
// whose methods panic, as those of a nil pointer do, it returns one that says so.
func Readable(err error) error {
	if err == nil || err == context.Canceled { //nolint:errorlint // every run returns it at a shutdown
		return err
	}
	text, ends := "", true
	unwraps := returns(func() {
		if ends = endsWithin(err, deepest); ends {
			_, _ = errors.Is(err, context.Canceled), IsPermanent(err)
		}
	})
	switch {
	case !ends:
		return fmt.Errorf("an error of type %T that wraps itself, or more than %d others", err, deepest)
	case !returns(func() { text = err.Error() }) || !unwraps:
		return errors.New(strings.TrimSpace(fmt.Sprintf("%s (an error of type %T that panics when it is read, as a nil pointer does)", text, err)))
	}
	return err
}

// returns reports whether f returns without a panic.
func returns(f func()) (returned bool) {
	defer func() { returned = recover() == nil }()
	f()
	return
}

func endsWithin(err error, depth int) bool {
	switch err := err.(type) { //nolint:errorlint // errors.As would follow a cycle for ever
	case interface{ Unwrap() error }:
		return depth > 0 && endsWithin(err.Unwrap(), depth-1)
	case interface{ Unwrap() []error }:
		return depth > 0 && !slices.ContainsFunc(err.Unwrap(), func(e error) bool { return !endsWithin(e, depth-1) })
	}
	return true
}

// Text returns err's text as from valid.Text, or "" for nil.
func Text(err error) string {
	if err == nil {
		return ""
	}
	return valid.Text(fmt.Sprint(err))
}

// ErrorFields are the log fields for err, bounded, and with the stack if it is a panic.
func ErrorFields(err error) []zap.Field {
	if err = Readable(err); err == nil {
		return nil
	}
	fields := []zap.Field{zap.Error(err)}
	if text := err.Error(); max(len(text), len(fmt.Sprintf("%+v", err))) > longestLogged { // zap logs both
		fields[0] = zap.String("error", valid.Shorten(text, longestLogged))
	}
	if p, ok := errors.AsType[*Panic](err); ok {
		fields = append(fields, zap.String("stack", p.Stack))
	}
	return fields
}

// Permanent marks an error that a retry would not cure. Permanent(nil) is nil.
func Permanent(err error) error {
	if err == nil {
		return nil
	}
	return permanent{Readable(err)}
}

// IsPermanent reports whether err was marked by Permanent.
func IsPermanent(err error) bool {
	_, ok := errors.AsType[permanent](err)
	return ok
}

type permanent struct{ error }

func (p permanent) Unwrap() error { return p.error }
