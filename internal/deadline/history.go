package deadline

import (
	"math"
	"time"
)

// priorHours is how many hours of watching weigh as much as what was assumed before.
const priorHours = 1.0

// Outcome is what a sighting showed.
type Outcome string

// The outcomes.
const (
	// Found and SoldOut are the answers to a launch.
	Found   Outcome = "found"
	SoldOut Outcome = "sold out"
	// Kept means that a machine has lasted since the sighting before, and Lost that it has lasted until just now.
	Kept Outcome = "kept"
	Lost Outcome = "lost"
)

// Sighting is one thing that was learnt of an option.
type Sighting struct {
	Key     string
	At      time.Time
	Outcome Outcome
}

// History is what has been learnt of each option. The zero value knows nothing.
type History struct {
	// RetriesAtOnce lets an option that was last seen up be tried with no pause, as when many jobs share the history.
	RetriesAtOnce bool

	zones map[string]*zone
	// watched is the hours that all zones together are believed to have spent in each regime.
	watched regimes
	calibration
}

type zone struct {
	belief
	seen, tried time.Time
	wasUp       bool
	watched     regimes
}

// Add learns from a sighting. Sightings come in order of time.
func (h *History) Add(s Sighting) {
	z := h.zones[s.Key]
	if z == nil {
		z = &zone{seen: s.At, wasUp: s.Outcome != SoldOut}
		z.belief = settled(h.prior(z))
		if h.zones == nil {
			h.zones = map[string]*zone{}
		}
		h.zones[s.Key] = z
	}
	hours, prior, isUp := max(0, s.At.Sub(z.seen).Hours()), h.prior(z), s.Outcome == Found || s.Outcome == Kept
	if isLost := s.Outcome == Lost; z.wasUp && (isLost || s.Outcome == Kept) {
		h.checkLife(z.life(), hours, isLost)
		z.belief = z.lasted(hours, prior, isLost)
	} else {
		expected := z.after(max(hours, ProbeTime.Hours()), prior)
		h.checkShare(s, expected.up.sum())
		z.belief = expected.given(isUp)
	}
	if isUp != z.wasUp {
		z.belief = z.blend(settled(prior).given(isUp), regimeBreak)
	}
	for i := range scales {
		for j := range scales {
			share := (z.up[i][j] + z.down[i][j]) * min(hours, 1) // a long gap was not watched
			z.watched[i][j] += share
			h.watched[i][j] += share
		}
	}
	z.wasUp = isUp
	if s.At.After(z.seen) {
		z.seen = s.At
	}
	if s.Outcome != Kept {
		z.tried = z.seen
	}
	if s.Outcome == Lost {
		h.lastLoss = s
	}
}

// untilTry is how long it is until an option may be tried again. A job stays in line for its own machines.
func (h *History) untilTry(o Option, now time.Time) time.Duration {
	if z := h.zones[o.Key]; z != nil && o.Kind == Spot && (!z.wasUp || !h.RetriesAtOnce) {
		return max(0, z.tried.Add(TryEvery).Sub(now))
	}
	return 0
}

// prior is the regimes that a zone is expected to take: like its own past, and failing that, like the other zones'.
func (h *History) prior(z *zone) (p regimes) {
	all, own := h.watched.sum(), z.watched.sum()
	for i := range scales {
		for j := range scales {
			anywhere := (priorHours/(scales*scales) + h.watched[i][j]) / (priorHours + all)
			p[i][j] = (priorHours*anywhere + z.watched[i][j]) / (priorHours + own)
		}
	}
	return p
}

// outlook is what is believed of a zone at one moment.
type outlook struct {
	belief
	prior regimes
	// foundAgo is the hours since the zone was seen, if it was up then. Otherwise it is infinite.
	foundAgo float64
}

func (h *History) outlook(key string, now time.Time) outlook {
	z := h.zones[key]
	if z == nil {
		prior := h.prior(&zone{})
		return outlook{settled(prior), prior, math.Inf(1)}
	}
	hours, prior := max(0, now.Sub(z.seen).Hours()), h.prior(z)
	o := outlook{z.after(max(hours, ProbeTime.Hours()), prior), prior, math.Inf(1)}
	if z.wasUp {
		o.foundAgo = hours
	}
	return o
}
