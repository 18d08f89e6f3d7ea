package catalog

import (
	"math"
	"slices"
)

// discountedBelow is the share of an accelerator's highest price below which no region sells it on demand.
// In GCP's list the cheapest regions are above 0.75 of it, and the discounted rates at 0.55 or below.
const discountedBelow = 0.6

// undiscounted replaces the discounted rates of an accelerator. What it costs in a place goes with what its host costs
// there, so the estimate is the highest that any other place suggests, within the range of their prices.
func undiscounted(accelerator, host []listing) []listing {
	hostPrices, dearest := map[int]float64{}, 0.0
	for _, l := range host {
		hostPrices[l.Place] = l.OnDemand
	}
	for _, l := range accelerator {
		dearest = max(dearest, l.OnDemand)
	}
	cheapest, timesHost := math.Inf(1), 0.0
	for _, l := range accelerator {
		if l.OnDemand >= dearest*discountedBelow {
			cheapest = min(cheapest, l.OnDemand)
			if hostPrices[l.Place] > 0 {
				timesHost = max(timesHost, l.OnDemand/hostPrices[l.Place])
			}
		}
	}
	mended := slices.Clone(accelerator)
	for i, l := range mended {
		if l.OnDemand == 0 || l.OnDemand >= cheapest {
			continue
		}
		mended[i].OnDemand = dearest
		if estimate := timesHost * hostPrices[l.Place]; estimate > 0 {
			mended[i].OnDemand = min(max(estimate, cheapest), dearest)
		}
	}
	return mended
}
