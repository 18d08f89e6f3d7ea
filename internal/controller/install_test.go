package controller

import (
	"testing"
	"time"
)

func TestOnlyANewerBuildReplacesTheController(t *testing.T) {
	early, late := time.Unix(1, 0), time.Unix(2, 0)
	for name, c := range map[string]struct {
		own, other build
		want       bool
	}{
		"a later release, installed earlier": {build{"a", "v1.10.0", early}, build{"b", "v1.9.0", late}, true},
		"an older release, installed later":  {build{"a", "v1.9.0", late}, build{"b", "v1.10.0", early}, false},
		"a later build of a checkout":        {build{"a", "(devel)", late}, build{"b", "v1.0.0", early}, true},
		"another copy of one build":          {build{"a", "v1.0.0", late}, build{"a", "v1.0.0", early}, false},
	} {
		if got := c.own.replaces(c.other); got != c.want {
			t.Errorf("%s: got %v", name, got)
		}
	}
}
