package deadline

import (
	"cmp"
	"fmt"
	"slices"
	"time"
)

const (
	whyWait     = "it has time to wait for cheaper machines"
	whyNone     = "no machines are to be had"
	whyNoSlack  = "there is no time left to wait for spot"
	whyNoMoney  = "another try at spot could take the cost past its limit"
	dangerLate  = "the work that is left takes longer than the time that is left"
	dangerMoney = "on-demand would pass the budget, so the job depends on cheaper machines"
	dangerFull  = "its slack is used up, and it has no machines that are sure to last"
)

// Decide says what a job does next.
func Decide(s State, h *History) Decision {
	r := newRules(s)
	d := Decision{Within: TryEvery}
	switch held := s.Held; {
	case held == nil && r.slack > 0:
		d = r.whileWaiting(h)
		d.Within = min(d.Within, r.slack)
	case held == nil:
		d.Tries, d.Why, d.Within = r.anything(h), whyNone, time.Minute
	case s.Pinned, r.mustStay:
	case r.mustSecure():
		d.Tries = r.onDemand("a preemption would now undo more work than there is time for")
		d.Within, d.IsUrgent = time.Minute, true
	default:
		d = r.whileRunning(h)
		if spare := r.slack - s.AtRisk(); held.Kind == Spot && s.SaveEvery > 0 && spare > 0 {
			d.Within = min(d.Within, spare+held.Starting)
		}
	}
	d.Danger = r.danger()
	return d
}

// rules is what a job may do whatever the forecast, so that the deadline and the limits on money hold.
type rules struct {
	State
	slack time.Duration
	// fallback is what the deadline rests on, and isSafe means that it exists and is within the budget.
	fallback Option
	isSafe   bool
	// stake is how much can be lost on spot before the fallback passes a limit. It is nil if there is no such limit.
	stake *float64
	// mustStay means that the job's machines will finish it within a limit that another start would pass.
	mustStay bool
}

func newRules(s State) *rules {
	r := &rules{State: s, slack: s.Slack()}
	r.fallback, r.isSafe = s.Fallback()
	r.isSafe = r.isSafe && r.affords(r.fallback)
	// A job is stopped at its budget, however near its end. So the money for the margin is not staked either.
	for _, l := range []struct{ limit, kept float64 }{{s.Budget, r.fallback.Price * s.Margin.Hours()}, {s.WorstCase, 0}} {
		limit := l.limit
		left := limit - s.Spent - s.costToFinish(r.fallback)
		if stake := left - l.kept; r.isSafe && limit > 0 && left > -cent && (r.stake == nil || stake < *r.stake) {
			r.stake = &stake
		}
		if held := s.Held; held != nil && held.Kind != Spot && limit > 0 && left < 0 {
			r.mustStay = r.mustStay || s.Spent+held.Price*(held.Starting+s.Work).Hours() <= limit+cent
		}
	}
	// An option on which the job would run out of money is of no use, unless all are like that.
	r.Options = slices.DeleteFunc(slices.Clone(s.Options), func(o Option) bool { return !r.affords(o) })
	if len(r.Options) == 0 {
		r.Options = slices.Clone(s.Options)
	}
	slices.SortStableFunc(r.Options, func(a, b Option) int { return cmp.Compare(s.costToFinish(a), s.costToFinish(b)) })
	if !r.isSafe && len(r.Options) > 0 && !r.affords(r.Options[0]) {
		least := r.Options[0]
		r.Options = slices.DeleteFunc(r.Options, func(o Option) bool { return o.Kind == OnDemand && least.Kind != OnDemand })
	}
	return r
}

// cent is below what anyone is billed, and above the errors of rounding.
const cent = 0.01

func (r *rules) affords(o Option) bool { return r.Budget == 0 || r.Spent+r.costToFinish(o) <= r.Budget }

// allows reports whether the fallback could still finish the job, were new machines of an option lost at the worst moment.
func (r *rules) allows(o Option) bool {
	slack, redone := r.slack-r.unsaved(), r.fallback.Price*r.unsaved().Hours()
	if o.Kind == OnDemand {
		return o.Restart <= r.fallback.Restart+slack && r.canStake(redone+r.costToFinish(o)-r.costToFinish(r.fallback))
	}
	wasted := o.Restart + r.undoes(o)
	dearer := max(0, o.Price-r.fallback.Price) * r.Work.Hours()
	return slack >= wasted && r.canStake(redone+o.Price*wasted.Hours()+dearer+r.moveCost(o)+r.MoveCost)
}

// mayPause reports whether a job can give up its machines to wait for others, whether or not it saves first.
func (r *rules) mayPause() bool {
	unsaved := r.unsaved()
	return unsaved <= assumedSaveEvery && r.slack-unsaved > TryEvery && r.canStake(r.fallback.Price*unsaved.Hours())
}

func (r *rules) canStake(cost float64) bool { return r.stake == nil || cost <= max(0, *r.stake) }

// mustSecure reports whether a job on spot has so much unsaved work that it must save it and change to on-demand.
// Once even that would be late, its best chance is to stay.
func (r *rules) mustSecure() bool {
	return r.isSafe && r.AtRisk() > 0 && r.AtRisk() >= r.slack && r.slack+r.Margin >= 0
}

// onDemand lists every on-demand option, since the first may be sold out. Those that are in time come first.
func (r *rules) onDemand(why string) (tries []Try) {
	if r.isSafe {
		tries = append(tries, Try{Option: r.fallback, Why: why})
	}
	for _, o := range r.Options {
		if o.Kind == OnDemand && (!r.isSafe || o.Key != r.fallback.Key) {
			tries = append(tries, Try{Option: o, Why: why})
		}
	}
	return tries
}

// anything lists what a job with no slack tries: its own machines if they are in time, on-demand, and failing that the rest.
func (r *rules) anything(h *History) []Try {
	var first, last []Try
	for _, o := range r.Options {
		switch {
		case o.Kind == OnDemand || h.untilTry(o, r.Now) > 0:
		case o.Kind == Owned && o.Price <= r.fallback.Price && o.Restart <= r.fallback.Restart:
			first = append(first, Try{Option: o, Why: whyTake(o)})
		default:
			last = append(last, Try{Option: o, Why: "nothing surer was to be had"})
		}
	}
	return slices.Concat(first, r.onDemand(whyNoSlack), last)
}

func (r *rules) danger() string {
	left, held := r.Deadline.Sub(r.Now), r.Held
	switch {
	case held != nil && left < held.Starting+r.Work, held == nil && r.slack+r.Margin < 0:
		return dangerLate
	case held != nil && held.Kind != Spot:
		return ""
	case !r.isSafe && r.fallback.Kind == OnDemand && r.slack <= r.AtRisk():
		return dangerMoney
	case r.slack-r.AtRisk() < -r.Margin/2, !r.isSafe && r.slack <= 0:
		return dangerFull
	}
	return ""
}

func whyTake(o Option) string {
	if o.Kind == Owned {
		return "there was room"
	}
	return "it is the best buy, by its price and how long it should last"
}

func whyMove(from, to Option) string {
	return fmt.Sprintf("it costs $%.2f an hour in place of $%.2f, and should last long enough to pay for the move", to.Price, from.Price)
}
