// Package credentials finds the keys that a cloud, a bucket or a log store needs, where each vendor's own tools keep it.
package credentials

import (
	"cmp"
	"os"
	"strings"

	"github.com/aloft-run/aloft/internal/base/environ"
)

// Sources is where credentials are looked for, in order.
type Sources struct {
	// Given is a task's secrets and variables, which its nodes have anyway.
	Given environ.Vars
	// Own is the user's environment, and through that their files. It is nil
	// on a team server, whose credentials are not the caller's to send.
	Own environ.Vars
}

// Get returns the first of the variables that is set.
func (s Sources) Get(names ...string) string {
	for _, vars := range []environ.Vars{s.Given, s.Own} {
		for _, name := range names {
			if value := strings.TrimSpace(vars[name]); value != "" {
				return value
			}
		}
	}
	return ""
}

// path is one of the user's files, unless a variable names another. It is "" if there is no user.
func (s Sources) path(variable, usual string) string {
	if s.Own == nil {
		return ""
	}
	return s.Own.ExpandHome(cmp.Or(s.Own[variable], usual))
}

// Read returns the text of one of the user's files, or "".
func (s Sources) Read(path string) string {
	text, _ := os.ReadFile(s.path("", path))
	return strings.TrimSpace(strings.TrimPrefix(string(text), "\ufeff"))
}

// Field returns the value of the first line in a text that reads KEY = VALUE or KEY: VALUE.
func Field(text, key string) string {
	for line := range strings.Lines(text) {
		if i := strings.IndexAny(line, "=:"); i > 0 && strings.EqualFold(strings.TrimSpace(line[:i]), key) {
			return strings.Trim(line[i+1:], " \t\r\n\"'")
		}
	}
	return ""
}
