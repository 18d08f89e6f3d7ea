//go:build bench

package bench_test

import (
	"fmt"
	"math"
	"runtime"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/aloft-run/aloft/internal/deadline"
	"github.com/aloft-run/aloft/internal/deadline/replay"
	"github.com/aloft-run/aloft/internal/testenv/spot"
)

// meanCosts is in USD.
type meanCosts struct{ onDemand, failover, aloft, optimum float64 }

func (m meanCosts) String() string {
	return fmt.Sprintf("on-demand %7.2f   failover %7.2f   aloft %7.2f   optimum %7.2f   %4.1f%% above it",
		m.onDemand, m.failover, m.aloft, m.optimum, 100*(m.aloft/m.optimum-1))
}

// replayAll fails if any job is late.
func replayAll(t *testing.T, runs int, caseOf func(run int) (replay.Trace, replay.Job)) (mean meanCosts) {
	each := make([]meanCosts, runs)
	var cores errgroup.Group
	cores.SetLimit(runtime.NumCPU())
	for run := range runs {
		trace, job := caseOf(run)
		cores.Go(func() error {
			each[run] = replayOne(t, trace, job)
			return nil
		})
	}
	_ = cores.Wait() // each has reported its own failure
	for _, one := range each {
		n := float64(runs)
		mean = meanCosts{mean.onDemand + one.onDemand/n, mean.failover + one.failover/n, mean.aloft + one.aloft/n, mean.optimum + one.optimum/n}
	}
	return mean
}

func replayOne(t *testing.T, trace replay.Trace, job replay.Job) meanCosts {
	cost := func(policy replay.Policy) float64 {
		result, err := replay.Run(t.Context(), trace, job, policy)
		if err != nil || result.Left > 0 || result.Ended > job.Deadline {
			t.Errorf("%+v ended at %s: %v", job, result.Ended, err)
		}
		return result.Cost
	}
	step := 2 * time.Minute
	if job.Restart%step != 0 {
		step = job.Restart / 2
	}
	return meanCosts{cost(replay.OnDemand), cost(replay.Failover), cost(deadline.Decide), spot.Optimum(trace, job, step)}
}

func TestDeadlinesInThePublishedWindows(t *testing.T) {
	_, six := spot.H100(t)
	for _, c := range []struct{ ratio, target, failover, optimum float64 }{
		{1.1, 825, 1128.77, 792.84}, {1.5, 583, 795.01, 571.38}, {2, 435, 568.98, 426.17},
	} {
		mean := replayAll(t, 6, func(window int) (replay.Trace, replay.Job) {
			return six, spot.Job(time.Duration(window)*spot.Window, c.ratio)
		})
		verdict(t, mean.aloft <= c.target, "six windows, six zones, ratio %.1f   %s   (limit %.0f)", c.ratio, mean, c.target)
		verdict(t, math.Abs(mean.failover/c.failover-1) < 0.01 && math.Abs(mean.optimum/c.optimum-1) < 0.01,
			"  as published: failover %.2f, optimum %.2f (to be within 1%%)", c.failover, c.optimum)
	}
}

func TestDeadlinesFromEveryHour(t *testing.T) {
	all, six := spot.H100(t)
	starts := int((352*time.Hour-spot.Window)/time.Hour) + 1
	for _, trace := range []replay.Trace{six, all} {
		for _, ratio := range []float64{1.1, 1.5, 2} {
			mean := replayAll(t, starts, func(hour int) (replay.Trace, replay.Job) {
				return trace, spot.Job(time.Duration(hour)*time.Hour, ratio)
			})
			verdict(t, mean.aloft < mean.failover, "%d starts, %2d zones, ratio %.1f   %s", starts, len(trace), ratio, mean)
		}
	}
}

// The seeds are not those that the policy's constants were chosen on.
func TestDeadlinesInGeneratedMarkets(t *testing.T) {
	for _, market := range spot.Markets() {
		for _, ratio := range []float64{1.1, 1.5, 2} {
			mean := replayAll(t, 20, func(seed int) (replay.Trace, replay.Job) {
				job := spot.Job(0, ratio)
				job.Restart, job.MoveCost = market.Restart, market.MoveCost
				return market.Trace(uint64(1000+seed), 60*time.Hour), job
			})
			verdict(t, mean.aloft < mean.onDemand, "%-14s ratio %.1f   %s", market.Name, ratio, mean)
		}
	}
}
