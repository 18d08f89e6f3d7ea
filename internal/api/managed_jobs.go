package api

import (
	"context"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/aloft-run/aloft/internal/auth"
	"github.com/aloft-run/aloft/internal/base/errcode"
	"github.com/aloft-run/aloft/internal/base/event"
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
		store.JobPending, store.JobStarting, store.JobRunning, store.JobRecovering, "WINDING_DOWN",
		store.JobCancelling, store.JobSucceeded, store.JobCancelled,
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
		return filter, errcode.Errorf(errcode.Invalid, "a request can name at most %d jobs", MaxNumJobs)
	}
	if !p.AllUsers && len(p.IDs) == 0 {
		filter.OwnerID = call.Caller.ID
	}
	if call.Needs(auth.Admin, "") != nil {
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
				t.Attempts[j].Cause, t.Attempts[j].Placement = "", redactPlacement(t.Attempts[j].Placement)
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
	filter.Statuses, filter.Unfinished = req.Statuses, req.SkipFinished
	if req.Limit > 0 {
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
	return state.HasOpenJobs(ctx, s.serverOwner(call))
}

func noSuchJob(id int) error {
	return errcode.Errorf(errcode.NoSuchJob, "there is no managed job %d; `aloft jobs queue` lists those there are", id)
}

// CancelJobsRequest picks managed jobs to cancel. With nothing set, it picks all the caller's.
type CancelJobsRequest struct {
	JobPicker
	Cancellation
}

func (r CancelJobsRequest) subject() string {
	words := []string{r.Name, r.Pool}
	for _, id := range r.IDs {
		words = append(words, strconv.Itoa(id))
	}
	if r.AllUsers {
		words = append(words, "of all users")
	}
	return strings.Join(slices.DeleteFunc(words, func(word string) bool { return word == "" }), " ")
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
		found[job.ID] = true
		if call.MayUseJob(job) != nil {
			return nil, call.MayUseJob(job)
		}
	}
	if i := slices.IndexFunc(req.IDs, func(id int) bool { return !found[id] }); i >= 0 {
		return nil, noSuchJob(req.IDs[i])
	}
	defer s.JobSignals.Asked.Broadcast()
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

// serverOwner is whose jobs this service runs: one user's, or for "" a team's.
func (s *Service) serverOwner(call Call) string {
	if s.Accounts.Hosting != nil {
		return s.Accounts.Hosting.OwnerID
	}
	return call.Caller.ID
}
