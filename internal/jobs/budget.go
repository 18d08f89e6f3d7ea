package jobs

import (
	"cmp"
	"context"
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

var (
	errOverBudget = errors.New("what is left of its budget would pay for no machines")
	errSlowStart  = fmt.Errorf("its launch was ended, as %w", errOverBudget)
)

// dearestAffordable is the highest hourly price at which a task with a budget may launch.
func dearestAffordable(state store.JobTask) float64 {
	_, spent := state.Totals(time.Now())
	return max(0, state.Rules.Budget-spent) / shortestStay.Hours()
}

// affordableWays fails with errOverBudget if the task can pay for none of its ways.
func (t *taskRun) affordableWays(ways []Way) ([]Way, error) {
	state := t.state()
	if state.Rules.Budget == 0 || len(ways) == 0 {
		return ways, nil
	}
	most := dearestAffordable(state)
	ways = slices.DeleteFunc(slices.Clone(ways), func(w Way) bool { return w.hourlyCost(t.index) > most })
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

// whileFunded runs a launch of rented machines, and ends it once they would leave nothing of the budget to run on.
// No node can do that, as none has the job yet.
func (t *taskRun) whileFunded(
	ctx, seeking context.Context, way *Way, launch func(context.Context) (Provisioned, error),
) (Provisioned, error) {
	state, began := t.state(), time.Now()
	if state.Rules.Budget == 0 || way == nil || !way.isPaid() {
		return launch(seeking)
	}
	const longest = 365 * 24
	_, spent := state.Totals(began)
	hours := min((state.Rules.Budget-spent)/way.hourlyCost(t.index), longest)
	funded, cancel := context.WithTimeout(seeking, time.Duration(hours*float64(time.Hour))-wire.BudgetReserve)
	defer cancel()
	found, err := launch(funded)
	if err == nil || funded.Err() == nil || seeking.Err() != nil {
		return found, err
	}
	cost := way.hourlyCost(t.index) * time.Since(began).Hours()
	return found, cmp.Or(t.setCourse(ctx, func(own *store.JobCourse) { own.Overhead += cost }), errSlowStart)
}

// hourlyCost is that of one task's machines. A group's way has a part for each of its tasks.
func (w *Way) hourlyCost(task int) (cost float64) {
	for _, part := range w.Parts {
		if part.Task == task {
			cost += part.HourlyCost * float64(part.Nodes)
		}
	}
	return cost
}

// fundedFor is the time until the attempt's machines have used up the budget. It is 0 if they never will.
func (o AttemptSpec) fundedFor() time.Duration {
	if o.FundedUntil.IsZero() {
		return 0
	}
	return max(time.Until(o.FundedUntil), time.Millisecond)
}

// fundedGrace shortens the time to save to what the budget pays for, as a node does not stop a job a second time.
func (o AttemptSpec) fundedGrace(grace time.Duration) time.Duration {
	if o.FundedUntil.IsZero() {
		return grace
	}
	return min(grace, max(o.fundedFor()-wire.BudgetTeardown, time.Second))
}

// whyOverdue says for which of its two limits a node has stopped a job.
func whyOverdue(state store.JobTask, o AttemptSpec) string {
	if !o.FundedUntil.IsZero() && (o.Deadline.IsZero() || o.FundedUntil.Add(-wire.BudgetReserve).Before(o.Deadline)) {
		return fmt.Sprintf("it was stopped, so as not to pass its budget of $%.2f", state.Rules.Budget)
	}
	return fmt.Sprintf("it ran past its max_duration of %s", state.Rules.MaxDuration)
}
