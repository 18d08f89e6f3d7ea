package queue

import (
	"context"
	"fmt"
	"io"
	"os"

	"github.com/aloft-run/aloft/internal/agent/joblog"
	"github.com/aloft-run/aloft/internal/wire"
)

// The sources of a merged log: aloft's own lines, then two for each node.
const (
	sourceWaiting = iota
	sourceStarted
	sourceFinished
	sourceNodes
)

func sourceOf(step string, node int) int {
	if step == stepSetup {
		return sourceNodes + 2*node
	}
	return sourceNodes + 2*node + 1
}

// Find returns a job and where the tail of its log starts.
func (q *Queue) Find(_ context.Context, req wire.FindJobRequest) (wire.JobLog, error) {
	q.mu.Lock()
	j, err := q.findLocked(req.ID)
	q.mu.Unlock()
	if err != nil {
		return wire.JobLog{}, err
	}
	view := q.view(j)
	if req.Tail <= 0 {
		return wire.JobLog{Job: view.job}, nil
	}
	file, err := q.readLog(j)
	if err != nil {
		return wire.JobLog{}, err
	}
	defer file.Close()
	offset, err := joblog.TailOffset(file, view.size, req.Tail)
	return wire.JobLog{Job: view.job, Offset: offset}, err
}

// ReadLog copies a job's merged log to w, and returns the job as it then is.
func (q *Queue) ReadLog(ctx context.Context, req wire.ReadLogRequest, w io.ReadWriter) (wire.Job, error) {
	q.mu.Lock()
	j, err := q.findLocked(req.ID)
	q.mu.Unlock()
	if err != nil {
		return wire.Job{}, err
	}
	file, err := q.readLog(j)
	if err != nil {
		return wire.Job{}, err
	}
	defer file.Close()

	buffer := make([]byte, 128<<10)
	for offset := req.Offset; ; {
		view := q.view(j)
		n, err := io.CopyBuffer(w, io.NewSectionReader(file, offset, max(view.size-offset, 0)), buffer)
		offset += n
		if err != nil {
			return wire.Job{}, fmt.Errorf("sending the log: %w", err)
		}
		if view.complete || !req.Follow {
			return view.job, nil
		}
		select {
		case <-view.changed:
		case <-ctx.Done():
			return wire.Job{}, context.Cause(ctx)
		}
	}
}

func (q *Queue) readLog(j *job) (*os.File, error) {
	file, err := os.Open(q.logFile(j))
	if err != nil {
		return nil, fmt.Errorf("reading the log of job %d: %w", j.ID, err)
	}
	return file, nil
}

// logView is a job and the readable part of its log, at one moment.
type logView struct {
	job      wire.Job
	size     int64
	complete bool
	changed  <-chan struct{}
}

func (q *Queue) view(j *job) logView {
	q.mu.Lock()
	defer q.mu.Unlock()
	view := logView{job: j.Job, complete: j.Released, changed: q.changed.Next()}
	if j.log != nil {
		view.size, _, view.changed = j.log.Extent()
	} else if info, err := os.Stat(q.logFile(j)); err == nil {
		view.size = info.Size()
	}
	return view
}

// Announce adds a line of aloft's own to the log of each job that has started and not ended.
func (q *Queue) Announce(line string) {
	q.mu.Lock()
	defer q.mu.Unlock()
	for _, j := range q.active {
		if j.log != nil && len(j.PIDs) > 0 {
			j.log.Again(sourceStarted, line)
		}
	}
}
