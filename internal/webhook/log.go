package webhook

import (
	"fmt"
	"regexp"
	"slices"
	"strings"
	"unicode"
)

const longestLine = 500

var escapeCode = regexp.MustCompile(`\x1b(\[[0-?]*[ -/]*[@-~]|\][^\x07\x1b\n]*(\x07|\x1b\\)?)`)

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
