package api

import (
	"context"
	"fmt"
	"io"
	"path"
	"path/filepath"

	"github.com/aloft-run/aloft/internal/auth"
	"github.com/aloft-run/aloft/internal/base/errcode"
	"github.com/aloft-run/aloft/internal/base/event"
	"github.com/aloft-run/aloft/internal/node"
	"github.com/aloft-run/aloft/internal/wire"
)

// The types of a cluster's job queue.
type (
	// Job is a job on a cluster's queue.
	Job = wire.Job
	// JobChoice picks jobs to cancel.
	JobChoice = wire.CancelRequest
)

// The final states of a job that are not failures.
const (
	JobSucceeded = wire.Succeeded
	JobCancelled = wire.Cancelled
)

// IsJobNotFound reports whether err means that a cluster has no such job.
func IsJobNotFound(err error) bool { return errcode.Is(err, errcode.NoSuchJob) }

func onHead[T any](ctx context.Context, s *Service, call Call, name string, do func(node.Client) (T, error)) (result T, err error) {
	m, err := s.Admitter.Manager(ctx, call)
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
func (s *Service) Queue(ctx context.Context, call Call, req OnCluster, _ event.Sink) ([]Job, error) {
	return onHead(ctx, s, call, req.Cluster, func(head node.Client) ([]Job, error) { return head.Jobs(ctx) })
}

// JobRequest picks a cluster's job.
type JobRequest struct {
	OnCluster
	// JobID is 0 for the latest job.
	JobID int `json:"job_id,omitempty"`
}

// Job returns one job.
func (s *Service) Job(ctx context.Context, call Call, req JobRequest, _ event.Sink) (Job, error) {
	return onHead(ctx, s, call, req.Cluster, func(head node.Client) (Job, error) {
		found, err := head.FindJob(ctx, wire.FindJobRequest{ID: req.JobID})
		return found.Job, err
	})
}

// CancelRequest picks a cluster's jobs to cancel.
type CancelRequest struct {
	OnCluster
	JobChoice
}

// Cancel cancels jobs, and returns those that had not ended.
func (s *Service) Cancel(ctx context.Context, call Call, req CancelRequest, _ event.Sink) ([]Job, error) {
	req.UserID = call.Caller.ID
	return onHead(ctx, s, call, req.Cluster, func(head node.Client) ([]Job, error) { return head.Cancel(ctx, req.JobChoice) })
}

// LogsRequest picks a job's log.
type LogsRequest struct {
	Cluster string `json:"cluster"`
	// JobID is 0 for the latest job.
	JobID int `json:"job_id"`
	// Tail is a number of lines; 0 means all.
	Tail   int  `json:"tail,omitempty"`
	Follow bool `json:"follow,omitempty"`
	// Offset is a number of bytes to leave out, after Tail has been applied.
	Offset int64 `json:"offset,omitempty"`
}

// Advance implements Resumable.
func (r *LogsRequest) Advance(bytes int64) { r.Offset += bytes }

// Targets implements Targeted.
func (r LogsRequest) Targets() []auth.Target { return targets(auth.ClusterKind, r.Cluster) }

// Logs copies a job's log to w, and returns the job as it then is.
func (s *Service) Logs(ctx context.Context, call Call, req LogsRequest, w io.Writer, events event.Sink) (Job, error) {
	m, err := s.Admitter.Manager(ctx, call)
	if err != nil {
		return Job{}, err
	}
	if req.JobID == 0 || req.Tail > 0 {
		var found wire.JobLog
		err := m.WithHead(ctx, req.Cluster, func(head node.Client) (err error) {
			found, err = head.FindJob(ctx, wire.FindJobRequest{ID: req.JobID, Tail: req.Tail})
			return err
		})
		if err != nil {
			return Job{}, err
		}
		req.JobID, req.Tail, req.Offset = found.Job.ID, 0, found.Offset+req.Offset
		pin(w, req)
	}
	return m.Logs(ctx, req.Cluster, wire.ReadLogRequest{ID: req.JobID, Offset: req.Offset, Follow: req.Follow}, w, events)
}

// HookLogRequest picks an event of a cluster, or none for the last.
type HookLogRequest struct {
	OnCluster
	Event string `json:"event,omitempty"`
}

// HookLog copies the output of an event's hooks to w.
func (s *Service) HookLog(ctx context.Context, call Call, req HookLogRequest, w io.Writer, _ event.Sink) (None, error) {
	return onHead(ctx, s, call, req.Cluster, func(head node.Client) (None, error) {
		return None{}, head.HookLog(ctx, wire.HookEvent(req.Event), w)
	})
}

// DownloadLogs fetches a job's folder from every node that has one, into a
// folder of the same name under dir, and returns that folder.
func (c *Client) DownloadLogs(ctx context.Context, call Call, cluster string, id int, dir string, events event.Sink) (string, error) {
	job, err := c.Job(ctx, call, JobRequest{OnCluster{cluster}, id}, events)
	if err != nil {
		return "", err
	}
	found, err := c.Status(ctx, call, StatusRequest{Patterns: []string{cluster}}, nil)
	if err != nil {
		return "", err
	} else if len(found) == 0 {
		return "", fmt.Errorf("%s has been taken down", cluster)
	}
	// The name comes from the node, which must not choose where it lands.
	folder := filepath.Join(dir, filepath.Clean("/"+path.Base(job.LogDir)))
	// The head goes last, so that its files win over any of the same name.
	for index := found[0].NumNodes - 1; index >= 0; index-- {
		client, err := c.Connect(ctx, call, wire.HostName(cluster, index))
		if err == nil {
			err = client.Pull(ctx, job.LogDir, folder, receiptsDir(call), events)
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
