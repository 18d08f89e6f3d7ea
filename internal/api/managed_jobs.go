package api

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/aloft-run/aloft/internal/base/event"
	"github.com/aloft-run/aloft/internal/store"
)

// The types of managed jobs.
type (
	// ManagedJob is a job with its tasks, and each of their attempts.
	ManagedJob = store.ManagedJob
	// JobTask is one task of a managed job.
	JobTask = store.JobTask
	// JobValue is the value of one variable of a sweep.
	JobValue = store.JobValue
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

// JobQueueRequest picks managed jobs to list.
type JobQueueRequest struct {
	JobPicker
	Statuses     []JobStatus `json:"statuses,omitempty"`
	SkipFinished bool        `json:"skip_finished,omitempty"`
	// Limit is 0 for all.
	Limit int `json:"limit,omitempty"`
	// WithSchedules adds the open schedules that the limit would leave out.
	WithSchedules bool `json:"with_schedules,omitempty"`
	// MustMatch makes it an error if an ID, a range or the name matches no job in any state.
	MustMatch bool `json:"must_match,omitempty"`
}

// QueuedJob is a managed job with what follows from its record. Costs are in USD.
type QueuedJob struct {
	ManagedJob
	Status JobStatus `json:"status"`
	Cost   float64   `json:"cost"`
	// AttemptCosts has, for each task, the cost of each of its attempts.
	AttemptCosts [][]float64 `json:"attempt_costs"`
	// Position is its place among all the waiting jobs, from 1, or 0 if it does not wait in the queue. Reason says what it waits for.
	Position int    `json:"position,omitempty"`
	Reason   string `json:"reason,omitempty"`
}

func queued(call Call, job *ManagedJob) QueuedJob {
	q, now := QueuedJob{ManagedJob: *job, Status: job.Status(), AttemptCosts: make([][]float64, len(job.Tasks))}, time.Now()
	if !call.Owns(job.OwnerID) {
		q.Values = nil
	}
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
			redactResults(t)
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
	records, err := req.list(ctx, state, call)
	queue := JobQueue{Jobs: []QueuedJob{}, More: req.Limit > 0 && len(records) > req.Limit}
	if queue.More {
		records = records[:req.Limit]
	}
	if queue.More && req.WithSchedules && !req.IsSpecific() {
		filter := req.filter(call)
		filter.Schedules, filter.Statuses, filter.Limit = true, req.Statuses, req.Limit
		filter.Ranges = IDRanges{{First: 1, Last: records[len(records)-1].ID - 1}}
		var older []*ManagedJob
		older, err = state.Jobs(ctx, filter)
		records = append(records, older...)
	}
	for _, job := range records {
		queue.Jobs = append(queue.Jobs, queued(call, job))
	}
	return queue, cmp.Or(err, addPositions(ctx, state, queue.Jobs))
}

// list returns the newest records, and one more than the limit if there are that many.
func (r JobQueueRequest) list(ctx context.Context, state *store.Store, call Call) ([]*ManagedJob, error) {
	if !r.IsSpecific() {
		filter := r.filter(call)
		filter.Statuses, filter.Unfinished = r.Statuses, r.SkipFinished
		if r.Limit > 0 {
			filter.Limit = r.Limit + 1
		}
		return state.Jobs(ctx, filter)
	}
	find := r.find
	if r.MustMatch {
		find = r.pick
	}
	found, err := find(ctx, state, call)
	if err != nil {
		return nil, err
	}
	found = slices.DeleteFunc(found, func(job store.JobSummary) bool {
		return r.SkipFinished && job.Status.Ended() || len(r.Statuses) > 0 && !slices.Contains(r.Statuses, job.Status)
	})
	if r.Limit > 0 && len(found) > r.Limit {
		found = found[:r.Limit+1]
	}
	return state.JobsIn(ctx, store.RangesOf(idsOf(found)))
}

// HasOpenJobs reports whether any managed job needs this service's controller.
func (s *Service) HasOpenJobs(ctx context.Context, call Call, _ None, _ event.Sink) (bool, error) {
	state, err := s.Store(ctx)
	if err != nil {
		return false, err
	}
	return state.HasOpenJobs(ctx, s.serverOwner(call))
}

// serverOwner is whose jobs this service runs: one user's, or for "" a team's.
func (s *Service) serverOwner(call Call) string {
	if s.Accounts.Hosting != nil {
		return s.Accounts.Hosting.OwnerID
	}
	return call.Caller.ID
}
