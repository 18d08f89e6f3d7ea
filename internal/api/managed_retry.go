package api

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/aloft-run/aloft/internal/base/errcode"
	"github.com/aloft-run/aloft/internal/base/event"
	"github.com/aloft-run/aloft/internal/jobs"
	"github.com/aloft-run/aloft/internal/store"
)

// RetryJobsRequest picks managed jobs to run again: those of the picker's that failed or were cancelled, and have no retry yet.
type RetryJobsRequest struct {
	JobPicker
	// Failed leaves out the jobs that someone cancelled.
	Failed bool `json:"failed,omitempty"`
	// DryRun only says which jobs would be retried.
	DryRun bool `json:"dry_run,omitempty"`
}

// JobRetry pairs a job with the new job that runs it again. In a dry run, NewID is 0.
type JobRetry struct {
	ID    int `json:"id"`
	NewID int `json:"new_id,omitempty"`
}

// RetryJobs runs jobs again as new jobs, with the files, values, secrets and config that they were submitted with.
// The retries of one submission's jobs are a submission of their own, with a token of their own.
func (s *Service) RetryJobs(ctx context.Context, call Call, req RetryJobsRequest, events event.Sink) (retries []JobRetry, _ error) {
	state, err := s.Store(ctx)
	if err != nil {
		return nil, err
	}
	picked, err := req.retryable(ctx, state, call, events)
	if err != nil {
		return nil, err
	}
	// Submissions go oldest first, so a job's prerequisites have their retries by the time that it is retried.
	planned := map[int]bool{}
	var obstacles []error
	for _, batch := range bySubmission(picked) {
		made, err := s.retrySubmission(ctx, state, call, batch, planned, req.DryRun)
		if errcode.Is(err, errcode.Invalid) {
			obstacles = append(obstacles, fmt.Errorf("cannot retry %s: %w", jobs.Describe(store.RangesOf(recordIDs(batch))), err))
			continue
		} else if err != nil {
			return retries, err
		}
		for i, job := range batch {
			planned[job.ID], retries = true, append(retries, JobRetry{job.ID, made[i]})
		}
	}
	if len(retries) == 0 {
		return nil, errcode.Errorf(errcode.Invalid, "%v", errors.Join(obstacles[:min(len(obstacles), 10)]...))
	}
	for _, obstacle := range obstacles {
		events.Warnf("%v", obstacle)
	}
	return retries, nil
}

// retryable returns the picked jobs that call for a retry, oldest first. It fails if there is none.
func (r RetryJobsRequest) retryable(ctx context.Context, state *store.Store, call Call, events event.Sink) ([]*store.ManagedJob, error) {
	found, err := r.pick(ctx, state, call)
	if err != nil {
		return nil, err
	}
	found = slices.DeleteFunc(found, func(job store.JobSummary) bool {
		switch named := slices.Contains(r.IDs, job.ID); {
		case job.RetriedBy == 0 && job.Status.Ended() && job.Status != store.JobSucceeded:
			return false
		case named && job.RetriedBy != 0:
			events.Notef("Job %d has a retry already, job %d.", job.ID, job.RetriedBy)
		case named:
			events.Notef("Job %d is %s, and is not retried.", job.ID, job.Status)
		}
		return true
	})
	records, err := usableJobs(ctx, state, call, idsOf(found))
	records = slices.DeleteFunc(records, func(job *store.ManagedJob) bool {
		if lostPrerequisite := job.Held && job.Cancel == nil; lostPrerequisite || job.Status().Failed() {
			return false
		}
		// Cancelling is the only way to end a schedule, so a name or a range does not start one again.
		return r.Failed || job.Schedule != nil && !slices.Contains(r.IDs, job.ID)
	})
	which := "failed or was cancelled"
	if r.Failed {
		which = "failed"
	}
	switch {
	case err != nil:
		return nil, err
	case len(records) == 0:
		return nil, errcode.Errorf(errcode.NoSuchJob, "there is nothing to retry: no job that %s is left among those", which)
	case len(records) > MaxNumJobs:
		return nil, errcode.Errorf(errcode.Invalid, "that is %d jobs, and one command retries at most %d; pick a range", len(records), MaxNumJobs)
	}
	return records, nil
}

func bySubmission(records []*store.ManagedJob) (batches [][]*store.ManagedJob) {
	index := map[string]int{}
	for _, job := range records {
		if _, seen := index[job.Submission]; !seen {
			index[job.Submission], batches = len(batches), append(batches, nil)
		}
		batches[index[job.Submission]] = append(batches[index[job.Submission]], job)
	}
	return batches
}

func recordIDs(records []*store.ManagedJob) []int {
	return convertAll(records, func(job *store.ManagedJob) int { return job.ID })
}

// retrySubmission retries some jobs of one submission, and returns the new IDs. An obstacle to just these jobs is errcode.Invalid.
func (s *Service) retrySubmission(
	ctx context.Context, state *store.Store, call Call, batch []*store.ManagedJob, planned map[int]bool, dryRun bool,
) ([]int, error) {
	first := batch[0]
	sub, err := s.submissions(state).Read(ctx, first.Submission)
	if is[*jobs.RefusedError](err) {
		return nil, errcode.Errorf(errcode.Invalid, "the task and its files are no longer kept; launch it anew")
	} else if err != nil {
		return nil, err
	}
	if err := checkPriority(call, first.Priority); err != nil { // the bound may have been lowered since
		return nil, errcode.Errorf(errcode.Invalid, "%v", err)
	}
	if due := first.Tasks[0].Rules.DueAt; !due.IsZero() && time.Now().After(due) {
		return nil, errcode.Errorf(errcode.Invalid, "its deadline has passed; launch it anew")
	}
	id, now := hash(first.OwnerID + "/" + rand.Text())[:24], time.Now()
	retries := make([]store.ManagedJob, len(batch))
	var after IDRanges
	// The runs of a schedule come after nothing, and its other jobs all come after the same.
	if at := slices.IndexFunc(batch, func(job *store.ManagedJob) bool { return len(job.After) > 0 }); at >= 0 {
		if after, err = retriedPrerequisites(ctx, state, batch[at].After, planned); err != nil {
			return nil, err
		}
	}
	for i, job := range batch {
		retries[i] = job.Again(now)
		retries[i].Submission, retries[i].ServerOwner, retries[i].RetryOf = id, s.serverOwner(call), job.ID
		if err := jobs.Hold(&retries[i], after, job.Schedule); err != nil {
			return nil, errcode.Errorf(errcode.Invalid, "%v", err)
		}
	}
	if first.Pool != "" {
		if err := s.checkPool(ctx, state, call, first.Pool); errcode.Is(err, errcode.NotFound) {
			return nil, errcode.Errorf(errcode.Invalid, "%v", err)
		} else if err != nil {
			return nil, err
		}
	}
	if err := checkOpenJobs(ctx, state, first.OwnerID, len(batch)); err != nil || dryRun {
		return make([]int, len(batch)), err
	}
	owner, wantsToken := Caller{ID: first.OwnerID}, sub.Token != nil
	sub.Token = nil // it is the first submission's to revoke
	files, err := s.Uploads.Open(ctx, owner, sub.Files)
	if err == nil {
		_, err = s.Uploads.Keep(ctx, owner, jobs.FilesHolder(id), nil, files)
	}
	if err != nil {
		return nil, errors.Join(err, s.Uploads.Release(context.WithoutCancel(ctx), jobs.FilesHolder(id)))
	}
	made, err := s.submit(ctx, state, call, retries, sub, wantsToken)
	if errors.Is(err, store.ErrRetried) {
		err = errcode.Errorf(errcode.Invalid, "%v; run this one again for the rest", store.ErrRetried)
	}
	return made, err
}

// retriedPrerequisites returns what a retry waits for: the jobs that its original came after, or their latest retries.
func retriedPrerequisites(ctx context.Context, state *store.Store, after IDRanges, planned map[int]bool) (IDRanges, error) {
	latest, err := latestRetries(ctx, state, after)
	for _, job := range latest {
		if job.Status.Ended() && job.Status != store.JobSucceeded && !planned[job.ID] {
			return nil, errcode.Errorf(errcode.Invalid, "job %d must succeed first, and is %s; retry that too", job.ID, job.Status)
		}
	}
	return store.RangesOf(idsOf(latest)), err
}
