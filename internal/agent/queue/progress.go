package queue

import (
	"context"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"time"

	"github.com/aloft-run/aloft/internal/wire"
)

// progressTail is how much of the end of a job's reports is read.
const progressTail = 64 << 10

func (q *Queue) progressFile(j *job) string { return filepath.Join(q.home, j.logDir(), "progress") }

// withProgressFile tells the ranks of a managed job where to report. Only the head's file is read, so every rank may.
func (q *Queue) withProgressFile(j *job, ranks []rank) []rank {
	for i := 0; i < len(ranks) && j.Spec.Attempt.Series != ""; i++ {
		ranks[i].spec.Env[wire.ProgressVariable] = os.DevNull
		if ranks[i].node == 0 {
			ranks[i].spec.Env[wire.ProgressVariable] = q.progressFile(j)
		}
	}
	return ranks
}

// ReadProgress implements wire.ReadProgress.
func (q *Queue) ReadProgress(_ context.Context, req wire.ProgressRequest) (p wire.Progress, _ error) {
	q.mu.Lock()
	j, err := q.findLocked(req.ID)
	if err != nil {
		q.mu.Unlock()
		return p, err
	}
	if !j.RunStarted.IsZero() {
		p.RunningFor = time.Since(j.RunStarted)
	}
	if until := time.Now().Add(req.FundedFor); req.FundedFor > 0 && until.Sub(j.FundedUntil).Abs() > time.Second {
		j.FundedUntil = until
		q.saveLocked(j)
		q.changed.Broadcast()
	}
	q.mu.Unlock()

	// A job that has written no file, or has put a pipe in its place, has reported nothing.
	file, err := os.OpenFile(q.progressFile(j), os.O_RDONLY|syscall.O_NONBLOCK, 0)
	if err != nil {
		return p, nil
	}
	defer file.Close()
	if info, err := file.Stat(); err == nil && info.Mode().IsRegular() {
		tail, from := make([]byte, min(info.Size(), progressTail)), max(0, info.Size()-progressTail)
		n, _ := file.ReadAt(tail, from) // the job may have cut it short meanwhile
		p.Lines, p.Age = string(tail[:n]), max(0, time.Since(info.ModTime()))
		if from > 0 {
			_, p.Lines, _ = strings.Cut(p.Lines, "\n")
		}
	}
	return p, nil
}

// watchBudget sends to unfunded once a job must be stopped for its budget, unless ctx ends first.
func (q *Queue) watchBudget(ctx context.Context, j *job, unfunded chan<- struct{}) {
	for {
		q.mu.Lock()
		until, changed := j.FundedUntil, q.changed.Next()
		q.mu.Unlock()
		if until.IsZero() {
			return
		}
		select {
		case <-time.After(time.Until(until) - wire.BudgetReserve):
			unfunded <- struct{}{}
			return
		case <-changed:
		case <-ctx.Done():
			return
		}
	}
}

// FundedUntil is when the budget of the latest job is spent. It is zero if that has none.
func (q *Queue) FundedUntil() time.Time {
	q.mu.Lock()
	defer q.mu.Unlock()
	if len(q.jobs) == 0 {
		return time.Time{}
	}
	return q.jobs[len(q.jobs)-1].FundedUntil
}
