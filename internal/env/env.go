// Package env reads LASTCALL_ settings, with errors that name the variable.
package env

import (
	"errors"
	"fmt"
	"net"
	"strconv"
	"strings"
	"time"
)

// Source gives a variable's value, or "" when it is unset. os.Getenv is one.
type Source func(name string) string

// Error is a setting that was refused.
type Error struct {
	Name, Value string
	Err         error
}

func (e *Error) Error() string { return fmt.Sprintf("%s=%q: %v", e.Name, e.Value, e.Err) }
func (e *Error) Unwrap() error { return e.Err }

// Read parses a variable into *into, which is left alone when the variable is
// unset or blank. Surrounding space is ignored. The error is an *Error.
func Read[T any](get Source, name string, into *T, parse func(string) (T, error)) error {
	text := strings.TrimSpace(get(name))
	if text == "" {
		return nil
	}
	v, err := parse(text)
	if err != nil {
		return &Error{name, text, err}
	}
	*into = v
	return nil
}

// Duration parses a duration with its unit, in any case and spacing.
func Duration(s string) (time.Duration, error) {
	d, err := time.ParseDuration(strings.ToLower(strings.Join(strings.Fields(s), "")))
	if err == nil {
		return d, nil
	}
	if _, err := strconv.ParseUint(s, 10, 32); err == nil {
		return 0, fmt.Errorf("a duration needs a unit, as in %ss", s)
	}
	return 0, errors.New("want a duration such as 500ms, 20s or 1m30s")
}

// Either parses one of two words, in any case, and is true for the second.
func Either(no, yes string) func(string) (bool, error) {
	return func(s string) (bool, error) {
		if !strings.EqualFold(s, no) && !strings.EqualFold(s, yes) {
			return false, fmt.Errorf("want %s or %s", no, yes)
		}
		return strings.EqualFold(s, yes), nil
	}
}

// Off is the value of LASTCALL_ADDR for a service without a listener of its own.
const Off = "off"

// Addr parses a listening address.
func Addr(s string) (string, error) {
	_, port, err := net.SplitHostPort(s)
	if err == nil {
		_, err = strconv.ParseUint(port, 10, 16)
	}
	if err != nil {
		return "", errors.New("want host:port or :port, as in :8080, with a port up to 65535")
	}
	return s, nil
}
