// Package valid holds the rules that every kind of work shares for its options and its text.
package valid

import (
	"errors"
	"fmt"
	"strings"
	"time"
	"unicode"
	"unicode/utf8"
)

// Longest bounds the duration of an option.
const Longest = 10 * 365 * 24 * time.Hour

// Options applies those of opts that are not nil, and joins their errors.
func Options[T any, Option ~func(*T) error](to *T, opts []Option) (err error) {
	for _, apply := range opts {
		if apply != nil {
			err = errors.Join(err, apply(to))
		}
	}
	return err
}

// Duration refuses an option's duration unless it is positive and at most Longest.
func Duration(option string, d time.Duration) error {
	if d <= 0 || d > Longest {
		return fmt.Errorf("option %s: want more than zero and at most ten years, not %v", option, d)
	}
	return nil
}

// Retry checks the option of that name. Without retries it needs no backoff.
func Retry(n int, backoff time.Duration) error {
	switch {
	case n < 0:
		return fmt.Errorf("option Retry: want 0 or more retries, not %d", n)
	case n == 0:
		return nil
	}
	return Duration("Retry's backoff", backoff)
}

// Line reports whether s is one line of UTF-8 text, of at most limit bytes.
func Line(s string, limit int) bool {
	return len(s) <= limit && utf8.ValidString(s) && !strings.ContainsFunc(s, unicode.IsControl)
}

// Text makes free text, such as an error, fit to store or show: UTF-8 without
// NULs, shortened to about 2 KiB.
func Text(s string) string {
	const limit = 2048
	s = strings.ReplaceAll(Shorten(s, 2*limit), "\x00", "\uFFFD")
	return Shorten(strings.ToValidUTF8(s, "\uFFFD"), limit)
}

// Shorten cuts the middle out of text over limit bytes, since an error's cause comes last.
func Shorten(s string, limit int) string {
	if len(s) <= limit {
		return s
	}
	return strings.ToValidUTF8(s[:limit/2], "") + "…" + strings.ToValidUTF8(s[len(s)-limit/2:], "")
}
