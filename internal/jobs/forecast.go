package jobs

import (
	"cmp"
	"context"
	"fmt"
	"math"
	"slices"
	"time"

	"github.com/aloft-run/aloft/internal/base/errcode"
	"github.com/aloft-run/aloft/internal/cluster"
	"github.com/aloft-run/aloft/internal/deadline"
	"github.com/aloft-run/aloft/internal/plan"
	"github.com/aloft-run/aloft/internal/store"
	"github.com/aloft-run/aloft/internal/task"
	"github.com/aloft-run/aloft/internal/wire"
)

func deadlineRules(t *task.Task) store.DeadlineRules {
	rules := store.DeadlineRules{Budget: t.Budget, Duration: t.Duration}
	if d := t.Deadline; d != nil {
		rules.DueAt, rules.DueWithin, rules.CanSave = d.At, d.Within, t.CanSave()
		if t.Outputs != nil {
			rules.OutputGB = t.Outputs.SizeGB
		}
	}
	return rules
}

// optionWays returns a way for each choice, since for a task with a deadline it is the policy that fails over, and not the launch.
func optionWays(m *cluster.Manager, o AttemptSpec, choices []plan.Choice) (ways []Way) {
	describe := func(c plan.Choice) string {
		offer := c.Offer
		return fmt.Sprintf("%s/%s/%s %dx%s%s %s", offer.Scope, offer.Region, offer.Zone, c.Request.NumNodes, offer.InstanceType,
			offer.Reservation, offer.Accelerator)
	}
	seen := map[string]bool{}
	for _, choice := range choices {
		offer, kind, described := choice.Offer, deadline.Owned, describe(choice)
		way, isListed := listedWay(m, o.Task, choice, nil)
		if !isListed {
			part, queue := queuedPart(m, o, choice)
			way = Way{Providers: []string{offer.Provider}, Infra: m.Describe(offer.Place), Queue: queue, Parts: []Part{part}}
		}
		if offer.Spot {
			kind = deadline.Spot
		} else if way.isPaid() {
			kind = deadline.OnDemand
		}
		way.Option = deadline.Option{
			Key: optionKey(kind, offer.Provider, described), Region: offer.Provider + "/" + offer.Region, Kind: kind, Price: choice.HourlyCost(),
		}
		way.Key = way.Option.Key
		way.Parts[0].Accepts = func(c plan.Choice) bool {
			return c.Offer.Provider == offer.Provider && c.Offer.Spot == offer.Spot && describe(c) == described
		}
		if !seen[way.Key] {
			seen[way.Key], ways = true, append(ways, way)
		}
	}
	return ways
}

// Forecast is what a task with a deadline is expected to cost, before it is submitted.
type Forecast struct {
	deadline.Estimate
	Due time.Time
	// CanSave means that it may be moved. IsAssured means that it has on-demand to fall back on, and the budget for that.
	CanSave, IsAssured bool
}

// Foresee refuses a deadline or a budget that cannot be kept on a plan's choices, of which there is at least one.
// It returns nil for a task that has no deadline.
func Foresee(ctx context.Context, m *cluster.Manager, t *task.Task, choices []plan.Choice) (*Forecast, error) {
	now, state := time.Now(), store.JobTask{Rules: store.JobRules{DeadlineRules: deadlineRules(t)}}
	if t.Deadline == nil {
		price := slices.MinFunc(choices, func(a, b plan.Choice) int { return cmp.Compare(a.HourlyCost(), b.HourlyCost()) }).HourlyCost()
		if least := price * (t.Duration + shortestStay).Hours(); t.Budget > 0 && t.Budget < least {
			return nil, errcode.Errorf(errcode.Invalid, "a budget of $%.2f cannot be kept, as the cheapest machines cost $%.2f an hour; "+
				"the nearest that can is $%.2f", t.Budget, price, roundUp(least))
		}
		return nil, nil
	}
	var learnt experience
	if err := learnt.catchUp(ctx, m.Store, m.Caller.ID); err != nil {
		return nil, err
	}
	s := learnt.situation(&state, t.Deadline.From(now), optionWays(m, AttemptSpec{Job: &store.ManagedJob{}}, choices), now)
	f := &Forecast{Estimate: deadline.Plan(s, &learnt.history), Due: s.Deadline, CanSave: t.CanSave()}
	fallback, _ := s.Fallback()
	reserve := fallback.Price * wire.BudgetReserve.Hours()
	least := fallback.Price * shortestStay.Hours() // with less, it would not be launched
	likely, sure := max(f.Likely+reserve, least), max(f.OnDemand+reserve, least)
	f.IsAssured = f.HasFallback && (t.Budget == 0 || t.Budget >= sure)

	switch earliest := f.Earliest.Add(-s.Margin); {
	case f.Due.Before(earliest):
		// The offset is written out, as the deadline may have been given in another zone than its user's.
		nearest := earliest.Add(2 * time.Minute).Truncate(time.Minute).In(f.Due.Location()).Format(time.RFC3339)
		if t.Deadline.Within > 0 {
			nearest = (earliest.Sub(now) + time.Second - 1).Truncate(time.Second).String()
		}
		return nil, errcode.Errorf(errcode.Invalid, "that deadline cannot be kept, as the work takes %s and a start about %s; "+
			"the nearest that can is %s", t.Duration, fallback.Restart.Round(time.Second), nearest)
	case t.Budget > 0 && t.Budget < likely:
		return nil, errcode.Errorf(errcode.Invalid, "a budget of $%.2f cannot be kept with that deadline; the nearest that is likely to do "+
			"is $%.2f, and $%.2f is sure to", t.Budget, roundUp(likely), roundUp(sure))
	case t.Budget > 0:
		f.Worst = min(f.Worst, t.Budget)
	}
	return f, nil
}

func roundUp(usd float64) float64 { return math.Ceil(usd*100) / 100 }
