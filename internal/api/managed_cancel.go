package api

import (
	"context"
	"errors"
	"slices"

	"github.com/aloft-run/aloft/internal/base/errcode"
	"github.com/aloft-run/aloft/internal/base/event"
	"github.com/aloft-run/aloft/internal/store"
)

// CancelJobsRequest picks managed jobs to cancel. With nothing set, it picks all the caller's.
type CancelJobsRequest struct {
	JobPicker
	Cancellation
	// withdrew means that the request has cancelled a submission, whose jobs will never be on record.
	withdrew bool
}

// CancelJobs asks the controller to end jobs, and returns the IDs of those that had not ended, or whose machines keep_failed held.
func (s *Service) CancelJobs(ctx context.Context, call Call, req CancelJobsRequest, events event.Sink) (ids []int, err error) {
	state, err := s.Store(ctx)
	if err != nil {
		return nil, err
	}
	found, err := req.pick(ctx, state, call)
	if err == nil && len(found) == 0 && req.Pool != "" {
		if _, err = state.Service(ctx, req.Pool); errors.Is(err, store.ErrNotFound) {
			err = errcode.Errorf(errcode.NoSuchJob, "there is no pool %q; `aloft jobs pool status` lists those there are", req.Pool)
		}
	}
	if err != nil && (!req.withdrew || !errcode.Is(err, errcode.NoSuchJob)) {
		return nil, err
	}
	found = slices.DeleteFunc(found, func(job store.JobSummary) bool { return !job.IsOpen && !slices.Contains(req.IDs, job.ID) })
	records, err := usableJobs(ctx, state, call, idsOf(found))
	if err != nil {
		return nil, err
	}
	defer s.JobSignals.Asked.Broadcast()
	// The newest go first, so that none that waits takes the place of one just cancelled.
	for _, job := range slices.Backward(records) {
		if status := job.Status(); status.Ended() && !job.KeepsMachines() {
			if slices.Contains(req.IDs, job.ID) {
				events.Notef("Job %d has ended already: %s.", job.ID, status)
			}
		} else if err := state.CancelJob(ctx, job.ID, store.Cancellation(req.Cancellation)); err != nil {
			return ids, err
		} else {
			ids = append(ids, job.ID)
		}
	}
	slices.Reverse(ids)
	return ids, nil
}
