// Package spot makes traces of spot markets for tests and benchmarks, and finds the least that a job could cost on one.
package spot

import (
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/aloft-run/aloft/internal/deadline/replay"
)

// Market is the character of a made-up trace. Its spells are log-normal, which is not what the policy assumes.
type Market struct {
	Name  string
	Zones int
	// Life and Outage are the median spells with and without machines. Each zone has its own, within a factor of about three.
	Life, Outage time.Duration
	// Spread is the standard deviation of the logarithm of a spell.
	Spread float64
	// Blackouts is how many times a day all zones go down together, for about four hours.
	Blackouts float64
	// Price is on-demand. Spot costs about Discount times that, and moves by about Drift of itself every six hours.
	Price, Discount, Drift float64
	Restart                time.Duration
	MoveCost               float64
}

// Markets are as unlike each other as real ones might be.
func Markets() []Market {
	const h, m = time.Hour, time.Minute
	return []Market{
		{"long lives", 6, 12 * h, 3 * h, 1.2, 0, 80, 0.25, 0, 12 * m, 1},
		{"short lives", 6, 50 * m, 40 * m, 0.7, 0, 30, 0.3, 0, 6 * m, 1},
		{"one zone", 1, 2 * h, 90 * m, 1.3, 0, 3, 0.3, 0, 12 * m, 1},
		{"scarce", 4, 1 * h, 5 * h, 1.4, 0, 12, 0.35, 0, 12 * m, 1},
		{"many zones", 20, 1 * h, 2 * h, 1.6, 0.3, 40, 0.3, 0, 10 * m, 2},
		{"blackouts", 8, 2 * h, 1 * h, 1.6, 1, 3, 0.3, 0.03, 12 * m, 1},
		{"moving prices", 6, 5 * h, 1 * h, 1.3, 0, 30, 0.4, 0.2, 5 * m, 1},
		{"slow restarts", 5, 2 * h, 1 * h, 1.5, 0, 60, 0.3, 0, 40 * m, 10},
	}
}

// Trace makes a trace of some length. The same seed gives the same trace.
func (m Market) Trace(seed uint64, length time.Duration) (trace replay.Trace) {
	random := rand.New(rand.NewPCG(seed, 23))
	vary := func(median time.Duration, spread float64) time.Duration {
		return max(time.Minute, time.Duration(float64(median)*math.Exp(spread*random.NormFloat64())).Round(time.Minute))
	}
	// flips returns the times at which something that starts as true changes. It has run for a while when the trace begins.
	flips := func(on, off time.Duration, spread float64) (times []time.Duration) {
		for at := -vary(200*time.Hour, 0.2); at < length; on, off = off, on {
			at += vary(on, spread)
			times = append(times, at)
		}
		return times
	}
	isOn := func(times []time.Duration, at time.Duration) bool {
		passed, _ := slices.BinarySearch(times, at+1)
		return passed%2 == 0
	}
	var everywhere []time.Duration
	if m.Blackouts > 0 {
		everywhere = flips(time.Duration(float64(20*time.Hour)/m.Blackouts), 3*time.Hour, 0.8)
	}
	var row replay.Row
	for i := range m.Zones {
		if i%2 == 0 { // a region has two zones, with the same prices at first
			row.Price = m.Price * (1 + 0.2*random.Float64())
			row.SpotPrice = m.Price * m.Discount * math.Exp(0.25*random.NormFloat64())
		}
		zone, own := replay.Zone{Name: fmt.Sprintf("z%02d", i), Region: fmt.Sprint("r", i/2)}, row
		spells := flips(vary(m.Life, 0.6), vary(m.Outage, 0.6), m.Spread)
		changes := slices.Concat(spells, everywhere)
		for at := time.Duration(0); at < length; at += 6 * time.Hour {
			changes = append(changes, at)
		}
		for _, at := range slices.Compact(slices.Sorted(slices.Values(changes))) {
			if at < 0 || at >= length {
				continue
			} else if at%(6*time.Hour) == 0 {
				own.SpotPrice = min(own.Price, math.Sqrt(own.SpotPrice*row.SpotPrice)*math.Exp(m.Drift*random.NormFloat64()))
			}
			own.At, own.Available = at, isOn(spells, at) && isOn(everywhere, at)
			zone.Rows = append(zone.Rows, own)
		}
		trace = append(trace, zone)
	}
	return trace
}
