package gateway

import (
	"context"
	"encoding/json"
	"errors"
	"io"
	"slices"
	"time"

	"github.com/aloft-run/aloft/internal/api"
	"github.com/aloft-run/aloft/internal/base/errcode"
	"github.com/aloft-run/aloft/internal/session"
)

// wait is a wait for managed jobs to end. Its result is their statuses, of which there are none if a job does not exist.
type wait struct {
	IDs []int `json:"ids"`
	// Task is an index or a name, and goes with one job.
	Task     string    `json:"task,omitempty"`
	Deadline time.Time `json:"deadline,omitzero"`
}

type waitRequest struct {
	IDs     []int          `json:"ids"`
	Name    string         `json:"name"`
	Task    string         `json:"task"`
	Timeout *time.Duration `json:"timeout"`
}

// waitJobs settles which jobs are meant, and leaves the waiting to whoever asks for the result.
func (c *call) waitJobs(ctx context.Context, req waitRequest) ([]api.JobStatus, error) {
	if (req.Name == "") == (len(req.IDs) == 0) {
		return nil, refuse(invalidf("give exactly one of name and job_id"))
	} else if req.Task != "" && len(req.IDs) > 1 {
		return nil, refuse(invalidf("task goes with a single job"))
	}
	w := &wait{IDs: req.IDs, Task: req.Task}
	if req.Timeout != nil {
		w.Deadline = time.Now().Add(*req.Timeout)
	}
	if req.Name != "" {
		server, err := c.jobsServer(ctx)
		if err != nil {
			return nil, err
		}
		latest, err := server.ManagedJobs(ctx, c.Call, api.JobQueueRequest{JobPicker: api.JobPicker{Name: req.Name}, Limit: 1}, nil)
		if len(latest.Jobs) == 0 {
			return nil, err
		}
		w.IDs = []int{latest.Jobs[0].ID}
	}
	c.ticket.Wait = w
	return nil, nil
}

var errTimedOut = errcode.WithKind(errcode.TimedOut, errors.New("the job has not ended within the timeout, and keeps running"))

// runWait returns an error for what may pass, and an outcome for what ends the request.
func (c *call) runWait(ctx context.Context, id string, w *wait) (*api.Outcome, error) {
	server, err := c.jobsServer(ctx)
	if err != nil {
		return nil, err
	}
	waiting, stop := watching(ctx, func() error {
		if now, _ := c.gateway.tickets.load(id); now != nil && now.Outcome != nil && now.Outcome.Error != nil {
			return now.Outcome.Error
		}
		return nil
	})
	defer stop()
	if !w.Deadline.IsZero() {
		waiting, stop = context.WithDeadlineCause(waiting, w.Deadline, errTimedOut)
		defer stop()
	}
	statuses, err := c.awaitStatuses(waiting, server, w)
	if err != nil && waiting.Err() != nil && ctx.Err() == nil {
		err = context.Cause(waiting)
	}
	if errcode.IsKind(err, errcode.TimedOut) { // the deadline may have passed before anyone asked
		statuses, err = c.statusesNow(ctx, server, w)
		if err == nil && slices.ContainsFunc(statuses, func(status api.JobStatus) bool { return !status.Ended() }) {
			err = errTimedOut
		}
	}
	switch {
	case errcode.IsKind(err, errcode.TimedOut), errcode.Is(err, errcode.Cancelled):
		return &api.Outcome{Error: errcode.Of(err)}, nil
	case api.IsJobNotFound(err):
		statuses = nil
	case err != nil:
		return nil, err
	}
	result, err := json.Marshal(statuses)
	return &api.Outcome{Result: result}, err
}

func (c *call) awaitStatuses(ctx context.Context, server *session.Server, w *wait) (statuses []api.JobStatus, _ error) {
	if w.Task != "" {
		return c.taskStatus(ctx, server, w, true)
	}
	results, err := server.WaitJobs(ctx, c.Call, api.WaitJobsRequest{JobPicker: api.JobPicker{IDs: w.IDs}}, io.Discard, c.live)
	for _, result := range results {
		statuses = append(statuses, result.Status)
	}
	return statuses, err
}

func (c *call) statusesNow(ctx context.Context, server *session.Server, w *wait) (statuses []api.JobStatus, _ error) {
	if w.Task != "" {
		return c.taskStatus(ctx, server, w, false)
	}
	queue, err := server.ManagedJobs(ctx, c.Call, api.JobQueueRequest{JobPicker: api.JobPicker{IDs: w.IDs}, MustMatch: true}, nil)
	for _, job := range queue.Jobs {
		statuses = append(statuses, job.Status)
	}
	return statuses, err
}

// taskStatus reads the end of the task's log, which ends when the task does.
func (c *call) taskStatus(ctx context.Context, server *session.Server, w *wait, follow bool) ([]api.JobStatus, error) {
	job, err := server.JobLogs(ctx, c.Call, api.JobLogsRequest{ID: w.IDs[0], Task: w.Task, Tail: 1, Follow: follow}, io.Discard, nil)
	return []api.JobStatus{job.Status}, err
}
