package jobs

import (
	"math"
	"testing"
	"time"

	"github.com/aloft-run/aloft/internal/store"
)

func TestUseFadesTheSameHoweverOftenItIsCounted(t *testing.T) {
	start := time.Unix(1e9, 0)
	// Two nodes of four GPUs run for a minute, and so for 8/60 GPU-hours. Two weeks later a quarter of that is left.
	span := store.Usage{OwnerID: "ann", Workspace: "vision", Started: start.Add(time.Second), Ended: start.Add(61 * time.Second)}
	span.Offer.Accelerator.Count, span.Request.NumNodes = 4, 2
	for _, steps := range [][]time.Duration{{14 * 24 * time.Hour}, {10 * time.Second, 30 * time.Second, time.Hour, 14 * 24 * time.Hour}} {
		s := shares{byUser: map[string]float64{}, byWorkspace: map[string]float64{}, counted: start}
		for _, step := range steps {
			seen := span
			if start.Add(step).Before(span.Ended) {
				seen.Ended = time.Time{}
			}
			s.count([]store.Usage{seen}, start.Add(step))
		}
		if got := s.byUser["ann"]; math.Abs(got/(8.0/60/4)-1) > 0.001 || s.byWorkspace["vision"] != got {
			t.Errorf("counted at %v, it is %v and %v GPU-hours", steps, got, s.byWorkspace["vision"])
		}
	}
}
