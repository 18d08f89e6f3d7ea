package jobs

import (
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/aloft-run/aloft/internal/plan"
	"github.com/aloft-run/aloft/internal/store"
	"github.com/aloft-run/aloft/internal/wire"
)

// shortestStay is the least that machines are launched for: the time to start them, and to stop the job in good order.
const shortestStay = launchAllowance + wire.BudgetReserve

var errOverBudget = errors.New("what is left of its budget would pay for no machines")

// dearestAffordable is the highest hourly price at which a task with a budget may launch.
func dearestAffordable(state store.JobTask) float64 {
	_, spent := state.Totals(time.Now())
	return max(0, state.Rules.Budget-spent) / shortestStay.Hours()
}

// affordableWays fails with errOverBudget if the task can pay for none of its ways.
func affordableWays(ways []Way, state store.JobTask) ([]Way, error) {
	if state.Rules.Budget == 0 || len(ways) == 0 {
		return ways, nil
	}
	most := dearestAffordable(state)
	ways = slices.DeleteFunc(slices.Clone(ways), func(w Way) bool { return w.Parts[0].HourlyCost*float64(w.Parts[0].Nodes) > most })
	if len(ways) == 0 {
		return nil, errOverBudget
	}
	return ways, nil
}

// withinBudget keeps a launch from failing over to machines that the task cannot pay for.
func (w PlaceRules) withinBudget(state store.JobTask) PlaceRules {
	accepts, most := w.Accepts, dearestAffordable(state)
	if state.Rules.Budget > 0 {
		w.Accepts = func(c plan.Choice) bool { return c.HourlyCost() <= most && (accepts == nil || accepts(c)) }
	}
	return w
}

// fundedFor is the time until the attempt's machines have used up the budget. It is 0 if they never will.
func (o AttemptSpec) fundedFor() time.Duration {
	if o.FundedUntil.IsZero() {
		return 0
	}
	return max(time.Until(o.FundedUntil), time.Millisecond)
}

// whyOverdue says for which of its two limits a node has stopped a job.
func whyOverdue(state store.JobTask, o AttemptSpec) string {
	if !o.FundedUntil.IsZero() && (o.Deadline.IsZero() || o.FundedUntil.Add(-wire.BudgetReserve).Before(o.Deadline)) {
		return fmt.Sprintf("it was stopped, so as not to pass its budget of $%.2f", state.Rules.Budget)
	}
	return fmt.Sprintf("it ran past its max_duration of %s", state.Rules.MaxDuration)
}
