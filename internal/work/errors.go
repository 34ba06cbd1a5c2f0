package work

import (
	"cmp"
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

// Readable returns an author's error if it is safe to print and to unwrap, and
// otherwise what Unreadable says of it.
func Readable(err error) error { return cmp.Or(Unreadable(err), err) }

// Unreadable returns nil unless err wraps itself, or has a method that panics, as
// those of a nil pointer do. Its error then says so, with all that can be read.
func Unreadable(err error) error {
	if err == nil || err == context.Canceled { //nolint:errorlint // every run returns it at a shutdown
		return nil
	}
	if !eachCause(err, deepest, func(error) {}) {
		return fmt.Errorf("an error of type %T that wraps itself, or more than %d others", err, deepest)
	}
	var texts []string
	read := func(err error) bool {
		return returns(func() { texts = append(texts, err.Error()); _, _ = errors.Is(err, context.Canceled), IsPermanent(err) })
	}
	if read(err) {
		return nil
	}
	eachCause(err, deepest, func(cause error) {
		if !read(cause) {
			texts = append(texts, fmt.Sprintf("an error of type %T that panics when it is read, as a nil pointer does", cause))
		}
	})
	return errors.New(strings.Join(slices.Compact(texts), "; "))
}

// returns reports whether f returns without a panic.
func returns(f func()) (returned bool) {
	defer func() { returned = recover() == nil }()
	f()
	return
}

// eachCause calls each for the innermost errors in err, and is false if one lies deeper than depth.
func eachCause(err error, depth int, each func(error)) bool {
	var inner []error
	returns(func() {
		if joined, ok := err.(interface{ Unwrap() []error }); ok {
			inner = joined.Unwrap()
		} else if wrapped := errors.Unwrap(err); wrapped != nil {
			inner = []error{wrapped}
		}
	})
	if len(inner) == 0 {
		each(err)
	}
	return depth > 0 && !slices.ContainsFunc(inner, func(e error) bool { return !eachCause(e, depth-1, each) })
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
