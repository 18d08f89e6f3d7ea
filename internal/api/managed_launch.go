package api

import (
	"cmp"
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/aloft-run/aloft/internal/admission"
	"github.com/aloft-run/aloft/internal/auth"
	"github.com/aloft-run/aloft/internal/base/errcode"
	"github.com/aloft-run/aloft/internal/base/event"
	"github.com/aloft-run/aloft/internal/cluster"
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

func (s *Service) checkJob(ctx context.Context, state *store.Store, call Call, req *LaunchJobRequest) error {
	switch {
	case len(req.Tasks) < 1 || len(req.Tasks) > maxJobTasks:
		return errcode.Errorf(errcode.Invalid, "a job needs from 1 to %d tasks", maxJobTasks)
	case req.NumJobs < 0 || req.NumJobs > MaxNumJobs:
		return errcode.Errorf(errcode.Invalid, "--num-jobs takes a number from 1 to %d", MaxNumJobs)
	case req.NumJobs > 1 && len(req.Sweep) > 0:
		return errcode.Errorf(errcode.Invalid, "--num-jobs cannot go with --sweep; to repeat each job, add a variable such as --sweep TRIAL=1,2")
	case req.MaxParallel < 0:
		return errcode.Errorf(errcode.Invalid, "--max-parallel takes a number from 1")
	case req.Pool != "" && (len(req.Tasks) > 1 || req.Group != nil):
		return errcode.Errorf(errcode.Invalid, "a pool runs single tasks, and not pipelines or job groups; leave out --pool")
	}
	if req.Name != "" {
		if err := cluster.CheckName(req.Name); err != nil {
			return errcode.Errorf(errcode.Invalid, "%s", strings.Replace(err.Error(), "a cluster", "a job", 1))
		}
	}
	if req.Pool != "" {
		if err := s.checkPool(ctx, state, call, req.Pool); err != nil {
			return err
		}
	}
	if err := s.completeSweep(req); err != nil {
		return err
	}
	return checkOpenJobs(ctx, state, call.Caller.ID, req.Size())
}

func checkOpenJobs(ctx context.Context, state *store.Store, ownerID string, adding int) error {
	open, err := state.CountJobs(ctx, store.JobFilter{OwnerID: ownerID, Open: true})
	if err == nil && open+adding > maxOpenJobs {
		err = errcode.Errorf(errcode.Invalid, "you have %d unfinished jobs, and the limit is %d; cancel some, or wait", open, maxOpenJobs)
	}
	return err
}

func errConfigInSource() error {
	return errcode.Errorf(errcode.Invalid, "send the task's config section under config.overrides, beside the request")
}

// admitJobTask completes one task of a request, and returns it as the admin policy would have it now.
func (s *Service) admitJobTask(
	ctx context.Context, call Call, req LaunchJobRequest, entry *JobTaskRequest, index int, files Files, events event.Sink,
) (_ LaunchRequest, err error) {
	if entry.Task == nil {
		if entry.Task, entry.YAML, err = admission.ParseOne(s.Providers(), "source", string(entry.Source)); err != nil {
			return LaunchRequest{}, err
		} else if entry.Task.Config.YAML != "" && len(req.Tasks) == 1 {
			return LaunchRequest{}, errConfigInSource()
		}
	}
	entry.Task.Name = req.taskName(entry.Task, index)
	t := entry.Task
	if req.Pool != "" {
		if t.Setup != "" || len(t.FileMounts)+len(t.Volumes) > 0 {
			events.Warnf("A job on a pool skips its own setup, file_mounts and volumes; those of the pool apply.")
		}
		t.Setup, t.FileMounts, t.Volumes = "", nil, nil
	}
	if call, err = jobs.WithTaskConfig(ctx, s.Accounts, call, entry.Task, len(req.Tasks)); err != nil {
		return LaunchRequest{}, err
	}
	admitted := entry.launchRequest()
	m, err := s.admit(ctx, call, &admitted, files, admission.Action{Name: "jobs.launch"})
	if err != nil {
		return admitted, err
	}
	if err := req.Sweep.CheckTask(admitted.Task); err != nil {
		return admitted, errcode.Errorf(errcode.Invalid, "%v", err)
	}
	if err := s.admitResults(ctx, call, req.Pool, entry.Task, admitted.Task); err != nil {
		return admitted, err
	}
	if err := admitDeadline(ctx, m, req, entry.Task, admitted.launch(files)); err != nil {
		return admitted, err
	}
	return admitted, s.checkJobTask(req, admitted.Task, index)
}

// checkJobTask refuses what a managed job cannot honour in one of its tasks.
func (s *Service) checkJobTask(req LaunchJobRequest, t *task.Task, index int) (err error) {
	switch {
	case t.Schedule != nil && index > 0:
		err = errcode.Errorf(errcode.Invalid, "a schedule repeats all the tasks of a job; give it to the first, and not to %s", t.Name)
	case t.Preemptible && req.Pool != "":
		err = errcode.Errorf(errcode.Invalid, "cannot honour preemptible on a pool, whose workers keep their GPUs anyway; remove it")
	case t.BurstAfter != nil && req.Pool != "":
		err = errcode.Errorf(errcode.Invalid, "cannot honour burst_after on a pool, whose jobs run only on its workers; remove it")
	case t.Autostop.WaitsForGPU():
		err = errcode.Errorf(errcode.Invalid,
			"cannot honour `wait_for: gpu` in a managed job, whose machines go when it ends; job_recovery.hang_timeout restarts one that hangs")
	case !t.HasJob():
		err = errcode.Errorf(errcode.Invalid, "the task %s has nothing to run; give it a run section", t.Name)
	case t.Service != nil || t.Pool != nil:
		err = errcode.Errorf(errcode.Invalid,
			"the task %s has a service or pool section; remove it, or use `aloft serve up` or `aloft jobs pool apply`", t.Name)
	case t.EventCallback != "" && s.Accounts.IsTeam():
		err = errcode.Errorf(errcode.Invalid, "%v", jobs.ErrCallbackOnTeam)
	case t.APIServerAccess != nil && *t.APIServerAccess && !s.Accounts.IsTeam():
		err = errcode.Errorf(errcode.Invalid,
			"only a team's server can honour api_server_access, as a job could not reach this one; remove it, or run `aloft api login`")
	}
	return err
}
