package queue

import (
	"context"
	"fmt"
	"io"
	"path/filepath"
	"slices"

	"github.com/aloft-run/aloft/internal/base/atomicfile"
	"github.com/aloft-run/aloft/internal/wire"
)

// outcomeLog is how much of a log's end an outcome carries.
const outcomeLog = 256 << 10

func (q *Queue) revokedFile() string { return filepath.Join(q.dir, "revoked") }

// loadEpochs finds the lowest epoch that each series may still start.
func (q *Queue) loadEpochs() {
	q.revoked, _ = atomicfile.ReadJSON[[]wire.Attempt](q.revokedFile()) // absent until the first
	q.epochs = map[string]int{}
	for _, a := range q.revoked {
		q.epochs[a.Series] = max(q.epochs[a.Series], a.Epoch+1)
	}
	for _, j := range q.jobs {
		if a := j.Spec.Attempt; a.Series != "" {
			q.epochs[a.Series] = max(q.epochs[a.Series], a.Epoch+1)
		}
	}
}

// supersedeLocked ends the attempts of a series up to the given one, which can then not be submitted.
func (q *Queue) supersedeLocked(a wire.Attempt) {
	if a.Series == "" {
		return
	}
	q.epochs[a.Series] = max(q.epochs[a.Series], a.Epoch+1)
	for _, j := range slices.Clone(q.active) {
		if other := j.Spec.Attempt; other.Series == a.Series && other.Epoch <= a.Epoch && !j.Status.Ended() {
			q.cancelLocked(j)
		}
	}
}

// followsLocked reports whether an earlier attempt of a job's series still has processes.
func (q *Queue) followsLocked(j *job) bool {
	series := j.Spec.Attempt.Series
	return series != "" && slices.ContainsFunc(q.active, func(other *job) bool { return other.ID < j.ID && other.Spec.Attempt.Series == series })
}

// Revoke implements wire.Revoke.
func (q *Queue) Revoke(_ context.Context, a wire.Attempt) (wire.None, error) {
	q.mu.Lock()
	defer q.mu.Unlock()
	known := q.epochs[a.Series] > a.Epoch
	q.supersedeLocked(a)
	q.scheduleLocked()
	if !known {
		q.revoked, q.revokedUnsaved = append(q.revoked, a), true
	}
	if !q.revokedUnsaved {
		return wire.None{}, nil
	}
	err := atomicfile.WriteJSON(q.revokedFile(), q.revoked)
	q.revokedUnsaved = err != nil
	return wire.None{}, err
}

// Outcome describes the latest attempt if it is over, and is otherwise nil.
func (q *Queue) Outcome() (*wire.Outcome, error) {
	q.mu.Lock()
	var latest *job
	for _, j := range q.jobs {
		if j.Spec.Attempt.Series != "" {
			latest = j
		}
	}
	over := latest != nil && latest.Released
	q.mu.Unlock()
	if !over {
		return nil, nil
	}
	view := q.view(latest)
	outcome := &wire.Outcome{Attempt: latest.Spec.Attempt, Job: view.job, Offset: max(0, view.size-outcomeLog)}
	file, err := q.readLog(latest)
	if err != nil {
		return outcome, err
	}
	defer file.Close()
	if outcome.Log, err = io.ReadAll(io.NewSectionReader(file, outcome.Offset, outcomeLog)); err != nil {
		return outcome, fmt.Errorf("reading the log of job %d: %w", latest.ID, err)
	}
	return outcome, nil
}
