package testenv

import (
	"regexp"
	"strings"
	"testing"
)

// Match checks text against patterns, in which . also matches a newline. A leading ! negates one.
func Match(t testing.TB, text string, patterns ...string) {
	t.Helper()
	for _, pattern := range patterns {
		positive, negated := strings.CutPrefix(pattern, "!")
		if regexp.MustCompile("(?ms)"+positive).MatchString(text) == negated {
			t.Errorf("want %s in:\n%s", pattern, text)
		}
	}
}
