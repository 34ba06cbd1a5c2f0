package env

import (
	"cmp"
	"slices"
	"strings"
)

// Nearest returns the three names, or fewer, that typed is most likely to stand for,
// the likeliest first. Case is ignored.
func Nearest(typed string, names []string) []string {
	typed = strings.ToUpper(typed)
	type match struct {
		name        string
		rank, edits int
	}
	var matches []match
	for _, name := range names {
		upper := strings.ToUpper(name)
		edits := distance(typed, upper)
		rank := 2 * edits
		if strings.Contains(upper, typed) || strings.Contains(typed, upper) {
			rank = min(rank, 5) // a part left out or added comes after two slips, and before three
		}
		matches = append(matches, match{name, rank, edits})
	}
	slices.SortFunc(matches, func(a, b match) int { return cmp.Or(a.rank-b.rank, a.edits-b.edits, cmp.Compare(a.name, b.name)) })
	var nearest []string
	for _, m := range matches[:min(len(matches), 3)] {
		nearest = append(nearest, m.name)
	}
	return nearest
}

// distance counts the slips that turn a into b: a byte inserted, deleted or replaced, or two swapped.
func distance(a, b string) int {
	d := make([][]int, len(a)+1) // d[i][j] is the distance from a[:i] to b[:j]
	for i := range d {
		d[i] = make([]int, len(b)+1)
		for j := range d[i] {
			switch {
			case i == 0 || j == 0:
				d[i][j] = i + j
			case a[i-1] == b[j-1]:
				d[i][j] = d[i-1][j-1]
			case i > 1 && j > 1 && a[i-1] == b[j-2] && a[i-2] == b[j-1]:
				d[i][j] = 1 + min(d[i-2][j-2], d[i-1][j], d[i][j-1])
			default:
				d[i][j] = 1 + min(d[i-1][j-1], d[i-1][j], d[i][j-1])
			}
		}
	}
	return d[len(a)][len(b)]
}
