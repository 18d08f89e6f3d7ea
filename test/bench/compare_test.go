//go:build bench

// Package bench_test checks aloft's speed, as ratios to baselines that are
// measured in the same run. `make bench` runs it.
package bench_test

import (
	"fmt"
	"os/exec"
	"slices"
	"testing"
	"time"

	"github.com/aloft-run/aloft/internal/testenv"
)

// contender is one side of a comparison. Only run is timed.
type contender struct {
	run, after func(round int)
}

// compare times the two sides in turn, after a round to warm up, and fails if
// the ratio of their medians is over the limit.
func compare(t *testing.T, what string, rounds int, limit float64, baseline, aloft contender) {
	t.Helper()
	var times [2][]time.Duration
	for round := range rounds + 1 {
		for side, c := range []contender{baseline, aloft} {
			start := time.Now()
			c.run(round)
			if round > 0 {
				times[side] = append(times[side], time.Since(start))
			}
			if c.after != nil {
				c.after(round)
			}
		}
	}
	judge(t, what, limit, times[0], times[1])
}

// judge fails if the ratio of the medians is over the limit.
func judge(t *testing.T, what string, limit float64, baseline, aloft []time.Duration) {
	t.Helper()
	middle := func(all []time.Duration) float64 { return slices.Sorted(slices.Values(all))[len(all)/2].Seconds() }
	floor, ours := middle(baseline), middle(aloft)
	verdict(t, ours <= limit*floor, "%-46s baseline %7.3f s   aloft %7.3f s   ratio %.2f (limit %.2f)", what, floor, ours, ours/floor, limit)
}

func verdict(t *testing.T, met bool, format string, args ...any) {
	t.Helper()
	fmt.Printf(format+"\n", args...)
	if !met {
		t.Errorf("missed: "+format, args...)
	}
}

// succeed runs a command that must succeed. It is safe in any goroutine.
func succeed(t *testing.T, cmd *exec.Cmd) string {
	t.Helper()
	result := testenv.Capture(t, cmd)
	if result.Code != 0 {
		t.Errorf("%q exited with %d: %s", cmd.Args, result.Code, result.Output())
	}
	return result.Stdout
}
