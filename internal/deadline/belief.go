package deadline

import "math"

// A zone is taken to switch between having machines and having none, at random. How long each spell lasts on average is its
// regime, which is unknown and changes now and then. A History keeps the probability of each regime, by Bayes' rule.
// The scales are evenly spread on a logarithmic axis, so that no length of spell is favoured.
const (
	scales = 5
	// regimeLife is how many hours a regime lasts on average.
	regimeLife = 24.0
	// regimeBreak is the chance that a regime ends when a spell does.
	regimeBreak = 0.15
)

// scale is the mean length of a spell, in hours: 20 minutes, and four times as long at each step.
func scale(i int) float64 { return float64(int(1)<<(2*i)) / 3 }

// mix is a probability for each scale.
type mix [scales]float64

// regimes has a weight for each scale of the spells with machines, and each scale of those without.
type regimes [scales][scales]float64

// belief is the probability of each regime, with the zone up and with it down.
type belief struct{ up, down regimes }

func (r *regimes) sum() (total float64) {
	for i := range scales {
		for j := range scales {
			total += r[i][j]
		}
	}
	return total
}

// settled is the belief in a zone that has not been seen for a long time.
func settled(prior regimes) (b belief) {
	for i := range scales {
		for j := range scales {
			b.up[i][j] = prior[i][j] * scale(i) / (scale(i) + scale(j))
			b.down[i][j] = prior[i][j] - b.up[i][j]
		}
	}
	return b
}

// after is the belief once some hours have passed unwatched.
func (b belief) after(hours float64, prior regimes) belief {
	var lasts mix
	for i := range scales {
		lasts[i] = math.Exp(-hours / scale(i))
	}
	for i := range scales {
		for j := range scales {
			weight := b.up[i][j] + b.down[i][j]
			level := weight * scale(i) / (scale(i) + scale(j))
			b.up[i][j] = level + (b.up[i][j]-level)*lasts[i]*lasts[j]
			b.down[i][j] = weight - b.up[i][j]
		}
	}
	// A change of regime does not itself end a spell, so the new regime takes the zone as the old one would have left it.
	up, fresh := b.up.sum(), settled(prior)
	changed := fresh.given(true).blend(fresh.given(false), 1-up).blend(fresh, -math.Expm1(-hours/regimeLife))
	return b.blend(changed, -math.Expm1(-hours/regimeLife))
}

// lasted is the belief once a machine has lasted for some hours, and perhaps been lost then.
func (b belief) lasted(hours float64, prior regimes, isLost bool) (next belief) {
	b = b.blend(settled(prior).given(true), -math.Expm1(-hours/regimeLife))
	for i := range scales {
		lasts := survives(hours, i)
		for j := range scales {
			next.up[i][j], next.down[i][j] = b.up[i][j]*lasts, b.up[i][j]*lasts/scale(i)
		}
	}
	return next.given(!isLost)
}

// given is the belief once the zone is known to be up, or down.
func (b belief) given(isUp bool) belief {
	kept, dropped := &b.up, &b.down
	if !isUp {
		kept, dropped = dropped, kept
	}
	total := kept.sum()
	for i := range scales {
		for j := range scales {
			kept[i][j] /= total
		}
	}
	*dropped = regimes{}
	return b
}

func (b belief) blend(other belief, share float64) belief {
	for i := range scales {
		for j := range scales {
			b.up[i][j] += share * (other.up[i][j] - b.up[i][j])
			b.down[i][j] += share * (other.down[i][j] - b.down[i][j])
		}
	}
	return b
}

// life is how long a machine would last, if the zone is up.
func (b belief) life() (m mix) {
	total := b.up.sum()
	for i := range scales {
		for j := range scales {
			m[i] += b.up[i][j] / total
		}
	}
	return m
}

// returnRate is the steady rate, for each hour, that would give a zone which is down the same mean outage within a horizon.
func (b belief) returnRate(horizon float64) float64 {
	total, outage := b.down.sum(), 0.0
	for i := range scales {
		for j := range scales {
			outage += b.down[i][j] / total / (1/scale(j) + 1/horizon)
		}
	}
	return 1/outage - 1/horizon
}

// nextLife is how long a machine would last that is had when the zone comes back from an outage.
func (b belief) nextLife() mix { return belief{up: b.down}.life() }

// survives is the chance that a spell of some scale lasts for some hours. It is never 0, so that nothing is ruled out for good.
func survives(hours float64, i int) float64 { return math.Exp(-min(hours, 100) / scale(i)) }

// of is the mean of some values.
func (m mix) of(values mix) (sum float64) {
	for i := range scales {
		sum += m[i] * values[i]
	}
	return sum
}
