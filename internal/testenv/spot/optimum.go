package spot

import (
	"math"
	"slices"
	"time"

	"github.com/aloft-run/aloft/internal/deadline/replay"
)

// Optimum is the least that a job can cost if the future is known, and machines are taken and left only at multiples of a step.
// The step must divide the restart.
func Optimum(trace replay.Trace, job replay.Job, step time.Duration) float64 {
	type machine struct {
		region int
		// costs has the bill for each step, which is infinite if the machine cannot be had throughout it.
		costs []float64
	}
	steps, restart := int(job.Deadline/step)+1, int(job.Restart/step)
	work, lastPart := int(job.Duration/step), float64(job.Duration%step)/float64(step)
	slack := int((job.Deadline - job.Duration) / step)
	var machines []machine
	var regions []string
	for _, zone := range trace {
		if !slices.Contains(regions, zone.Region) {
			regions = append(regions, zone.Region)
		}
		for _, isSpot := range []bool{true, false} {
			m := machine{slices.Index(regions, zone.Region), make([]float64, steps+restart)}
			for i := range m.costs {
				m.costs[i] = stepCost(&zone, job.Start+time.Duration(i)*step, step, isSpot)
			}
			machines = append(machines, m)
		}
	}
	// Each table has, for each amount of time that has been wasted, the least cost of having done some work.
	table := func(rows int) [][]float64 {
		return slices.Collect(slices.Chunk(slices.Repeat([]float64{math.Inf(1)}, rows*(slack+1)), slack+1))
	}
	running, idle, starts := table(len(machines)), table(len(regions)), make([][]float64, len(machines))
	for k, m := range machines {
		for at := range steps {
			cost := 0.0
			for _, part := range m.costs[at : at+restart] {
				cost += part
			}
			starts[k] = append(starts[k], cost)
		}
	}
	best, anywhere := math.Inf(1), make([]float64, slack+1)
	for done := 0; done <= work; done++ {
		for wasted := 0; wasted <= slack; wasted++ {
			anywhere[wasted] = math.Inf(1)
			for r := range idle {
				idle[r][wasted] = math.Inf(1)
				if wasted > 0 {
					idle[r][wasted] = idle[r][wasted-1]
				} else if done == 0 {
					idle[r][wasted] = 0
				}
			}
			for k, m := range machines {
				idle[m.region][wasted] = min(idle[m.region][wasted], running[k][wasted])
			}
			for r := range idle {
				anywhere[wasted] = min(anywhere[wasted], idle[r][wasted]+job.MoveCost)
			}
			for k, m := range machines {
				cost, bill := running[k][wasted], m.costs[done+wasted]
				if from := wasted - restart; from >= 0 {
					cost = min(cost, min(idle[m.region][from], anywhere[from])+starts[k][done+from])
				}
				running[k][wasted] = cost + bill
				if done == work && lastPart == 0 {
					best = min(best, cost)
				} else if done == work {
					best = min(best, cost+bill*lastPart)
				}
			}
		}
	}
	return best
}

func stepCost(zone *replay.Zone, at, step time.Duration, isSpot bool) float64 {
	first, exists := zone.At(at)
	isLost := func(r replay.Row) bool { return r.At > at && r.At < at+step && !r.Available }
	if !exists || isSpot && (!first.Available || slices.ContainsFunc(zone.Rows, isLost)) {
		return math.Inf(1)
	}
	return zone.Cost(at, at+step, isSpot)
}
