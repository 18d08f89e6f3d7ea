package cli

import (
	"context"
	"time"

	"github.com/aloft-run/aloft/internal/api"
	"github.com/aloft-run/aloft/internal/plan"
	"github.com/aloft-run/aloft/internal/upload"
)

// planJob shows where each task would run and what the jobs can cost, and gives the tasks their price ceilings.
// It fails if a task could run nowhere.
func (a *app) planJob(ctx context.Context, server *api.Client, req api.LaunchJobRequest, agreed *confirmation) error {
	plans, err := a.planTasks(ctx, server, req.Tasks, req.Group != nil, agreed)
	if err != nil {
		return err
	}
	var price jobPrice
	for i, entry := range req.Tasks {
		if len(req.Tasks) > 1 {
			a.out.Heading("Task " + entry.Task.Name)
		}
		a.printPlan(plans[i], entry.Task.PriceCeiling, false)
		a.out.Printf("%s", describeDeadlinePlan(entry.Task, plans[i]))
		price.add(plans[i], req.Group != nil)
	}
	for _, variant := range req.Variants { // a sweep cannot vary resources
		for i, entry := range variant {
			entry.Task.PriceCeiling = req.Tasks[i].Task.PriceCeiling
		}
	}
	a.noteArtifactsWait(req, price)
	a.out.Printf("%s", describeSubmission(req, price, time.Now()))
	return nil
}

func (a *app) planTasks(
	ctx context.Context, server *api.Client, tasks []api.JobTaskRequest, isGroup bool, agreed *confirmation,
) ([]api.Plan, error) {
	plans, ranked := make([]api.Plan, len(tasks)), make([][]plan.Choice, len(tasks))
	for i, entry := range tasks {
		call, err := a.call(entry.Task.Config)
		if err != nil {
			return nil, err
		}
		if plans[i], err = server.Plan(ctx, call, entry.ForCluster(), upload.LocalFiles{Vars: a.vars}, a.progress()); err != nil {
			return nil, err
		}
		ranked[i] = plans[i].Choices()
	}
	for i, entry := range tasks {
		if isGroup {
			plans[i].Ceiling = max(plans[i].Ceiling, plan.GroupCeiling(ranked, i))
		}
		entry.Task.PriceCeiling = agreed.ceiling(plans[i])
	}
	return plans, nil
}
