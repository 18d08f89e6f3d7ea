package store

import (
	"context"
	"database/sql"
	"errors"
	"slices"
	"time"
)

// ErrRetried means that a job has a retry already.
var ErrRetried = errors.New("another command has just retried one of the jobs")

// AddJobs is AddSubmission for NumJobs jobs that differ only in rank.
func (s *Store) AddJobs(ctx context.Context, j ManagedJob, payload []byte, requestID string) error {
	jobs := slices.Repeat([]ManagedJob{j}, j.NumJobs)
	for rank := range jobs {
		jobs[rank].Rank = rank
	}
	return s.AddSubmission(ctx, jobs, payload, requestID, "")
}

// AddSubmission writes the submission that the jobs name, and the jobs, all or nothing. It does nothing if the submission is known.
// If a server's request makes the submission, and has been cancelled, it returns a *CancelledError. It may return ErrRetried.
// The jobs' token, if they have one, becomes live with them.
func (s *Store) AddSubmission(ctx context.Context, jobs []ManagedJob, payload []byte, requestID, tokenID string) error {
	if err := s.CheckRoom(); err != nil {
		return err
	}
	id := jobs[0].Submission
	sealed, err := s.sealWork("submission/"+id, payload)
	if err != nil {
		return err
	}
	errKnown := errors.New("the submission is known")
	var cancelled bool
	var cause string
	err = s.transact(ctx, "recording the job", func(tx *sql.Tx) error {
		// The update locks the request's row, so a cancellation either comes before this or finds the jobs.
		err := tx.QueryRowContext(ctx, `UPDATE requests SET cancelled = cancelled WHERE id = $1 RETURNING cancelled, cancel_cause`, requestID).
			Scan(&cancelled, &cause)
		if cancelled || err != nil && !errors.Is(err, sql.ErrNoRows) {
			return err
		}
		err = execOne(ctx, tx, errKnown, `INSERT INTO job_submissions (id, payload) VALUES ($1, $2) ON CONFLICT DO NOTHING`, id, sealed)
		if err == nil && tokenID != "" {
			_, err = tx.ExecContext(ctx, `UPDATE tokens SET expires_at = ancestors_expire_at WHERE id = $1`, tokenID)
		}
		if err != nil {
			return err
		}
		first, err := takeJobIDs(ctx, tx, len(jobs))
		for i := 0; i < len(jobs) && err == nil; i++ {
			err = s.insertJob(ctx, tx, first+i, jobs[i])
		}
		return err
	})
	if cancelled {
		return &CancelledError{cause}
	} else if errors.Is(err, errKnown) {
		return nil
	}
	return err
}

// takeJobIDs returns the first of some consecutive IDs.
func takeJobIDs(ctx context.Context, tx *sql.Tx, count int) (int, error) {
	var last int
	err := tx.QueryRowContext(ctx, `UPDATE managed_job_counter SET last_id = last_id + $1 RETURNING last_id`, count).Scan(&last)
	return last - count + 1, err
}

func (s *Store) insertJob(ctx context.Context, tx *sql.Tx, id int, j ManagedJob) error {
	j.ID = id
	_, err := tx.ExecContext(ctx, `INSERT INTO managed_jobs (id, submission, realm, owner_id, workspace, name, pool, worker, priority,
		status, epoch, cancel, done_at, held, is_schedule, record)
		VALUES ($1, $2, $3, $4, $5, $6, $7, '', $8, $9, 0, '', 0, $10, $11, $12)`,
		storable([]any{j.ID, j.Submission, j.ServerOwner, j.OwnerID, j.Workspace, j.Name, j.Pool, j.Priority, string(j.Status()),
			j.Held, j.Schedule != nil, s.jobRecord(j)})...)
	if err != nil || j.RetryOf == 0 {
		return err
	}
	return execOne(ctx, tx, ErrRetried, `UPDATE managed_jobs SET retried_by = $2 WHERE id = $1 AND retried_by = 0`, j.RetryOf, id)
}

// AddRun saves a schedule that has moved on to its next time, and adds the run for the time before, both or neither.
// That is why no time runs twice. It appends the run's ID to the schedule's Runs. Like SaveJob it may return ErrStale,
// and it does so too if someone has asked to cancel the schedule.
func (s *Store) AddRun(ctx context.Context, schedule *ManagedJob, run ManagedJob) error {
	earlier := slices.Clip(schedule.Schedule.Runs)
	return s.transact(ctx, "adding the schedule's run", func(tx *sql.Tx) error {
		id, err := takeJobIDs(ctx, tx, 1)
		if err != nil {
			return err
		}
		schedule.Schedule.Runs = append(earlier, id) //nolint:gocritic // the transaction may be repeated
		err = execOne(ctx, tx, ErrStale, `UPDATE managed_jobs SET record = $3 WHERE id = $1 AND epoch = $2 AND cancel = ''`,
			schedule.ID, schedule.Epoch, s.jobRecord(*schedule))
		if err != nil {
			return err
		}
		return s.insertJob(ctx, tx, id, run)
	})
}

// SubmittedJobs lists the IDs of a submission's jobs.
func (s *Store) SubmittedJobs(ctx context.Context, submission string) ([]int, error) {
	return collect(ctx, s, "listing jobs", column[int], `SELECT id FROM managed_jobs WHERE submission = $1 ORDER BY id`, submission)
}

// Submission returns what AddSubmission was given, or ErrNotFound after DropSubmission.
func (s *Store) Submission(ctx context.Context, id string) ([]byte, error) {
	sealed, err := one(ctx, s, "reading the job's task", column[[]byte],
		`SELECT payload FROM job_submissions WHERE id = $1 AND LENGTH(payload) > 0`, id)
	if err != nil {
		return nil, err
	}
	return s.Unseal("submission/"+id, sealed)
}

// IsSubmissionDone reports whether all the jobs of a submission are done.
func (s *Store) IsSubmissionDone(ctx context.Context, submission string) (bool, error) {
	left, err := collect(ctx, s, "listing jobs", column[int], `SELECT id FROM managed_jobs WHERE submission = $1 AND done_at = 0 LIMIT 1`,
		submission)
	return len(left) == 0 && err == nil, err
}

// RetryWindow is how long a job that did not succeed can be retried. It is never for ever, as the job's secrets are kept as long.
func RetryWindow(logRetention time.Duration) time.Duration {
	const longest = 7 * 24 * time.Hour
	if logRetention < 0 {
		return longest
	}
	return min(logRetention, longest)
}

const (
	// isRetryable holds for a submission with a job that did not succeed, has no retry, and was done after $1.
	isRetryable = `EXISTS (SELECT 1 FROM managed_jobs WHERE submission = job_submissions.id AND done_at > $1
		AND retried_by = 0 AND (status = 'CANCELLED' OR status LIKE 'FAILED%'))`
	doneSubmissions = `SELECT id FROM job_submissions WHERE LENGTH(payload) > 0 AND NOT (closed AND ` + isRetryable + `)
		AND NOT EXISTS (SELECT 1 FROM managed_jobs WHERE submission = job_submissions.id AND done_at = 0)`
)

// DoneSubmissions lists the submissions whose jobs are all done, and which are yet to be closed or are no longer worth keeping.
func (s *Store) DoneSubmissions(ctx context.Context, retryableSince time.Time) ([]string, error) {
	return collect(ctx, s, "listing submissions", column[string], doneSubmissions, millis(retryableSince))
}

// CloseSubmission records that a submission's token has been revoked, and reports whether one of its jobs can still be retried.
func (s *Store) CloseSubmission(ctx context.Context, id string, retryableSince time.Time) (retryable bool, err error) {
	rows, err := s.exec(ctx, "closing the job's submission", `UPDATE job_submissions SET closed = TRUE WHERE `+isRetryable+` AND id = $2`,
		millis(retryableSince), id)
	return rows > 0, err
}

// DropSubmission forgets a submission's payload, and so its secrets.
func (s *Store) DropSubmission(ctx context.Context, id string) error {
	_, err := s.exec(ctx, "forgetting the job's task", `UPDATE job_submissions SET payload = '' WHERE id = $1`, id)
	return err
}
