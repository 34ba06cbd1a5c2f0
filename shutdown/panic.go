package shutdown

import (
	"errors"
	"fmt"
	"runtime/debug"

	"go.uber.org/zap"
)

// Panic is a recovered panic.
type Panic struct {
	Err   error // the value, as an error
	Stack string
}

func (p *Panic) Error() string { return fmt.Sprint("panic: ", p.Err) }
func (p *Panic) Unwrap() error { return p.Err }

// Recover calls fn, and returns its error or its panic as a *Panic.
func Recover(fn func() error) (err error) {
	defer recoverInto(&err)
	return fn()
}

func recoverInto(err *error) {
	if v := recover(); v != nil {
		cause, ok := v.(error)
		if !ok {
			cause = errors.New(fmt.Sprint(v))
		}
		*err = &Panic{cause, string(debug.Stack())}
	}
}

// ErrorFields are the log fields for err, with the stack if it is a panic.
func ErrorFields(err error) []zap.Field {
	if p, ok := errors.AsType[*Panic](err); ok {
		return []zap.Field{zap.Error(err), zap.String("stack", p.Stack)}
	}
	return []zap.Field{zap.Error(err)}
}
