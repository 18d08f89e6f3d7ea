package scheduler

import "math"

// Kind is a thing that is counted.
type Kind int

// Machines have the first three kinds, and limits may bound any.
const (
	GPUs Kind = iota
	CPUs
	MemoryGB
	Clusters
	HourlyCost
	Jobs
	numKinds
)

// rounding keeps ten tenths of a machine from being more than the machine.
const rounding = 1e-9

// Amount is so much of each kind, as in Amount{GPUs: 8, CPUs: 32}.
type Amount [numKinds]float64

// Unlimited returns an amount that anything fits in.
func Unlimited() (a Amount) {
	for kind := range a {
		a[kind] = math.Inf(1)
	}
	return a
}

// Plus returns the sum.
func (a Amount) Plus(b Amount) Amount {
	for kind := range a {
		a[kind] += b[kind]
	}
	return a
}

// Minus returns the difference, which may be negative.
func (a Amount) Minus(b Amount) Amount {
	for kind := range a {
		a[kind] -= b[kind]
	}
	return a
}

// Lacks returns the first kind of which there is less than is wanted. A kind that is not wanted is never lacking.
func (a Amount) Lacks(wanted Amount) (Kind, bool) {
	for kind := range a {
		if wanted[kind] > 0 && wanted[kind] > a[kind]+rounding {
			return Kind(kind), true
		}
	}
	return 0, false
}

// Covers reports whether nothing that is wanted is lacking.
func (a Amount) Covers(wanted Amount) bool {
	_, lacks := a.Lacks(wanted)
	return !lacks
}

// shortfall is the largest fraction of any wanted kind that is missing.
func (a Amount) shortfall(wanted Amount) (worst float64) {
	for kind := range a {
		if wanted[kind] > 0 {
			worst = max(worst, 1-a[kind]/wanted[kind])
		}
	}
	return worst
}
