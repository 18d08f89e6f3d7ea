package api

import (
	"context"
	"errors"
	"io"
	"slices"
	"strconv"
	"time"

	"github.com/aloft-run/aloft/internal/event"
	"github.com/aloft-run/aloft/internal/jobs"
	"github.com/aloft-run/aloft/internal/store"
)

// The types of managed jobs.
type (
	// ManagedJob is a job with its tasks, and each of their attempts.
	ManagedJob = store.ManagedJob
	// JobTask is one task of a managed job.
	JobTask = store.JobTask
	// JobAttempt is one try at a task.
	JobAttempt = store.JobAttempt
	// JobPlacement is the machines of an attempt.
	JobPlacement = store.Placement
	// JobStatus is the state of a managed job or of a task.
	JobStatus = store.JobStatus
	// Cancellation says how to end managed jobs.
	Cancellation = store.Cancellation
)

// The states of a managed job that callers tell apart.
const (
	ManagedPending   = store.JobPending
	ManagedRunning   = store.JobRunning
	ManagedSucceeded = store.JobSucceeded
	ManagedCancelled = store.JobCancelled
)

// JobStatuses lists SkyPilot's states, of which aloft never uses a few.
func JobStatuses() []JobStatus {
	return []JobStatus{
		store.JobPending, store.JobStarting, store.JobRunning, store.JobRecovering, "WINDING_DOWN", store.JobCancelling, store.JobSucceeded, store.JobCancelled,
		store.JobFailed, store.JobFailedSetup, store.JobFailedPrechecks, "FAILED_NO_RESOURCE", store.JobFailedController,
	}
}

// JobPicker picks managed jobs: those that pass every field that is set. Without IDs or AllUsers, they are the caller's.
type JobPicker struct {
	IDs      []int  `json:"ids,omitempty"`
	Name     string `json:"name,omitempty"`
	Pool     string `json:"pool,omitempty"`
	AllUsers bool   `json:"all_users,omitempty"`
}

func (p JobPicker) filter(call Call) (store.JobFilter, error) {
	filter := store.JobFilter{IDs: p.IDs, Name: p.Name, Pool: p.Pool}
	if len(p.IDs) > MaxNumJobs {
		return filter, errorf(Invalid, "a request can name at most %d jobs", MaxNumJobs)
	}
	if !p.AllUsers && len(p.IDs) == 0 {
		filter.OwnerID = call.Caller.ID
	}
	if call.Needs(Admin, "") != nil {
		filter.Workspaces = append([]string{""}, call.Member.Workspaces...)
	}
	return filter, nil
}

// JobQueueRequest picks managed jobs to list.
type JobQueueRequest struct {
	JobPicker
	Statuses     []JobStatus `json:"statuses,omitempty"`
	SkipFinished bool        `json:"skip_finished,omitempty"`
	// Limit is 0 for all.
	Limit int `json:"limit,omitempty"`
}

// QueuedJob is a managed job with what follows from its record. Costs are in USD.
type QueuedJob struct {
	ManagedJob
	Status JobStatus `json:"status"`
	Cost   float64   `json:"cost"`
	// AttemptCosts has, for each task, the cost of each of its attempts.
	AttemptCosts [][]float64 `json:"attempt_costs"`
}

func queued(call Call, job *ManagedJob) QueuedJob {
	q, now := QueuedJob{ManagedJob: *job, Status: job.Status(), AttemptCosts: make([][]float64, len(job.Tasks))}, time.Now()
	for i := range job.Tasks {
		t := &job.Tasks[i]
		_, cost := t.Totals(now)
		q.Cost += cost
		for j := range t.Attempts {
			q.AttemptCosts[i] = append(q.AttemptCosts[i], t.Attempts[j].Cost(now))
			if !call.Owns(job.OwnerID) {
				t.Attempts[j].Cause = ""
			}
		}
		if !call.Owns(job.OwnerID) { // others may know who holds what, and no more
			t.YAML, t.Details, t.Warning, t.Buckets, q.GitCommit = "", "", "", nil, ""
		}
	}
	return q
}

// JobQueue is the latest managed jobs, newest first.
type JobQueue struct {
	Jobs []QueuedJob `json:"jobs"`
	// More means that the limit left some out.
	More bool `json:"more,omitempty"`
}

// ManagedJobs lists managed jobs.
func (s *Service) ManagedJobs(ctx context.Context, call Call, req JobQueueRequest, _ event.Sink) (JobQueue, error) {
	state, err := s.Store(ctx)
	if err != nil {
		return JobQueue{}, err
	}
	filter, err := req.filter(call)
	if err != nil {
		return JobQueue{}, err
	}
	if filter.Statuses, filter.Unfinished = req.Statuses, req.SkipFinished; req.Limit > 0 {
		filter.Limit = req.Limit + 1
	}
	records, err := state.Jobs(ctx, filter)
	queue := JobQueue{Jobs: []QueuedJob{}, More: req.Limit > 0 && len(records) > req.Limit}
	if queue.More {
		records = records[:req.Limit]
	}
	for _, job := range records {
		queue.Jobs = append(queue.Jobs, queued(call, job))
	}
	return queue, err
}

// HasOpenJobs reports whether any managed job needs this service's controller.
func (s *Service) HasOpenJobs(ctx context.Context, call Call, _ None, _ event.Sink) (bool, error) {
	state, err := s.Store(ctx)
	if err != nil {
		return false, err
	}
	return state.HasOpenJobs(ctx, s.realm(call))
}

func noSuchJob(id int) error {
	return errorf(NoSuchJob, "there is no managed job %d; `aloft jobs queue` lists those there are", id)
}

func (c Call) mayTouchJob(job *ManagedJob) error {
	return c.mayTouch(Target{"managed job", strconv.Itoa(job.ID)}, ownership{job.OwnerID, job.Workspace})
}

// CancelJobsRequest picks managed jobs to cancel. With nothing set, it picks all the caller's.
type CancelJobsRequest struct {
	JobPicker
	Cancellation
}

// CancelJobs asks the controller to end jobs, and returns the IDs of those that had not ended.
func (s *Service) CancelJobs(ctx context.Context, call Call, req CancelJobsRequest, events event.Sink) (ids []int, err error) {
	state, err := s.Store(ctx)
	if err != nil {
		return nil, err
	}
	filter, err := req.filter(call)
	if err != nil {
		return nil, err
	}
	filter.Unfinished = len(req.IDs) == 0
	records, err := state.Jobs(ctx, filter)
	if err != nil {
		return nil, err
	}
	found := map[int]bool{}
	for _, job := range records {
		if found[job.ID] = true; call.mayTouchJob(job) != nil {
			return nil, call.mayTouchJob(job)
		}
	}
	if i := slices.IndexFunc(req.IDs, func(id int) bool { return !found[id] }); i >= 0 {
		return nil, noSuchJob(req.IDs[i])
	}
	defer s.jobSignals.Asked.Broadcast()
	// The newest go first, so that none that waits takes the place of one just cancelled.
	for _, job := range records {
		if status := job.Status(); status.Ended() {
			events.Notef("Job %d has ended already: %s.", job.ID, status)
		} else if err := state.CancelJob(ctx, job.ID, req.Cancellation); err != nil {
			return ids, err
		} else {
			ids = append(ids, job.ID)
		}
	}
	slices.Reverse(ids)
	return ids, nil
}

// JobLogsRequest picks the log of a managed job: by ID, or the caller's latest, which may have to have a Name.
type JobLogsRequest struct {
	ID   int    `json:"id,omitempty"`
	Name string `json:"name,omitempty"`
	// Task is an index or a name. Without it, the tasks' logs follow one another.
	Task string `json:"task,omitempty"`
	// Controller picks what the controller has done about the job, in place of its output.
	Controller bool `json:"controller,omitempty"`
	// Tail is a number of lines; 0 means all. From is where a stream that was cut had started.
	Tail   int            `json:"tail,omitempty"`
	From   *jobs.Position `json:"from,omitempty"`
	Follow bool           `json:"follow,omitempty"`
}

// JobLogs copies a managed job's log to w, across its recoveries, and returns the job as it
// then is. If a task was picked, the status is that task's.
func (s *Service) JobLogs(ctx context.Context, call Call, req JobLogsRequest, w io.Writer, events event.Sink) (QueuedJob, error) {
	state, err := s.Store(ctx)
	if err != nil {
		return QueuedJob{}, err
	}
	job, err := findJob(ctx, state, call, req)
	if err != nil {
		return QueuedJob{}, err
	}
	first, last := 0, len(job.Tasks)-1
	if req.Task != "" {
		index, err := strconv.Atoi(req.Task)
		if err != nil {
			index = slices.IndexFunc(job.Tasks, func(t JobTask) bool { return t.Name == req.Task })
		}
		if index < 0 || index > last {
			return QueuedJob{}, errorf(NoSuchJob, "job %d has no task %s; `aloft jobs queue` lists its tasks", job.ID, req.Task)
		}
		first, last = index, index
	}
	reader, from := jobs.Reader{Store: state, Signals: &s.jobSignals}, jobs.Position{Task: first}
	if req.From != nil && req.From.Task >= first {
		from = *req.From
	} else if req.Tail > 0 && !req.Controller {
		if from, err = reader.Tail(ctx, job, first, last, req.Tail); err != nil {
			return QueuedJob{}, err
		}
	}
	if retention := call.Config.Server.JobLogRetention; !job.Done.IsZero() && retention >= 0 && time.Since(job.Done) > retention {
		events.Warnf("The logs of job %d may be gone, as they are kept for %s.", job.ID, retention)
	}
	req.ID, req.From = job.ID, &from
	if pin(w, req); req.Controller {
		job, err = reader.CopyEvents(ctx, job.ID, req.Tail, req.Follow, w)
	} else {
		job, err = reader.Copy(ctx, job.ID, from, last, req.Follow, w, events)
	}
	if err != nil {
		return QueuedJob{}, err
	}
	result := queued(call, job)
	if req.Task != "" {
		result.Status = job.Tasks[first].Status
	}
	return result, nil
}

func findJob(ctx context.Context, state *store.Store, call Call, req JobLogsRequest) (*ManagedJob, error) {
	if req.ID != 0 {
		job, err := state.Job(ctx, req.ID)
		if errors.Is(err, store.ErrNotFound) {
			return nil, noSuchJob(req.ID)
		} else if err != nil {
			return nil, err
		}
		return job, call.mayTouchJob(job)
	}
	latest, err := state.Jobs(ctx, store.JobFilter{OwnerID: call.Caller.ID, Name: req.Name, Limit: 1})
	switch {
	case err != nil:
		return nil, err
	case len(latest) == 0 && req.Name != "":
		return nil, errorf(NoSuchJob, "you have no managed job named %q; `aloft jobs queue` lists yours", req.Name)
	case len(latest) == 0:
		return nil, errorf(NoSuchJob, "you have no managed jobs; `aloft jobs launch` starts one")
	}
	return latest[0], call.mayTouchJob(latest[0])
}
