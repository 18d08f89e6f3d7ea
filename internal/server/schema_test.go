package server

import (
	"maps"
	"slices"
	"strings"
	"testing"

	"github.com/aloft-run/aloft/internal/testenv/golden"
)

// Some requests and replies hold the parser's or the store's types, so a change there could alter the API unnoticed.
// The file has a line for each kind of object. A field may be added to it, and never removed or renamed.
func TestReferenceIsCurrent(t *testing.T) {
	var lines []string
	for _, schema := range openAPI("").Components.Schemas.Map() {
		lines = append(lines, strings.Join(slices.Sorted(maps.Keys(schema.Properties)), " ")+"\n")
	}
	golden.Check(t, "testdata/fields.txt", strings.Join(slices.Compact(slices.Sorted(slices.Values(lines))), ""))
}
