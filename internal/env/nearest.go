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

// distance counts the insertions, deletions and replacements of a byte that turn a into b.
func distance(a, b string) int {
	row := make([]int, len(b)+1) // from the part of a that has been read, to each start of b
	for j := range row {
		row[j] = j
	}
	for i := range len(a) {
		diagonal := row[0]
		row[0]++
		for j := range len(b) {
			if a[i] != b[j] {
				diagonal++
			}
			diagonal, row[j+1] = row[j+1], min(diagonal, row[j]+1, row[j+1]+1)
		}
	}
	return row[len(b)]
}
