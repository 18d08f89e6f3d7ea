package yamlfile

import (
	"slices"
	"strings"
)

// longestSlip keeps the quadratic comparison to words that a person would type.
const longestSlip = 64

// Suggest ends a message about an unknown word: with the known word that it is
// likely a slip for, or else with all of them.
func Suggest(word string, known []string) string {
	if name, _, found := strings.Cut(word, ":"); found && slices.Contains(known, name) {
		return "; a key needs a space after its colon"
	}
	if near, ok := Nearest(word, known); ok {
		return `; did you mean "` + near + `"?`
	}
	return "; use one of " + strings.Join(slices.Sorted(slices.Values(known)), ", ")
}

// Nearest returns the known word that a word is likely a slip for.
func Nearest(word string, known []string) (string, bool) {
	word = strings.ToLower(word)
	best, bestDistance := "", min(1+len(word)/4, 3)+1
	for _, candidate := range known {
		if len(word) > longestSlip || max(len(word)-len(candidate), len(candidate)-len(word)) >= bestDistance {
			continue
		}
		if d := distance(word, strings.ToLower(candidate)); d < bestDistance {
			best, bestDistance = candidate, d
		}
	}
	return best, best != ""
}

// distance counts the insertions, deletions, replacements and swaps that turn a into b.
func distance(a, b string) int {
	d := make([][]int, len(a)+1)
	for i := range d {
		d[i] = make([]int, len(b)+1)
		for j := range d[i] {
			switch {
			case i == 0 || j == 0:
				d[i][j] = i + j
			case a[i-1] == b[j-1]:
				d[i][j] = d[i-1][j-1]
			case i > 1 && j > 1 && a[i-1] == b[j-2] && a[i-2] == b[j-1]:
				d[i][j] = 1 + min(d[i-1][j], d[i][j-1], d[i-2][j-2])
			default:
				d[i][j] = 1 + min(d[i-1][j], d[i][j-1], d[i-1][j-1])
			}
		}
	}
	return d[len(a)][len(b)]
}
