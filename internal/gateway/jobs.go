package gateway

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"strconv"

	"github.com/aloft-run/aloft/internal/api"
	"github.com/aloft-run/aloft/internal/api/listing"
	"github.com/aloft-run/aloft/internal/base/errcode"
	"github.com/aloft-run/aloft/internal/controller"
	"github.com/aloft-run/aloft/internal/session"
	"github.com/aloft-run/aloft/internal/task"
)

type launchJobRequest struct {
	Tasks       document   `json:"tasks"`
	Name        string     `json:"name"`
	Pool        string     `json:"pool"`
	NumJobs     *int       `json:"num_jobs"`
	Sweep       task.Sweep `json:"sweep"`
	MaxParallel *int       `json:"max_parallel"`
	After       []int      `json:"after"`
}

func (r launchJobRequest) check() error {
	switch {
	case r.NumJobs != nil && (*r.NumJobs < 1 || *r.NumJobs > api.MaxNumJobs):
		return invalidf("num_jobs takes a number from 1 to %d", api.MaxNumJobs)
	case r.NumJobs != nil && *r.NumJobs > 1 && len(r.Sweep) > 0:
		return invalidf("num_jobs cannot go with sweep; to repeat each job, sweep a variable such as TRIAL")
	case r.MaxParallel != nil && *r.MaxParallel < 1:
		return invalidf("max_parallel takes a number from 1")
	}
	if err := r.Sweep.Check(); err != nil {
		return invalidf("%v", err)
	}
	return nil
}

func (c *call) loadJob(ctx context.Context, asked launchJobRequest) (req api.LaunchJobRequest, _ error) {
	if err := asked.check(); err != nil {
		return req, err
	}
	file, err := c.parse(asked.Tasks, task.Overrides{Name: asked.Name}, asked.Sweep)
	if err != nil {
		return req, err
	}
	for _, t := range file.Tasks {
		if err := asked.Sweep.CheckTask(t.Task); err != nil {
			return req, invalidf("%v", err)
		}
	}
	if err := c.AddCredentials(ctx, file); err != nil {
		return req, err
	}
	req = api.LaunchJobRequest{
		Name: cmp.Or(asked.Name, file.Name), Group: file.Group, Pool: asked.Pool, After: api.JobPicker{IDs: asked.After},
		NumJobs: *cmp.Or(asked.NumJobs, new(1)), MaxParallel: *cmp.Or(asked.MaxParallel, new(0)),
		GitCommit: session.LookUpCommit(ctx, file.Tasks[0].Workdir.Path)(),
	}
	req.SetTasks(file)
	if c.Remote != nil {
		req.Endpoint = c.Remote.Endpoint()
	}
	if len(file.Tasks) == 1 {
		err = c.connect(file.Tasks[0].Config)
	}
	return req, err
}

func (c *call) launchJob(ctx context.Context, asked launchJobRequest) (api.None, error) {
	req, err := c.loadJob(ctx, asked)
	if err != nil {
		return api.None{}, refuse(err)
	}
	server, err := c.serverForNewWork(ctx, controller.Jobs)
	// A job that could run nowhere fails here, as it does on the command line.
	for i := 0; i < len(req.Tasks) && req.Pool == "" && err == nil; i++ {
		_, err = c.planTask(ctx, server.Client, req.Tasks[i])
	}
	if err == nil {
		c.WarnOfDeadline(server, req.Tasks[0].Task, c.live)
		_, err = server.LaunchJob(ctx, c.Call, api.JobSubmission{LaunchJobRequest: req}, c.files(), c.live)
	}
	return api.None{}, err
}

type launchedJobs struct {
	IDs []int `json:"ids"`
	// Controller is the name that the user's controller has, or would have if it were on a cluster.
	Controller string `json:"controller"`
}

func (c *call) completeJobLaunch(result json.RawMessage) (launchedJobs, error) {
	jobs := launchedJobs{Controller: controller.Jobs.ClusterName(c.Call.Caller.ID)}
	return jobs, json.Unmarshal(result, &jobs.IDs)
}

func (c *call) jobsServer(ctx context.Context) (*session.Server, error) {
	return c.Jobs(ctx, c.Call, controller.StartIfStopped)
}

type jobQueueRequest struct {
	api.JobQueueRequest
	// View says how the program wants the list sorted and cut. It goes with the result, which any program may ask for.
	View json.RawMessage `json:"view"`
}

type jobQueue struct {
	Tasks []listing.ManagedTask `json:"tasks"`
	View  json.RawMessage       `json:"view"`
	// Total is counted only for a view.
	Total int `json:"total"`
}

func (c *call) managedJobs(ctx context.Context, req jobQueueRequest) (jobQueue, error) {
	server, err := c.jobsServer(ctx)
	if err != nil {
		return jobQueue{}, err
	}
	req.WithTotal = req.View != nil
	found, err := server.ManagedJobs(ctx, c.Call, req.JobQueueRequest, c.record)
	if req.IDs != nil && len(req.IDs) == 0 { // to the server, no IDs means all
		found.Jobs = nil
	}
	return jobQueue{listing.ManagedTasks(found.Jobs), req.View, found.Total}, err
}

type cancelJobsRequest struct {
	api.CancelJobsRequest
	All bool `json:"all"`
}

func (c *call) cancelJobs(ctx context.Context, req cancelJobsRequest) (api.None, error) {
	ways := []bool{req.Name != "", len(req.IDs) > 0, req.Pool != "", req.All || req.AllUsers}
	if len(slices.DeleteFunc(ways, func(isGiven bool) bool { return !isGiven })) != 1 {
		return api.None{}, refuse(invalidf("give exactly one of name, job_ids, pool, and all or all_users"))
	}
	server, err := c.jobsServer(ctx)
	if err == nil {
		_, err = server.CancelJobs(ctx, c.Call, req.CancelJobsRequest, c.record)
	}
	return api.None{}, err
}

func (c *call) retryJobs(ctx context.Context, req api.RetryJobsRequest) ([]api.JobRetry, error) {
	if !req.IsSpecific() {
		return nil, refuse(invalidf("give job_ids or name"))
	}
	server, err := c.Jobs(ctx, c.Call, controller.StartAndUpgrade)
	if err == nil && server.Endpoint == "" { // only a server can run them
		server, err = c.Background(ctx)
	}
	if err != nil {
		return nil, err
	}
	return server.RetryJobs(ctx, c.Call, req, c.record)
}

// jobLogs returns the status of the job, or of its task if one is picked.
func (c *call) jobLogs(ctx context.Context, req api.JobLogsRequest) (api.JobStatus, error) {
	server, err := c.jobsServer(ctx)
	if err != nil {
		return "", err
	}
	job, err := server.JobLogs(ctx, c.Call, req, c.output, c.live)
	for _, t := range job.Tasks {
		if t.Status.Failed() && t.Details != "" && !req.Controller {
			c.live.Warnf("%s is %s: %s", t.Name, t.Status, t.Details)
		}
	}
	return job.Status, err
}

type downloadJobLogsRequest struct {
	api.JobLogsRequest
	Folder string `json:"folder"`
}

func (c *call) downloadJobLogs(ctx context.Context, req downloadJobLogsRequest) (map[int]string, error) {
	server, err := c.jobsServer(ctx)
	if err != nil {
		return nil, err
	}
	id, folder, err := server.DownloadJobLogs(ctx, c.Call, req.JobLogsRequest, req.Folder)
	return map[int]string{id: folder}, err
}

func (c *call) artifacts(ctx context.Context, req api.ArtifactsRequest) ([]api.Artifact, error) {
	server, err := c.jobsServer(ctx)
	if err != nil {
		return nil, err
	}
	list, err := server.JobArtifacts(ctx, c.Call, req, c.live)
	if list.More {
		return nil, errcode.Errorf(errcode.TooLarge, "job %d has over %d artifacts there; give a narrower path", req.ID, len(list.Files))
	}
	return list.Files, err
}

type downloadArtifactsRequest struct {
	api.ArtifactsRequest
	Destination string `json:"destination"`
	// InFolder puts them in a folder inside the destination, which is named by the job's ID.
	InFolder bool `json:"in_folder"`
}

// downloadArtifacts returns how many files it has fetched.
func (c *call) downloadArtifacts(ctx context.Context, req downloadArtifactsRequest) (int, error) {
	server, err := c.jobsServer(ctx)
	if err != nil {
		return 0, err
	}
	fetch := api.Fetch{ArtifactsRequest: req.ArtifactsRequest, Destination: req.Destination}
	if req.InFolder {
		fetch.Folder = strconv.Itoa(req.ID)
	}
	got, err := server.FetchArtifacts(ctx, c.Call, fetch, c.live)
	if err != nil {
		return 0, fmt.Errorf("fetching the artifacts of job %d: %w", req.ID, err)
	}
	return got.Files, nil
}
