package jobs

import (
	"errors"
	"testing"

	"github.com/aloft-run/aloft/internal/base/errcode"
)

func TestAPolicysRejectionOfOneJobSparesTheRestOfItsSweep(t *testing.T) {
	cache, rejection := newWayCache(), refused(errcode.WithKind(errcode.RejectedByPolicy, errors.New("not with that value")))
	if _, err := cache.get(t.Context(), waysKey{}, func() ([]Way, error) { return nil, rejection }); !errors.Is(err, rejection) {
		t.Errorf("the rejected job got %v", err)
	}
	if ways, err := cache.get(t.Context(), waysKey{}, func() ([]Way, error) { return []Way{{}}, nil }); len(ways) != 1 {
		t.Errorf("the next job got %v", err)
	}
}
