package webhook

import (
	"cmp"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"unicode"
)

const (
	longestLine = 500
	// shortestMasked spares values such as 1, masking which would garble every line.
	shortestMasked = 6
)

var escapeCode = regexp.MustCompile(`\x1b(\[[0-?]*[ -/]*[@-~]|\][^\x07\x1b\n]*(\x07|\x1b\\)?)`)

// Masker returns a function that replaces secrets with a mask. It replaces each line of a secret by itself, as a log puts a prefix on each.
func Masker(mask string, secrets ...string) func(string) string {
	parts := strings.FieldsFunc(strings.Join(secrets, "\n"), func(r rune) bool { return r == '\n' || r == '\r' })
	slices.SortFunc(parts, func(a, b string) int { return cmp.Compare(len(b), len(a)) }) // one secret may start another
	var pairs []string
	for _, part := range parts {
		if len(part) >= shortestMasked {
			pairs = append(pairs, part, mask)
		}
	}
	return strings.NewReplacer(pairs...).Replace
}

// LastLines returns the last lines of a log as a terminal would leave them, without colours, and masked.
func LastLines(log []byte, count int, mask func(string) string) (last []string) {
	lines := strings.Split(strings.TrimRight(string(log), "\r\n"), "\n")
	for _, line := range slices.Backward(lines) {
		if len(last) == count || len(log) == 0 {
			break
		}
		line = strings.TrimRight(mask(escapeCode.ReplaceAllString(line, "")), "\r")
		line = strings.Map(func(r rune) rune {
			if unicode.IsControl(r) && r != '\t' {
				return -1
			}
			return r
		}, line[strings.LastIndexByte(line, '\r')+1:])
		last = append(last, fmt.Sprintf("%.*s", longestLine, line))
	}
	slices.Reverse(last)
	return last
}
