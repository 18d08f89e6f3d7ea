package queue

import (
	"context"
	"errors"
	"fmt"
	"io"
	"path/filepath"
	"slices"

	"github.com/aloft-run/aloft/internal/base/atomicfile"
	"github.com/aloft-run/aloft/internal/wire"
)

// An outcome carries the end of its log, and shorter ones for the other jobs of a pool's worker. All must fit in a megabyte.
const (
	outcomeLog      = 256 << 10
	otherOutcomes   = 64
	otherOutcomeLog = 4 << 10
)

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
	isEarlier := func(other *job) bool { return other.ID < j.ID && other.Spec.Attempt.Series == series }
	return series != "" && slices.ContainsFunc(q.active, isEarlier)
}

// Revoke implements wire.Revoke.
func (q *Queue) Revoke(_ context.Context, req wire.Revocation) (wire.None, error) {
	q.mu.Lock()
	defer q.mu.Unlock()
	a := req.Attempt
	for _, j := range q.active {
		if j.Spec.Attempt == a && !j.Status.Ended() {
			j.Grace = req.Grace
		}
	}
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

// Outcome describes the jobs whose latest attempt is over, newest first. It is nil if there is none.
func (q *Queue) Outcome() (outcome *wire.Outcome, failure error) {
	q.mu.Lock()
	var ended []*job
	seen := map[string]bool{"": true}
	for _, j := range slices.Backward(q.jobs) {
		if series := j.Spec.Attempt.Series; !seen[series] && len(ended) <= otherOutcomes {
			seen[series] = true
			if j.Released {
				ended = append(ended, j)
			}
		}
	}
	q.mu.Unlock()
	if len(ended) == 0 {
		return nil, nil
	}
	outcome, failure = q.outcomeOf(ended[0], outcomeLog)
	for _, j := range ended[1:] {
		other, err := q.outcomeOf(j, otherOutcomeLog)
		outcome.Others, failure = append(outcome.Others, *other), errors.Join(failure, err)
	}
	return outcome, failure
}

// outcomeOf returns an outcome even if it cannot read the log.
func (q *Queue) outcomeOf(j *job, logBytes int64) (*wire.Outcome, error) {
	view := q.view(j)
	outcome := &wire.Outcome{Attempt: j.Spec.Attempt, Job: view.job, Offset: max(0, view.size-logBytes)}
	file, err := q.readLog(j)
	if err != nil {
		return outcome, err
	}
	defer file.Close()
	if outcome.Log, err = io.ReadAll(io.NewSectionReader(file, outcome.Offset, logBytes)); err != nil {
		return outcome, fmt.Errorf("reading the log of job %d: %w", j.ID, err)
	}
	return outcome, nil
}
