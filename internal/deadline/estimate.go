package deadline

import "time"

// gamble is the most that a job may lose by trying spot, as a share of its cost on on-demand.
const gamble = 0.25

// Estimate is what a job that has yet to start is expected to cost.
type Estimate struct {
	// Likely is the mean over the forecast. Worst holds as long as the prices, the duration and on-demand's supply do.
	Likely, Worst, OnDemand float64
	// Least is the cost if the cheapest machines were there throughout.
	Least float64
	// Earliest is the first deadline that can be kept.
	Earliest time.Time
	// HasFallback is false if no option is on-demand. OnDemand is then the cost on the dearest option.
	HasFallback bool
}

// Plan estimates the costs of a job that has no machines and at least one option.
func Plan(s State, h *History) Estimate {
	s.Budget, s.WorstCase = 0, 0
	r := newRules(s)
	e := Estimate{OnDemand: s.costToFinish(r.fallback), Earliest: s.Deadline.Add(-r.slack), HasFallback: r.isSafe}
	e.Least, e.Likely, e.Worst = s.costToFinish(r.Options[0]), e.OnDemand, e.OnDemand
	if r.slack <= 0 {
		return e
	}
	v := r.solve(h)
	bids := r.bids(v)
	if len(bids) == 0 {
		return e
	}
	// What is not found now is waited for.
	waiting := min(e.OnDemand, v.at(bids[0].k, r.slack.Hours()).waiting)
	likely, unserved := waiting, 1-v.blackout
	for _, b := range bids {
		c := &v.candidates[b.k]
		if c.Kind == OnDemand {
			continue
		}
		found := unserved * c.up.sum()
		likely, unserved = likely-found*max(0, waiting-b.cost), unserved-found
		// Even a short job may stake a few starts.
		start := c.Price*(c.restart+c.undoes) + 2*s.MoveCost
		e.Worst = max(e.Worst, e.OnDemand+gamble*e.OnDemand, e.OnDemand+2*start)
	}
	e.Likely = min(max(likely, e.Least), e.OnDemand)
	return e
}
