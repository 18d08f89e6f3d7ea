package deadline

import "math"

// The forecasts treat zones, and the machines that a job will get, as independent of each other. They are not: zones sell out
// together, and where one machine is brief the next is too. Both make slack worth more, so both are measured and allowed for.
const (
	// someBlackouts is the chance of a blackout that is assumed at first, with the weight of priorTries.
	someBlackouts = 0.03
	priorTries    = 5
	// harshPower is how much a harsh market favours short lives: it divides the chance of each scale by this power of it.
	harshPower = 0.7
	// surest bounds the logarithm of the odds of a harsh market, so that they can turn when the market does.
	surest = 4
)

// calibration compares forecasts with what followed.
type calibration struct {
	// lastLoss is the latest preemption. Of the tries that came straight after one, found succeeded, and forecast were expected to.
	lastLoss        Sighting
	found, forecast float64
	// harsh is the logarithm of the odds that the market is harsh.
	harsh float64
}

func (c *calibration) checkShare(s Sighting, share float64) {
	if s.Key == c.lastLoss.Key || s.At.Sub(c.lastLoss.At) >= TryEvery {
		return
	}
	c.forecast += share
	if s.Outcome == Found {
		c.found++
	}
}

// blackout is the chance that whatever takes one zone's machines has taken the other zones' too.
func (c *calibration) blackout() float64 {
	return max(someBlackouts/2, 1-(c.found+(1-someBlackouts)*priorTries)/(c.forecast+priorTries))
}

// checkLife updates the odds from a machine that has lasted some more hours, and perhaps been lost then.
func (c *calibration) checkLife(forecast mix, hours float64, isLost bool) {
	var likelihood mix
	for i := range scales {
		likelihood[i] = survives(hours, i)
		if isLost {
			likelihood[i] /= scale(i)
		}
	}
	c.harsh = max(-surest, min(surest, c.harsh+math.Log(forecast.shortened(1).of(likelihood)/forecast.of(likelihood))))
}

// harshness is the chance that the market is harsh.
func (c *calibration) harshness() float64 { return 1 / (1 + math.Exp(-c.harsh)) }

// shortened is a forecast of lives in a market of some harshness.
func (m mix) shortened(harshness float64) mix {
	total := 0.0
	for i := range scales {
		m[i] /= math.Pow(scale(i), harshPower*harshness)
		total += m[i]
	}
	for i := range scales {
		m[i] /= total
	}
	return m
}
