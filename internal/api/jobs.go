package api

import (
	"context"
	"io"
	"path"
	"path/filepath"

	"github.com/aloft-run/aloft/internal/event"
	"github.com/aloft-run/aloft/internal/node"
	"github.com/aloft-run/aloft/internal/wire"
)

// The types of a cluster's job queue.
type (
	// Job is a job on a cluster's queue.
	Job = wire.Job
	// CancelRequest picks jobs to cancel.
	CancelRequest = wire.CancelRequest
)

// The final states of a job that are not failures.
const (
	JobSucceeded = wire.Succeeded
	JobCancelled = wire.Cancelled
)

// IsJobNotFound reports whether err means that a cluster has no such job.
func IsJobNotFound(err error) bool { return wire.HasCode(err, wire.NoSuchJob) }

func onHead[T any](ctx context.Context, s *Service, call Call, name string, do func(node.Client) (T, error)) (result T, err error) {
	m, err := s.manager(ctx, call)
	if err != nil {
		return result, err
	}
	err = m.WithHead(ctx, name, func(head node.Client) error {
		result, err = do(head)
		return err
	})
	return result, err
}

// Queue lists a cluster's jobs, newest first.
func (s *Service) Queue(ctx context.Context, call Call, cluster string) ([]Job, error) {
	return onHead(ctx, s, call, cluster, func(head node.Client) ([]Job, error) { return head.Jobs(ctx) })
}

// Job returns one job, or for ID 0 the latest.
func (s *Service) Job(ctx context.Context, call Call, cluster string, id int) (Job, error) {
	return onHead(ctx, s, call, cluster, func(head node.Client) (Job, error) {
		found, err := head.FindJob(ctx, wire.FindJobRequest{ID: id})
		return found.Job, err
	})
}

// Cancel cancels jobs, and returns those that had not ended.
func (s *Service) Cancel(ctx context.Context, call Call, cluster string, req CancelRequest) ([]Job, error) {
	req.UserID = call.Caller.ID
	return onHead(ctx, s, call, cluster, func(head node.Client) ([]Job, error) { return head.Cancel(ctx, req) })
}

// LogsRequest picks a job's log.
type LogsRequest struct {
	Cluster string `json:"cluster"`
	// JobID is 0 for the latest job.
	JobID int `json:"job_id"`
	// Tail is a number of lines; 0 means all.
	Tail   int  `json:"tail,omitempty"`
	Follow bool `json:"follow,omitempty"`
}

// Logs copies a job's log to w, and returns the job as it then is.
func (s *Service) Logs(ctx context.Context, call Call, req LogsRequest, w io.Writer, events event.Sink) (Job, error) {
	m, err := s.manager(ctx, call)
	if err != nil {
		return Job{}, err
	}
	return m.Logs(ctx, req.Cluster, wire.FindJobRequest{ID: req.JobID, Tail: req.Tail}, req.Follow, w, events)
}

// HookLog copies the output of an event's hooks to w, or for "" that of the last event.
func (s *Service) HookLog(ctx context.Context, call Call, cluster, hookEvent string, w io.Writer) error {
	_, err := onHead(ctx, s, call, cluster, func(head node.Client) (wire.None, error) {
		return wire.None{}, head.HookLog(ctx, wire.HookEvent(hookEvent), w)
	})
	return err
}

// DownloadLogs fetches a job's folder from every node that has one, into a
// folder of the same name under dir, and returns that folder.
func (s *Service) DownloadLogs(ctx context.Context, call Call, cluster string, id int, dir string, events event.Sink) (string, error) {
	job, err := s.Job(ctx, call, cluster, id)
	if err != nil {
		return "", err
	}
	m, err := s.manager(ctx, call)
	if err != nil {
		return "", err
	}
	c, err := m.Get(ctx, cluster)
	if err != nil {
		return "", err
	}
	// The name comes from the node, which must not choose where it lands.
	folder := filepath.Join(dir, filepath.Clean("/"+path.Base(job.LogDir)))
	// The head goes last, so that its setup.log is the one that stays.
	for index := c.Request.NumNodes - 1; index >= 0; index-- {
		client, err := m.Connect(ctx, wire.HostName(cluster, index))
		if err == nil {
			err = client.Pull(ctx, job.LogDir, folder, events)
		}
		switch {
		case err != nil && index == 0:
			return "", err
		case err != nil && !wire.HasCode(err, wire.NoSuchFile):
			events.Warnf("The files of %s are missing, though run.log has its output: %v", wire.NodeName(index), err)
		}
	}
	return folder, nil
}
