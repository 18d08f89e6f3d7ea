package api

import (
	"cmp"
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"time"

	"github.com/aloft-run/aloft/internal/admission"
	"github.com/aloft-run/aloft/internal/auth"
	"github.com/aloft-run/aloft/internal/base/event"
	"github.com/aloft-run/aloft/internal/config"
	"github.com/aloft-run/aloft/internal/controller"
	"github.com/aloft-run/aloft/internal/jobs"
	"github.com/aloft-run/aloft/internal/store"
	"github.com/aloft-run/aloft/internal/task"
)

const (
	maxJobTasks = 256
	// MaxNumJobs bounds the jobs of one submission.
	MaxNumJobs = task.MaxSweepSize
	// maxOpenJobs bounds one user's jobs that are not done.
	maxOpenJobs = 50_000
	// shownYAML is how much of a task's text each job's record keeps for display.
	shownYAML = 16 << 10
	// shownValue is the same for each of a sweep's values.
	shownValue = 512
)

// JobTaskRequest is one task of a managed job. Its fields mean what they do in LaunchRequest.
type JobTaskRequest struct {
	Task   *task.Task  `json:"task,omitempty"`
	Source task.Secret `json:"source,omitempty"`
	YAML   string      `json:"yaml,omitempty"`
}

func (r JobTaskRequest) launchRequest() LaunchRequest {
	return LaunchRequest{Task: r.Task, Source: r.Source, YAML: r.YAML}
}

// ForCluster returns the request that plans the task's cluster.
func (r JobTaskRequest) ForCluster() LaunchRequest {
	req := r.launchRequest()
	req.ForJob = true
	return req
}

// LaunchJobRequest is a managed job: one task, a pipeline, or with Group a job group.
type LaunchJobRequest struct {
	Name  string           `json:"name,omitempty"`
	Tasks []JobTaskRequest `json:"tasks"`
	Group *task.Group      `json:"group,omitempty"`
	// Pool runs it on a worker of that pool.
	Pool string `json:"pool,omitempty"`
	// NumJobs runs it that many times. Sweep runs it once for each point of a grid, and with Variants is as in task.File.
	NumJobs  int                `json:"num_jobs,omitempty"`
	Sweep    task.Sweep         `json:"sweep,omitempty"`
	Variants [][]JobTaskRequest `json:"variants,omitempty"`
	// MaxParallel bounds how many of those jobs run at once. It is 0 for no bound.
	MaxParallel int `json:"max_parallel,omitempty"`
	// After picks the jobs that must succeed first.
	After     JobPicker `json:"after,omitzero"`
	GitCommit string    `json:"git_commit,omitempty"`
	// Endpoint is where the job reaches this server, unless api_server.public_url says.
	Endpoint string `json:"endpoint,omitempty"`
}

// jobName is the name that the job gets, unless an admin policy renames its task.
func (r LaunchJobRequest) jobName(providers config.Providers) string {
	if r.Name != "" || len(r.Tasks) == 0 {
		return r.Name
	}
	first := r.Tasks[0].Task
	if first == nil {
		first, _, _ = admission.ParseOne(providers, "source", string(r.Tasks[0].Source)) // one that does not parse makes no job
	}
	return r.taskName(cmp.Or(first, &task.Task{}), 0)
}

func (r LaunchJobRequest) taskName(t *task.Task, index int) string {
	if len(r.Tasks) > 1 {
		return cmp.Or(t.Name, fmt.Sprintf("%s-%d", cmp.Or(r.Name, "task"), index))
	}
	return cmp.Or(t.Name, r.Name, "task")
}

// JobSubmission is LaunchJobRequest with its files.
type JobSubmission struct{ LaunchJobRequest }

// Tasks implements Uploading. Of a task's files, a pool takes only the workdir.
func (r JobSubmission) Tasks() (all []*task.Task) {
	for _, entry := range r.entries() {
		if t := entry.Task; t != nil && r.Pool != "" {
			all = append(all, &task.Task{Workdir: t.Workdir, Secrets: t.Secrets})
		} else {
			all = append(all, t)
		}
	}
	return all
}

// Targets implements Targeted. A pool takes jobs only from its owner and admins, as they can read all that it was given.
func (r JobSubmission) Targets() []auth.Target {
	if r.Pool == "" {
		return nil
	}
	return targets(auth.ServiceKind, r.Pool)
}

func (r JobSubmission) subject() string { return r.Name }

// LaunchJob records a managed job, and returns its IDs: one, or one for each of NumJobs or each point of its sweep.
func (s *Service) LaunchJob(ctx context.Context, call Call, submitted JobSubmission, files Files, events event.Sink) ([]int, error) {
	state, err := s.Store(ctx)
	if err != nil {
		return nil, err
	}
	req := submitted.LaunchJobRequest
	// A server that dies runs the request again, which must find the jobs that it has made.
	id := hash(call.Caller.ID + "/" + cmp.Or(call.RequestID, rand.Text()))[:24]
	if ids, err := state.SubmittedJobs(ctx, id); len(ids) > 0 || err != nil {
		return ids, err
	}
	if err := s.checkJob(ctx, state, call, &req); err != nil {
		return nil, err
	}
	after, err := prerequisites(ctx, state, call, req.After)
	if err != nil {
		return nil, err
	}
	job := store.ManagedJob{
		Name: req.Name, Submission: id, NumJobs: req.Size(), Submitted: time.Now(), GitCommit: req.GitCommit, Group: req.Group != nil,
		ServerOwner: s.serverOwner(call), OwnerID: call.Caller.ID, OwnerName: call.Caller.Name,
		Workspace: call.Config.ActiveWorkspace(), Pool: req.Pool, MaxParallel: req.MaxParallel, Limits: s.ownLimits(call),
	}
	sub := jobs.Submission{GitCommit: req.GitCommit, Sweep: req.Sweep, Endpoint: cmp.Or(call.Config.Server.PublicURL, req.Endpoint)}
	if sub.Caller, err = s.Accounts.SaveCaller(ctx, call); err != nil {
		return nil, err
	}
	wantsAccess, warnings := false, events
	var schedule *store.JobSchedule
	tasks, stored := make([][]store.JobTask, 1+len(req.Variants)), make([][]jobs.SubmittedTask, 1+len(req.Variants))
	for v, entries := range req.variants() {
		var together []*task.Task
		for index := range entries {
			admitted, err := s.admitJobTask(ctx, call, req, &entries[index], index, files, warnings)
			if err != nil {
				return nil, err
			}
			t := admitted.Task
			together = append(together, t)
			if req.Group == nil {
				together = together[len(together)-1:]
			}
			if err := checkCouldFit(call, together...); err != nil && req.Pool == "" {
				return nil, err
			}
			stored[v] = append(stored[v], jobs.SubmittedTask(entries[index]))
			job.Name, wantsAccess = cmp.Or(job.Name, t.Name), wantsAccess || jobs.WantsServerAccess(t)
			tasks[v] = append(tasks[v], jobs.NewTask(t, admitted.YAML, req.Group))
			if priority := t.Resources[0].Priority; v+index == 0 || priority > job.Priority {
				job.Priority = priority
			}
			schedule = cmp.Or(schedule, jobs.NewSchedule(t))
		}
		warnings = nil // each variant would repeat them
	}
	if err := cmp.Or(checkPriority(call, job.Priority), s.checkQueueRules(ctx, call)); err != nil {
		return nil, err
	}
	sub.Tasks, sub.Variants = stored[0], stored[1:]
	records, err := jobsOf(req, job, tasks, after, schedule)
	if err != nil {
		return nil, err
	}

	noteUnusedBucket(call, controller.Jobs, events)
	if sub.Files, err = s.Uploads.Keep(ctx, call.Caller, jobs.FilesHolder(id), JobSubmission{req}.Tasks(), files); err != nil {
		return nil, errors.Join(err, s.Uploads.Release(context.WithoutCancel(ctx), jobs.FilesHolder(id)))
	}
	return s.submit(ctx, state, call, records, sub, s.Accounts.IsTeam() && wantsAccess && sub.Endpoint != "")
}

// submit records a submission whose files are kept, and returns the IDs of its jobs. If it cannot, it lets go of the files.
func (s *Service) submit(
	ctx context.Context, state *store.Store, call Call, records []store.ManagedJob, sub jobs.Submission, withToken bool,
) (_ []int, err error) {
	first := &records[0]
	var token auth.MintedToken
	if withToken {
		grant := auth.Grant{UserID: first.OwnerID, Label: "managed job " + first.Name, ForJob: true, Lineage: call.Origin.Lineage}
		token, err = s.Accounts.Mint(ctx, grant)
		sub.Token = &jobs.ServerToken{ID: token.ID, Secret: token.Secret}
	}
	// Interrupted from here on, the caller could not know whether there is a job.
	ctx = context.WithoutCancel(ctx)
	if err == nil {
		payload, _ := json.Marshal(sub) // plain structs always encode
		err = state.AddSubmission(ctx, records, payload, call.RequestID, token.ID)
	}
	ids, listErr := state.SubmittedJobs(ctx, first.Submission)
	s.JobSignals.Asked.Broadcast()
	if listErr == nil && len(ids) == 0 { // no job's end would release them
		err = errors.Join(err, s.submissions(state).Release(ctx, first.Submission, sub))
	}
	return ids, errors.Join(err, listErr)
}

func (s *Service) submissions(state *store.Store) jobs.StoredSubmissions {
	return jobs.StoredSubmissions{Admitter: s.Admitter, Store: state}
}
