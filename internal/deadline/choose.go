package deadline

import (
	"cmp"
	"math"
	"slices"
)

// maxCandidates bounds the options that are weighed at once, apart from on-demand.
const maxCandidates = 16

// forecast returns the options that are worth weighing. The one that is held comes first.
func (r *rules) forecast(h *History) (candidates []candidate) {
	horizon := max(r.Deadline.Sub(r.Now), TryEvery).Hours()
	regions := map[string]int{}
	describe := func(o Option) candidate {
		if _, known := regions[o.Region]; !known {
			regions[o.Region] = len(regions)
		}
		c := candidate{Option: o, restart: o.Restart.Hours(), undoes: r.undoes(o).Hours(), region: regions[o.Region]}
		c.laterLife, c.newLife = mix{1}, mix{1}
		if o.Kind != OnDemand {
			c.outlook = h.outlook(o.Key, r.Now)
			later := c.after(min(horizon/3, regimeLife), c.prior)
			c.share, c.returns = later.up.sum(), c.returnRate(horizon)
			c.laterLife, c.newLife = later.life().shortened(h.harshness()), later.nextLife()
		}
		return c
	}
	var sure, scarce []candidate
	if r.Held != nil {
		sure = append(sure, describe(r.Held.Option))
	}
	for _, o := range r.Options {
		switch {
		case r.Held != nil && o.Key == r.Held.Key:
		case o.Kind != OnDemand && (o.Price < r.fallback.Price || !r.isSafe):
			scarce = append(scarce, describe(o))
		case o.Key == r.fallback.Key && r.isSafe:
			sure = append(sure, describe(o))
		}
	}
	if len(scarce) > maxCandidates { // one that is seldom up gives its place to the next
		saving := func(c candidate) float64 { return c.share * (r.lastResort() - c.Price) }
		slices.SortStableFunc(scarce, func(a, b candidate) int { return cmp.Compare(saving(b), saving(a)) })
		scarce = scarce[:maxCandidates]
	}
	return append(sure, scarce...)
}

// lastResort is a price for work that is late, which is above that of any machine.
func (r *rules) lastResort() float64 {
	return 2*r.fallback.Price + 1 + (r.fallback.Price*r.fallback.Restart.Hours()+r.MoveCost)*workSteps/r.Work.Hours()
}

func (r *rules) solve(h *History) *values {
	slack := max(0, r.slack.Hours())
	unit := max(r.fallback.Restart.Hours(), ProbeTime.Hours(), slack/200)
	return solve(r.forecast(h), r.Work.Hours(), slack, unit, r.MoveCost, r.lastResort(), h.blackout())
}

// lifeNow is how long a machine of a candidate would last if it were had now.
func (c *candidate) lifeNow() mix {
	if c.Kind != Spot {
		return mix{1}
	}
	return c.life()
}

// bid is the expected cost of the rest of the job, if it starts on a candidate now.
type bid struct {
	k    int
	cost float64
}

// bids lists the candidates that the rules allow, best first.
func (r *rules) bids(v *values) (bids []bid) {
	for k := range v.candidates {
		if c := &v.candidates[k]; r.allows(c.Option) && (r.Held == nil || k > 0) {
			bids = append(bids, bid{k, v.start(k, c.lifeNow(), r.slack.Hours()) + r.moveCost(c.Option)})
		}
	}
	slices.SortStableFunc(bids, func(a, b bid) int { return cmp.Compare(a.cost, b.cost) })
	return bids
}

// whileWaiting goes down the bids until it is better to wait for the others than to take the next.
func (r *rules) whileWaiting(h *History) Decision {
	d := Decision{Within: TryEvery, Why: whyWait}
	v := r.solve(h)
	bids := r.bids(v)
	if len(bids) == 0 {
		d.Tries, d.Why = r.anything(h), whyNone
		return d
	}
	waits := false
	for n, b := range bids {
		c := &v.candidates[b.k]
		waits = waits || r.isWorthWaiting(v, h, bids, n)
		if c.Kind == OnDemand {
			if !waits {
				d.Tries = append(d.Tries, r.onDemand(r.whyOnDemand(len(bids)))...)
			}
			break
		}
		without := v.at(b.k, r.slack.Hours()).lost + r.moveCost(c.Option)
		watched, hours := r.gainByWatching(v, b.k, without)
		watches := watched > max(0, without-b.cost)
		switch until := h.untilTry(c.Option, r.Now); {
		case watches && c.foundAgo < hours:
			return d
		case until > 0:
			d.Within = min(d.Within, until)
		case watches && r.canStake(c.Price*ProbeTime.Hours()):
			d.Tries = append(d.Tries, Try{Option: c.Option, Probe: true})
		case !waits:
			d.Tries = append(d.Tries, Try{Option: c.Option, Why: whyTake(c.Option)})
		}
	}
	return d
}

// whyOnDemand says why a job that waits takes on-demand, given how many bids the rules have left it.
func (r *rules) whyOnDemand(bids int) string {
	unlimited := *r
	unlimited.stake = nil
	isScarce := func(o Option) bool { return o.Kind != OnDemand && o.Price < r.fallback.Price }
	switch {
	case bids > 1:
		return "the slack that is left is worth more than the wait for spot"
	case !slices.ContainsFunc(r.Options, isScarce):
		return "nothing is cheaper"
	case slices.ContainsFunc(r.Options, func(o Option) bool { return isScarce(o) && unlimited.allows(o) }):
		return whyNoMoney
	}
	return whyNoSlack
}

// isWorthWaiting weighs a short wait against the bid at an index: the slack that it uses, against the chance of a better bid.
func (r *rules) isWorthWaiting(v *values, h *History, bids []bid, index int) bool {
	next := bids[index]
	c, slack := &v.candidates[next.k], r.slack.Hours()
	wait, life := min(TryEvery.Hours(), slack), c.lifeNow()
	loss := v.start(next.k, life, slack-wait) - v.start(next.k, life, slack)
	gain := 0.0
	for n, b := range bids {
		other := &v.candidates[b.k]
		if n == index || other.Kind == OnDemand || slack-wait < other.restart+other.undoes || n > index && other.Price >= c.Price {
			continue
		}
		saving := max(0, next.cost-v.start(b.k, other.newLife, slack)-r.moveCost(other.Option))
		gain += other.returns * wait * saving
		if n > index {
			continue
		}
		known := other.belief
		if h.untilTry(other.Option, r.Now) == 0 { // it has just been tried
			known = known.given(false)
		}
		// The table has the steady rate of return. A return that comes sooner than that saves only the needless start.
		soon := known.after(wait, other.prior)
		needless := min(saving, c.Price*c.restart+r.moveCost(c.Option)+r.MoveCost+loss*c.restart/wait)
		gain += max(0, soon.up.sum()-other.returns*wait) * needless
	}
	return gain > max(0, loss)
}

// whileRunning looks for a move that pays.
func (r *rules) whileRunning(h *History) Decision {
	d, held := Decision{Within: TryEvery}, r.Held
	mayPay := func(o Option) bool {
		return r.costToFinish(o)+o.Price*held.Unsaved.Hours() < held.Price*(held.Starting+r.Work).Hours() && r.allows(o)
	}
	if !slices.ContainsFunc(r.Options, mayPay) {
		return d
	}
	v := r.solve(h)
	slack := r.slack.Hours()
	here := v.at(0, slack-held.Starting.Hours())
	stay := held.Price*held.Starting.Hours() + v.candidates[0].lifeNow().of(here.running)
	for _, b := range r.bids(v) {
		c := &v.candidates[b.k]
		if !mayPay(c.Option) || h.untilTry(c.Option, r.Now) > 0 {
			continue
		}
		watched, hours := r.gainByWatching(v, b.k, stay)
		if gain := stay - b.cost; gain > cent && gain >= watched {
			d.Tries = append(d.Tries, Try{Option: c.Option, Why: whyMove(held.Option, c.Option)})
		} else if probe := c.Price * ProbeTime.Hours(); watched > 0 && c.foundAgo >= hours && r.canStake(probe) {
			d.Tries = append(d.Tries, Try{Option: c.Option, Probe: true})
		}
	}
	// The table lets a job stop and wait whenever that is better, so the two costs are then the same.
	// It counts on getting on-demand again, though.
	isShort := slices.ContainsFunc(r.Options, func(o Option) bool { return o.WasSoldOut })
	if held.Starting == 0 && !isShort && r.mayPause() && stay >= here.waiting*(1-1e-9) {
		d.Release, d.Why = true, whyWait
	}
	return d
}

// gainByWatching is the expected gain from only probing a candidate now, and moving if it is still there some hours later.
func (r *rules) gainByWatching(v *values, k int, stay float64) (gain, hours float64) {
	c := &v.candidates[k]
	gain = math.Inf(-1)
	for i := 0; i < 2 && c.Kind == Spot; i++ {
		later := c.given(true).after(scale(i), c.prior)
		slack, moved := r.slack.Hours(), r.moveCost(c.Option)
		if r.Held != nil {
			moved += (r.Held.Price - c.Price) * scale(i)
		} else if slack -= scale(i); slack < c.restart+c.undoes {
			break
		}
		moved += v.start(k, later.life(), slack)
		if expected := later.up.sum()*(stay-moved) - c.Price*ProbeTime.Hours(); expected > gain {
			gain, hours = expected, scale(i)
		}
	}
	return gain, hours
}
