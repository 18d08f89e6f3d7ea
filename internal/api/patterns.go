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
		glob := strings.ReplaceAll(pattern, "[!", "[^")
		if _, err := path.Match(glob, ""); err != nil {
			return nil, fmt.Errorf("%q is not a valid pattern: a [ needs its ]", pattern)
		}
		found := false
		for _, item := range items {
			if matches, _ := path.Match(glob, name(item)); matches {
				picked[name(item)], found = true, true
			}
		}
		if !found {
			events.Warnf("%s %s not found.", kind, pattern)
		}
	}
	return slices.DeleteFunc(items, func(item T) bool { return len(patterns) > 0 && !picked[name(item)] }), nil
}
