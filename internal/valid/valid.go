// Package valid holds the rules that tasks, actions and settings share for names and durations.
package valid

import (
	"fmt"
	"strings"
	"time"
	"unicode"
	"unicode/utf8"
)

// Longest bounds the duration of an option.
const Longest = 10 * 365 * 24 * time.Hour

// Duration refuses an option's duration unless it is positive and at most Longest.
func Duration(option string, d time.Duration) error {
	if d <= 0 || d > Longest {
		return fmt.Errorf("option %s: want more than zero and at most ten years, not %v", option, d)
	}
	return nil
}

// Line reports whether s is one line of UTF-8 text, of at most limit bytes.
func Line(s string, limit int) bool {
	return len(s) <= limit && utf8.ValidString(s) && !strings.ContainsFunc(s, unicode.IsControl)
}
