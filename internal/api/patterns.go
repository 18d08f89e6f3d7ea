package api

import (
	"fmt"
	"path"
	"slices"
	"strings"

	"github.com/aloft-run/aloft/internal/base/event"
)

// matching keeps the items whose names match some pattern, or all if there is no pattern.
func matching[T any](items []T, name func(T) string, patterns []string, kind string, events event.Sink) ([]T, error) {
	picked := map[string]bool{}
	for _, pattern := range patterns {
		if _, err := matches(pattern, ""); err != nil {
			return nil, fmt.Errorf("%q is not a valid pattern: a [ needs its ]", pattern)
		}
		found := false
		for _, item := range items {
			if ok, _ := matches(pattern, name(item)); ok {
				picked[name(item)], found = true, true
			}
		}
		if !found {
			events.Warnf("%s '%s' not found.", kind, pattern)
		}
	}
	return slices.DeleteFunc(items, func(item T) bool { return len(patterns) > 0 && !picked[name(item)] }), nil
}

// Unmatched returns the patterns that match none of the names.
func Unmatched(patterns, names []string) []string {
	return slices.DeleteFunc(slices.Clone(patterns), func(pattern string) bool {
		return slices.ContainsFunc(names, func(name string) bool {
			ok, _ := matches(pattern, name) // a faulty pattern matches nothing
			return ok
		})
	})
}

func matches(pattern, name string) (bool, error) {
	return path.Match(strings.ReplaceAll(pattern, "[!", "[^"), name)
}
