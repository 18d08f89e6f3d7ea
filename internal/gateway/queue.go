package gateway

import (
	"context"
	"slices"
	"strconv"

	"github.com/aloft-run/aloft/internal/api"
	"github.com/aloft-run/aloft/internal/api/listing"
)

type queueRequest struct {
	api.OnCluster
	SkipFinished bool `json:"skip_finished"`
	AllUsers     bool `json:"all_users"`
}

func (c *call) queue(ctx context.Context, req queueRequest) ([]listing.Job, error) {
	me, err := c.CallerID(ctx, c.Call)
	if err != nil {
		return nil, err
	}
	jobs, err := c.API.Queue(ctx, c.Call, req.OnCluster, c.record)
	return listing.Jobs(slices.DeleteFunc(jobs, func(job api.Job) bool {
		return req.SkipFinished && job.Status.Ended() || !req.AllUsers && job.UserID != me
	})), err
}

// pickedJobs is jobs of a cluster, or without IDs its latest.
type pickedJobs struct {
	api.OnCluster
	IDs []int `json:"ids"`
}

// jobStatus has no status if there is no such job, and no ID either if the cluster has had none.
type jobStatus struct {
	ID     *int   `json:"id"`
	Status string `json:"status,omitempty"`
}

func (c *call) jobStatuses(ctx context.Context, req pickedJobs) ([]jobStatus, error) {
	if req.IDs == nil {
		job, err := c.API.Job(ctx, c.Call, api.JobRequest{OnCluster: req.OnCluster}, c.record)
		if api.IsJobNotFound(err) {
			return []jobStatus{{}}, nil
		}
		return []jobStatus{{&job.ID, string(job.Status)}}, err
	}
	jobs, err := c.API.Queue(ctx, c.Call, req.OnCluster, c.record)
	known := map[int]string{}
	for _, job := range jobs {
		known[job.ID] = string(job.Status)
	}
	statuses := make([]jobStatus, len(req.IDs))
	for i, id := range req.IDs {
		statuses[i] = jobStatus{&id, known[id]}
	}
	return statuses, err
}

func (c *call) cancel(ctx context.Context, req api.CancelRequest) (api.None, error) {
	if req.IDs != nil && len(req.IDs) == 0 && !req.All && !req.AllUsers {
		return api.None{}, nil // to the server, no IDs would mean the latest job
	}
	_, err := c.API.Cancel(ctx, c.Call, req, c.live)
	return api.None{}, err
}

// logs returns the job's status.
func (c *call) logs(ctx context.Context, req api.LogsRequest) (string, error) {
	job, err := c.API.Logs(ctx, c.Call, req, c.output, c.live)
	return string(job.Status), err
}

type downloadLogsRequest struct {
	pickedJobs
	Folder string `json:"folder"`
}

// downloadLogs maps each job's ID to the folder that now has its logs.
func (c *call) downloadLogs(ctx context.Context, req downloadLogsRequest) (map[string]string, error) {
	if req.IDs == nil {
		job, err := c.API.Job(ctx, c.Call, api.JobRequest{OnCluster: req.OnCluster}, c.live)
		if err != nil {
			return nil, err
		}
		req.IDs = []int{job.ID}
	}
	folders := map[string]string{}
	for _, id := range req.IDs {
		folder, err := c.API.DownloadLogs(ctx, c.Call, req.Cluster, id, req.Folder, c.live)
		if err != nil {
			return nil, err
		}
		folders[strconv.Itoa(id)] = folder
	}
	return folders, nil
}
