package queue

import (
	"context"
	"slices"
	"time"

	"github.com/aloft-run/aloft/internal/wire"
)

// cancelWait is how long Cancel waits for processes to end. Most do at once.
const cancelWait = 3 * time.Second

// Cancel cancels the jobs that the request picks, and returns those that had not ended.
// A job's resources go to the next one only when all its processes are gone.
func (q *Queue) Cancel(ctx context.Context, req wire.CancelRequest) ([]wire.Job, error) {
	q.mu.Lock()
	picked, err := q.pickLocked(req)
	cancelled := make([]wire.Job, len(picked))
	for i, j := range picked {
		q.cancelLocked(j)
		cancelled[i] = j.Job
	}
	q.scheduleLocked()
	q.mu.Unlock()

	ctx, stop := context.WithTimeout(ctx, cancelWait)
	defer stop()
	q.await(ctx, func() bool { return !slices.ContainsFunc(picked, func(j *job) bool { return !j.Released }) })
	return cancelled, err
}

func (q *Queue) cancelLocked(j *job) {
	j.Status, j.Ended = wire.Cancelled, time.Now()
	q.saveLocked(j)
	if j.cancel != nil {
		j.cancel()
	} else {
		j.log, _ = q.openLog(j)
		q.releaseLocked(j, outcome{})
	}
}

func (q *Queue) pickLocked(req wire.CancelRequest) ([]*job, error) {
	for _, id := range req.IDs {
		if _, err := q.findLocked(id); err != nil {
			return nil, err
		}
	}
	var picked []*job
	for _, j := range slices.Backward(q.active) {
		mine := j.UserID == req.UserID
		switch {
		case j.Status.Ended():
		case req.AllUsers, req.All && mine, slices.Contains(req.IDs, j.ID):
			picked = append(picked, j)
		case !req.All && len(req.IDs) == 0 && mine && j.Status != wire.Pending:
			return []*job{j}, nil
		}
	}
	slices.Reverse(picked)
	return picked, nil
}
