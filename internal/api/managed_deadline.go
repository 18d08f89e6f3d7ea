package api

import (
	"context"
	"time"

	"github.com/aloft-run/aloft/internal/base/errcode"
	"github.com/aloft-run/aloft/internal/cluster"
	"github.com/aloft-run/aloft/internal/jobs"
	"github.com/aloft-run/aloft/internal/plan"
	"github.com/aloft-run/aloft/internal/store"
	"github.com/aloft-run/aloft/internal/task"
	"github.com/aloft-run/aloft/internal/wire"
)

// BudgetReserve is the time at the end of a budget that is kept for saving and for ending the machines.
const BudgetReserve = wire.BudgetReserve

// DeadlinePlan is what a job with a deadline is expected to cost, in USD.
type DeadlinePlan struct {
	Due time.Time `json:"due"`
	// WorstCost holds as long as the prices, the duration and the supply of on-demand do.
	LikelyCost   float64 `json:"likely_cost"`
	WorstCost    float64 `json:"worst_cost"`
	OnDemandCost float64 `json:"on_demand_cost"`
	// HasOnDemand means that there is on-demand to fall back on, and Assured that the budget would pay for that too.
	HasOnDemand bool `json:"has_on_demand"`
	Assured     bool `json:"assured"`
	// CanSave means that the job has a lasting place for checkpoints, and so may be moved.
	CanSave bool `json:"can_save"`
}

// JobDeadline is how a task is getting on against its deadline.
type JobDeadline struct {
	Due time.Time `json:"due"`
	// Duration is how long all the work takes, as corrected by the job's reports.
	Duration time.Duration `json:"duration"`
	// Done and Saved are shares of the work. Unless the job has Reported them, they follow from how long it has run.
	Done     float64 `json:"done"`
	Saved    float64 `json:"saved"`
	Reported bool    `json:"reported"`
	// Slack is the time that would be left if the task ran from now to its end. It is negative for one that is late.
	Slack time.Duration `json:"slack"`
	// Savings is what the work so far would have cost on on-demand, less what it has cost.
	Savings float64 `json:"savings"`
	// Danger says why the deadline may be missed.
	Danger string `json:"danger,omitempty"`
}

// CheckDeadline refuses a task's deadline or budget if the rest of the request cannot honour it.
func (r LaunchJobRequest) CheckDeadline(t *task.Task) error {
	switch {
	case r.Pool != "" && (t.Deadline != nil || t.Budget > 0):
		return errcode.Errorf(errcode.Invalid, "cannot honour deadline or budget on a pool, whose workers are paid for anyway; remove them")
	case t.Deadline != nil && r.Group != nil:
		return errcode.Errorf(errcode.Invalid, "cannot honour deadline in a job group, whose tasks cannot move one by one; remove it")
	case t.Deadline != nil && len(r.Tasks) > 1:
		return errcode.Errorf(errcode.Invalid,
			"cannot honour deadline in a pipeline; launch each task by itself with a deadline of its own, and chain them with --after")
	}
	return nil
}

// admitDeadline checks the deadline and the budget of a task as the admin policy left it, and gives them to the stored task.
func admitDeadline(ctx context.Context, m *cluster.Manager, req LaunchJobRequest, stored *task.Task, admitted cluster.Launch) error {
	t := admitted.Task
	stored.Deadline, stored.Duration, stored.Budget = t.Deadline, t.Duration, t.Budget
	// The variants of a sweep have the same resources, so the first stands for all.
	if err := req.CheckDeadline(t); err != nil || t.Deadline == nil && t.Budget == 0 || len(req.Variants) > 0 && stored != req.Tasks[0].Task {
		return err
	}
	choices, err := m.Choices(ctx, jobs.WithoutControllerFields(t), admitted.Files)
	if err == nil {
		_, err = planDeadline(ctx, m, t, choices)
	}
	return err
}

// planDeadline fails for a deadline or a budget that cannot be kept. It returns nil for a task with no deadline.
func planDeadline(ctx context.Context, m *cluster.Manager, t *task.Task, choices []plan.Choice) (*DeadlinePlan, error) {
	f, err := jobs.Foresee(ctx, m, t, choices)
	if f == nil {
		return nil, err
	}
	return &DeadlinePlan{
		Due: f.Due, LikelyCost: f.Likely, WorstCost: f.Worst, OnDemandCost: f.OnDemand,
		HasOnDemand: f.HasFallback, Assured: f.IsAssured, CanSave: f.CanSave,
	}, nil
}

// describeDeadline returns nil for a task that has none, and for a schedule, whose runs each have their own.
func describeDeadline(job *store.ManagedJob, r *store.JobTask, now time.Time) *JobDeadline {
	if !r.Rules.HasDeadline() || job.Schedule != nil {
		return nil
	}
	progress, estimate := r.Course.Progress, r.Rules.Duration
	d := &JobDeadline{
		Due: r.Rules.Due(job.Submitted), Duration: progress.Duration(estimate), Done: progress.DoneBy(estimate, now), Saved: progress.Saved,
		Reported: progress.Reports,
	}
	ran, spent := r.Totals(now)
	if price := r.Course.OnDemandPrice; price > 0 {
		d.Savings = price*min(d.Done*d.Duration.Hours(), ran.Hours()) - spent
	}
	d.Slack = d.Due.Sub(r.Ended)
	if !r.Status.Ended() {
		d.Slack, d.Danger = d.Due.Sub(now)-time.Duration((1-d.Done)*float64(d.Duration)), r.Course.Danger
	}
	return d
}
