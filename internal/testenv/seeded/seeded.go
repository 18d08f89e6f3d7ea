// Package seeded runs property tests with the same cases every time.
package seeded

import (
	"flag"
	"testing"

	"pgregory.net/rapid"
)

// Check is rapid.Check with a fixed seed, unless -rapid.seed gives another.
func Check(t *testing.T, property func(*rapid.T)) {
	t.Helper()
	if flag.Lookup("rapid.seed").Value.String() == "0" {
		_, _ = flag.Set("rapid.seed", "1"), flag.Set("rapid.nofailfile", "true")
	}
	rapid.Check(t, property)
}
