package api

import (
	"context"
	"io"
	"slices"

	"github.com/aloft-run/aloft/internal/base/errcode"
	"github.com/aloft-run/aloft/internal/base/event"
	"github.com/aloft-run/aloft/internal/jobs"
	"github.com/aloft-run/aloft/internal/store"
)

// WaitJobsRequest picks managed jobs to wait for. With no ID and no glob, it picks those of the latest launch that passes it.
// Unless it has IDs, a job that has been retried gives way to its retry.
type WaitJobsRequest struct{ JobPicker }

// JobResult is how a managed job ended.
type JobResult struct {
	ID     int       `json:"id"`
	Name   string    `json:"name"`
	Status JobStatus `json:"status"`
	// Details says why it did not succeed.
	Details string `json:"details,omitempty"`
}

// WaitJobs returns once managed jobs have ended. It writes nothing to w, and is a stream so that it goes on
// waiting for the same jobs after a lost connection.
func (s *Service) WaitJobs(ctx context.Context, call Call, req WaitJobsRequest, w io.Writer, events event.Sink) ([]JobResult, error) {
	state, err := s.Store(ctx)
	if err != nil {
		return nil, err
	}
	found, err := req.awaited(ctx, state, call)
	if err != nil {
		return nil, err
	}
	ids := idsOf(slices.DeleteFunc(found, func(job store.JobSummary) bool { return job.IsSchedule }))
	if len(ids) == 0 {
		return nil, errcode.Errorf(errcode.Invalid, "a schedule never ends by itself; wait for one of its runs, which `aloft jobs queue` lists")
	}
	records, err := usableJobs(ctx, state, call, ids)
	if err != nil {
		return nil, err
	}
	if len(ids) <= MaxNumJobs {
		pin(w, WaitJobsRequest{JobPicker{IDs: ids}})
	}
	if slices.ContainsFunc(records, func(job *store.ManagedJob) bool { return !job.Status().Ended() }) {
		events.Notef("Waiting for %s.", jobs.Describe(store.RangesOf(ids)))
	}
	reader := jobs.Reader{Store: state, Signals: &s.JobSignals}
	results := make([]JobResult, len(records))
	for i, job := range records {
		if !job.Status().Ended() {
			if job, err = reader.AwaitEnd(ctx, job.ID); err != nil {
				return nil, err
			}
		}
		results[i] = JobResult{ID: job.ID, Name: job.Name, Status: job.Status()}
		if job.Status() != store.JobSucceeded {
			at := slices.IndexFunc(job.Tasks, func(t store.JobTask) bool { return t.Status == results[i].Status })
			results[i].Details = job.Tasks[at].Details
		}
	}
	return results, nil
}

func (r WaitJobsRequest) awaited(ctx context.Context, state *store.Store, call Call) ([]store.JobSummary, error) {
	found, err := r.pick(ctx, state, call)
	switch {
	case err != nil || r.HasIDs():
		return found, err
	case r.HasGlob():
		return latestRetries(ctx, state, store.RangesOf(idsOf(found)))
	case len(found) == 0:
		return nil, errNoJobs()
	}
	job, err := state.Job(ctx, found[0].ID)
	for err == nil && job.RetryOf != 0 {
		job, err = state.Job(ctx, job.RetryOf)
	}
	if err != nil {
		return nil, err
	}
	ids := []int{job.ID}
	if job.ScheduledBy == 0 { // all the runs of a schedule are one submission
		if ids, err = state.SubmittedJobs(ctx, job.Submission); err != nil {
			return nil, err
		}
	}
	return latestRetries(ctx, state, store.RangesOf(ids))
}

func errNoJobs() error {
	return errcode.Errorf(errcode.NoSuchJob, "you have no managed jobs; `aloft jobs launch` starts one")
}
