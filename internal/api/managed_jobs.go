package api

import (
	"cmp"
	"context"
	"slices"

	"github.com/aloft-run/aloft/internal/base/event"
	"github.com/aloft-run/aloft/internal/store"
)

// JobStatus is the state of a managed job or of a task.
type JobStatus = store.JobStatus

// The states of a managed job that callers tell apart.
const (
	ManagedPending    = store.JobPending
	ManagedRunning    = store.JobRunning
	ManagedRecovering = store.JobRecovering
	ManagedSucceeded  = store.JobSucceeded
	ManagedCancelled  = store.JobCancelled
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
	// WithKept adds the failed jobs that SkipFinished leaves out, for as long as keep_failed holds their machines.
	WithKept bool `json:"with_kept,omitempty"`
	// MustMatch makes it an error if an ID, a range or the name matches no job in any state.
	MustMatch bool `json:"must_match,omitempty"`
	// WithTotal asks for JobQueue.Total.
	WithTotal bool `json:"with_total,omitempty"`
	// WithActivity is StatusRequest.Activity.
	WithActivity bool `json:"with_activity,omitempty"`
}

// JobQueue is the latest managed jobs, newest first.
type JobQueue struct {
	Jobs []ManagedJob `json:"jobs"`
	// More means that the limit left some out.
	More bool `json:"more,omitempty"`
	// Total counts the jobs of the caller, or with AllUsers of everyone, whatever else the request picks.
	Total int `json:"total,omitempty"`
}

// ManagedJobs lists managed jobs.
func (s *Service) ManagedJobs(ctx context.Context, call Call, req JobQueueRequest, _ event.Sink) (JobQueue, error) {
	state, err := s.Store(ctx)
	if err != nil {
		return JobQueue{}, err
	}
	records, err := req.list(ctx, state, call)
	queue := JobQueue{Jobs: []ManagedJob{}, More: req.Limit > 0 && len(records) > req.Limit}
	if queue.More {
		records = records[:req.Limit]
	}
	if queue.More && req.WithSchedules && !req.IsSpecific() {
		filter := req.filter(call)
		filter.Schedules, filter.Statuses, filter.Limit = true, req.Statuses, req.Limit
		filter.Ranges = IDRanges{{First: 1, Last: records[len(records)-1].ID - 1}}
		var older []*store.ManagedJob
		older, err = state.Jobs(ctx, filter)
		records = append(records, older...)
	}
	if err == nil && req.WithKept && req.SkipFinished && !req.IsSpecific() {
		filter := req.filter(call)
		filter.Open, filter.Statuses = true, []JobStatus{store.JobFailed, store.JobFailedSetup}
		var failed []*store.ManagedJob
		failed, err = state.Jobs(ctx, filter)
		records = append(records, slices.DeleteFunc(failed, func(job *store.ManagedJob) bool { return !job.KeepsMachines() })...)
		slices.SortFunc(records, func(a, b *store.ManagedJob) int { return cmp.Compare(b.ID, a.ID) })
	}
	if err == nil && req.WithTotal {
		queue.Total, err = state.CountJobs(ctx, JobPicker{AllUsers: req.AllUsers}.filter(call))
	}
	for _, job := range records {
		queue.Jobs = append(queue.Jobs, describeJob(call, job))
	}
	if err == nil && req.WithActivity {
		err = s.addJobActivity(ctx, call, state, queue.Jobs)
	}
	return queue, cmp.Or(err, addPositions(ctx, state, call, queue.Jobs))
}

// list returns the newest records, and one more than the limit if there are that many.
func (r JobQueueRequest) list(ctx context.Context, state *store.Store, call Call) ([]*store.ManagedJob, error) {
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
