package ignore

import (
	"path"
	"strings"
	"testing"
)

// The tests of package filesync compare whole trees with git and rsync themselves.

func TestMatch(t *testing.T) {
	for _, c := range []struct {
		dialect    Dialect
		text, path string
		ignored    bool
	}{
		{Git, "\ufeff*.log\r\n", "a/b.log", true},
		{Git, "*.log\n!keep.log", "keep.log", false},
		{Git, "a/**/b", "a/b", true},
		{Git, "a/b", "x/a/b", false},
		{Git, "a/", "a", false},
		{Git, strings.Repeat("*a", 40) + "*b*", strings.Repeat("a", 250), false},
		{Sky, "a/b", "x/a/b", true},
		{Sky, "/a", "x/a", false},
		{Sky, "./a", "a", false},
		{Sky, "a**b", "ax/yb", true},
		{Sky, "*.log\n!keep.log", "keep.log", false},
		{Sky, `\!a`, "!a", true},
	} {
		if got, _ := Parse(c.text, c.dialect).Match(c.path, 0, false); got != c.ignored {
			t.Errorf("%s with %q on %q: ignored is %v", c.dialect, c.text, c.path, got)
		}
	}
}

func FuzzRules(f *testing.F) {
	f.Add("a*?b", "axyb")
	f.Add("/**/[![:alpha:]-z]\\ \r\n!x/***", "x/1 ")
	f.Fuzz(func(t *testing.T, text, name string) {
		Parse(text, Sky).Match(name, 0, true)
		got, _ := Parse(text, Git).Match(name, 0, false)
		// For plain wildcards within one name, the standard library is a second opinion.
		if text != "" && name != "" && strings.Trim(text, "abxy*?") == "" && strings.Trim(name, "abxy") == "" {
			if want, _ := path.Match(text, name); got != want {
				t.Errorf("%q on %q: ignored is %v", text, name, got)
			}
		}
	})
}
