package gateway

import (
	"cmp"
	"context"
	"slices"

	"github.com/aloft-run/aloft/internal/api"
	"github.com/aloft-run/aloft/internal/base/errcode"
)

type poolShape struct {
	Workers int `json:"workers"`
	// Accelerators lists what a worker may have, as a task names it.
	Accelerators []string `json:"accelerators"`
}

// describePool tells aloft.map what it takes to fill a pool.
func (c *call) describePool(ctx context.Context, req api.OnService) (shape poolShape, _ error) {
	c.live = c.record // the error below says it better than the list's warning
	pools, _, err := c.ListServices(ctx, c.Call, api.ServicesRequest{Patterns: []string{req.Name}, Pools: true})
	if err != nil {
		return shape, err
	} else if len(pools) != 1 || pools[0].Name != req.Name {
		return shape, errcode.Errorf(errcode.NotFound, "there is no pool %q; `aloft jobs pool status` lists those there are", req.Name)
	}
	var all []string
	for _, worker := range pools[0].Replicas {
		all = append(all, worker.Offer.Accelerator.String())
	}
	for _, r := range pools[0].Requested {
		all = append(all, r.Accelerator.String())
	}
	for _, name := range all {
		if name != "" && !slices.Contains(shape.Accelerators, name) {
			shape.Accelerators = append(shape.Accelerators, name)
		}
	}
	shape.Workers = pools[0].Wanted
	return shape, nil
}

// othersListed bounds how many of a pool's waiting jobs are looked at, besides the watched ones.
const othersListed = 100

type watchJobsRequest struct {
	IDs  []int  `json:"ids"`
	Pool string `json:"pool"`
}

type watchedJob struct {
	ID      int           `json:"id"`
	Status  api.JobStatus `json:"status"`
	Attempt int           `json:"attempt"`
	// Cluster is empty unless the attempt is running.
	Cluster string `json:"cluster"`
	Details string `json:"details"`
}

type watchedJobs struct {
	Jobs []watchedJob `json:"jobs"`
	// OthersWaiting counts the other jobs that are in the queue for the pool.
	OthersWaiting int `json:"others_waiting"`
}

// watchJobs tells aloft.map where its workers are. A map asks for as long as it runs, so unlike jobs/queue this leaves no ticket.
func (c *call) watchJobs(ctx context.Context, req watchJobsRequest) (watched watchedJobs, _ error) {
	server, err := c.jobsServer(ctx)
	if err != nil {
		return watched, err
	}
	own, err := server.ManagedJobs(ctx, c.Call, api.JobQueueRequest{JobPicker: api.JobPicker{IDs: req.IDs}}, nil)
	for i := range own.Jobs {
		watched.Jobs = append(watched.Jobs, watchedJobOf(&own.Jobs[i]))
	}
	if err != nil || req.Pool == "" {
		return watched, err
	}
	waiting, err := server.ManagedJobs(ctx, c.Call, api.JobQueueRequest{
		JobPicker: api.JobPicker{Pool: req.Pool, AllUsers: true},
		Statuses:  []api.JobStatus{api.ManagedPending, api.ManagedRecovering},
		Limit:     len(req.IDs) + othersListed,
	}, nil)
	for i := range waiting.Jobs {
		if job := &waiting.Jobs[i]; job.Position > 0 && !slices.Contains(req.IDs, job.ID) {
			watched.OthersWaiting++
		}
	}
	return watched, err
}

func watchedJobOf(job *api.ManagedJob) watchedJob {
	t := &job.Tasks[0]
	watched := watchedJob{ID: job.ID, Status: job.Status, Details: cmp.Or(job.Reason, t.Details)}
	if len(t.Attempts) > 0 {
		latest := t.Attempts[len(t.Attempts)-1]
		watched.Attempt = latest.Number
		if job.Status == api.ManagedRunning && latest.Placement != nil && latest.Ended.IsZero() {
			watched.Cluster = latest.Placement.Cluster
		}
	}
	return watched
}
