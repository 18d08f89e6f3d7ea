package store

import (
	"context"
	"database/sql"
	"encoding/json"
	"errors"
	"fmt"
	"strings"
)

// ErrStale means that a job's epoch has moved on, as another controller has taken it.
var ErrStale = errors.New("another controller has taken the job")

// ErrDamaged means that a job's record cannot be read.
var ErrDamaged = errors.New("the record of a job is damaged")

const jobColumns = `epoch, cancel, record`

func (s *Store) scanJob(rows *sql.Rows) (*ManagedJob, error) {
	var epoch int
	var cancel, record sql.RawBytes
	if err := rows.Scan(&epoch, &cancel, &record); err != nil {
		return nil, err
	}
	j := &ManagedJob{}
	if err := json.Unmarshal(record, j); err != nil {
		return nil, fmt.Errorf("%w: %w", ErrDamaged, err)
	}
	for i := range j.Tasks {
		j.Tasks[i].YAML = s.unsealForDisplay(j.Submission, j.Tasks[i].YAML)
	}
	j.Epoch, j.Cancel = epoch, cancellation(cancel)
	return j, nil
}

func cancellation(text []byte) (how *Cancellation) {
	if len(text) > 0 && json.Unmarshal(text, &how) != nil {
		return &Cancellation{}
	}
	return how
}

// AddJobs writes a submission and its NumJobs jobs, all or nothing. It does nothing if the submission is known.
// If a server's request makes the submission, and has been cancelled, it returns a *CancelledError.
func (s *Store) AddJobs(ctx context.Context, j ManagedJob, payload []byte, requestID string) error {
	if err := s.CheckRoom(); err != nil {
		return err
	}
	sealed, err := s.Seal("submission/"+j.Submission, payload)
	if err != nil {
		return err
	}
	tx, err := s.db.BeginTx(ctx, nil)
	if err != nil {
		return fmt.Errorf("recording the job: %w", err)
	}
	defer func() { _ = tx.Rollback() }()
	// The update locks the request's row, so a cancellation either comes before this or finds the jobs.
	var cancelled bool
	var cause string
	err = tx.QueryRowContext(ctx, `UPDATE requests SET cancelled = cancelled WHERE id = $1 RETURNING cancelled, cancel_cause`, requestID).
		Scan(&cancelled, &cause)
	if cancelled {
		return &CancelledError{cause}
	} else if err != nil && !errors.Is(err, sql.ErrNoRows) {
		return fmt.Errorf("recording the job: %w", err)
	}
	var last int
	err = tx.QueryRowContext(ctx, `INSERT INTO job_submissions (id, payload) VALUES ($1, $2) ON CONFLICT DO NOTHING RETURNING 0`,
		j.Submission, sealed).Scan(&last)
	if errors.Is(err, sql.ErrNoRows) {
		return nil
	} else if err == nil {
		err = tx.QueryRowContext(ctx, `UPDATE managed_job_counter SET last_id = last_id + $1 RETURNING last_id`, j.NumJobs).Scan(&last)
	}
	for j.Rank = 0; j.Rank < j.NumJobs && err == nil; j.Rank++ {
		j.ID = last - j.NumJobs + 1 + j.Rank
		_, err = tx.ExecContext(ctx, `INSERT INTO managed_jobs (id, submission, realm, owner_id, workspace, name, pool, worker, priority,
			status, epoch, cancel, done_at, record)
			VALUES ($1, $2, $3, $4, $5, $6, $7, '', $8, $9, 0, '', 0, $10)`,
			storable([]any{j.ID, j.Submission, j.ServerOwner, j.OwnerID, j.Workspace, j.Name, j.Pool, j.Priority, string(j.Status()),
				s.jobRecord(j)})...)
	}
	if err == nil {
		err = tx.Commit()
	}
	if err != nil {
		return fmt.Errorf("recording the job: %w", err)
	}
	return nil
}

// SubmittedJobs lists the IDs of a submission's jobs.
func (s *Store) SubmittedJobs(ctx context.Context, submission string) ([]int, error) {
	return collect(ctx, s, "listing jobs", column[int], `SELECT id FROM managed_jobs WHERE submission = $1 ORDER BY id`, submission)
}

// Submission returns what AddJobs was given, or ErrNotFound after DropSubmission.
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

// DoneSubmissions lists the submissions that still have a payload, though all their jobs are done.
func (s *Store) DoneSubmissions(ctx context.Context) ([]string, error) {
	return collect(ctx, s, "listing submissions", column[string], `SELECT id FROM job_submissions WHERE LENGTH(payload) > 0
		AND NOT EXISTS (SELECT 1 FROM managed_jobs WHERE submission = job_submissions.id AND done_at = 0)`)
}

// DropSubmission forgets a submission's payload, and so its secrets.
func (s *Store) DropSubmission(ctx context.Context, id string) error {
	_, err := s.exec(ctx, "forgetting the job's task", `UPDATE job_submissions SET payload = '' WHERE id = $1`, id)
	return err
}

// OpenJob is a job that is not done.
type OpenJob struct {
	ID     int
	Cancel *Cancellation
}

// OpenJobs lists the open jobs with a ServerOwner, in the order in which they should start.
func (s *Store) OpenJobs(ctx context.Context, serverOwner string) ([]OpenJob, error) {
	return collect(ctx, s, "listing jobs", func(rows *sql.Rows) (j OpenJob, err error) {
		var cancel sql.RawBytes
		err = rows.Scan(&j.ID, &cancel)
		j.Cancel = cancellation(cancel)
		return j, err
	}, `SELECT id, cancel FROM managed_jobs WHERE done_at = 0 AND realm = $1 ORDER BY priority DESC, id`, serverOwner)
}

// ClaimJob raises the epoch of a job, which fences off its previous controller, and returns the job. A job that is done is ErrNotFound.
func (s *Store) ClaimJob(ctx context.Context, id int) (j *ManagedJob, err error) {
	err = s.write(ctx, func() (err error) {
		j, err = s.claimJob(ctx, id)
		return err
	})
	return j, err
}

func (s *Store) claimJob(ctx context.Context, id int) (*ManagedJob, error) {
	rows, err := s.db.QueryContext(ctx, `UPDATE managed_jobs SET epoch = epoch + 1 WHERE id = $1 AND done_at = 0 RETURNING `+jobColumns, id)
	if err != nil {
		return nil, fmt.Errorf("taking job %d: %w", id, err)
	}
	defer rows.Close()
	var j *ManagedJob
	for rows.Next() && err == nil {
		j, err = s.scanJob(rows)
	}
	if err = errors.Join(err, rows.Err()); err != nil {
		return nil, fmt.Errorf("taking job %d: %w", id, err)
	} else if j == nil {
		return nil, ErrNotFound
	}
	return j, nil
}

// SaveJob rewrites a record, but for its cancellation, if its epoch is still the given one. Otherwise it returns ErrStale.
func (s *Store) SaveJob(ctx context.Context, j *ManagedJob, epoch int) error {
	return s.execOr(ctx, ErrStale, "updating the job's record",
		`UPDATE managed_jobs SET epoch = $3, status = $4, worker = $5, done_at = $6, record = $7
		WHERE id = $1 AND epoch = $2`, j.ID, epoch, j.Epoch, string(j.Status()), j.worker(), millis(j.Done), s.jobRecord(*j))
}

// CheckJob returns ErrStale unless a job has that epoch.
func (s *Store) CheckJob(ctx context.Context, id, epoch int) error {
	now, err := one(ctx, s, "reading the job's epoch", column[int], `SELECT epoch FROM managed_jobs WHERE id = $1`, id)
	if err == nil && now != epoch {
		return ErrStale
	}
	return err
}

// CancelJob asks the controller to end a job.
func (s *Store) CancelJob(ctx context.Context, id int, how Cancellation) error {
	_, err := s.exec(ctx, "cancelling the job", `UPDATE managed_jobs SET cancel = $2 WHERE id = $1 AND done_at = 0 AND cancel = ''`,
		id, toJSON(how))
	return err
}

// CancelPoolJobs is CancelJob for all the jobs of a pool.
func (s *Store) CancelPoolJobs(ctx context.Context, pool string) error {
	_, err := s.exec(ctx, "cancelling the pool's jobs",
		`UPDATE managed_jobs SET cancel = '{}' WHERE pool = $1 AND done_at = 0 AND cancel = ''`, pool)
	return err
}

// Job returns one record, or ErrNotFound.
func (s *Store) Job(ctx context.Context, id int) (*ManagedJob, error) {
	return one(ctx, s, "reading the job's record", s.scanJob, `SELECT `+jobColumns+` FROM managed_jobs WHERE id = $1`, id)
}

// JobFilter picks jobs. A field that is not set picks all.
type JobFilter struct {
	IDs                 []int
	OwnerID, Name, Pool string
	Workspaces          []string
	Statuses            []JobStatus
	// Unfinished leaves out the jobs that have ended. Open leaves them out only once they are cleaned up too.
	Unfinished, Open bool
	Limit            int
}

func (f JobFilter) where() (string, []any) {
	conditions, args := []string{"TRUE"}, []any{}
	among := func(column string, values ...any) {
		marks := make([]string, len(values))
		for i, value := range values {
			args = append(args, value)
			marks[i] = fmt.Sprintf("$%d", len(args))
		}
		if len(values) > 0 {
			conditions = append(conditions, column+" IN ("+strings.Join(marks, ", ")+")")
		}
	}
	for column, value := range map[string]string{"owner_id": f.OwnerID, "name": f.Name, "pool": f.Pool} {
		if value != "" {
			among(column, value)
		}
	}
	among("id", boxed(f.IDs)...)
	among("workspace", boxed(f.Workspaces)...)
	among("status", boxed(f.Statuses)...)
	if f.Unfinished {
		among("status", boxed([]JobStatus{JobPending, JobStarting, JobRunning, JobRecovering, JobCancelling})...)
	}
	if f.Unfinished || f.Open {
		conditions = append(conditions, "done_at = 0")
	}
	return " FROM managed_jobs WHERE " + strings.Join(conditions, " AND "), args
}

func boxed[T any](values []T) []any {
	all := make([]any, len(values))
	for i, value := range values {
		all[i] = value
	}
	return all
}

// Jobs lists records, newest first.
func (s *Store) Jobs(ctx context.Context, f JobFilter) ([]*ManagedJob, error) {
	from, args := f.where()
	query := `SELECT ` + jobColumns + from + ` ORDER BY id DESC`
	if f.Limit > 0 {
		query += fmt.Sprintf(" LIMIT %d", f.Limit)
	}
	return collect(ctx, s, "listing jobs", s.scanJob, query, args...)
}

// CountJobs counts the records that pass a filter, whatever its limit.
func (s *Store) CountJobs(ctx context.Context, f JobFilter) (int, error) {
	from, args := f.where()
	return one(ctx, s, "counting jobs", column[int], `SELECT COUNT(*)`+from, args...)
}

// HasOpenJobs reports whether any job with a ServerOwner is not done.
func (s *Store) HasOpenJobs(ctx context.Context, serverOwner string) (bool, error) {
	found, err := collect(ctx, s, "listing jobs", column[int], `SELECT id FROM managed_jobs WHERE done_at = 0 AND realm = $1 LIMIT 1`,
		serverOwner)
	return len(found) > 0, err
}

// PoolLoad counts the jobs that wait for a pool, and lists by name the jobs on each of its clusters.
func (s *Store) PoolLoad(ctx context.Context, pool string) (waiting int, held map[string][]int, err error) {
	held = map[string][]int{}
	_, err = collect(ctx, s, "listing a pool's jobs", func(rows *sql.Rows) (id int, err error) {
		var worker string
		var status JobStatus
		err = rows.Scan(&id, &worker, &status)
		if worker != "" {
			held[worker] = append(held[worker], id)
		} else if !status.Ended() {
			waiting++
		}
		return id, err
	}, `SELECT id, worker, status FROM managed_jobs WHERE done_at = 0 AND pool = $1`, pool)
	return waiting, held, err
}

// ClustersManagedBy lists the clusters with that ManagedBy.
func (s *Store) ClustersManagedBy(ctx context.Context, manager string) ([]*Cluster, error) {
	return collect(ctx, s, "listing clusters", s.scanCluster, `SELECT `+clusterColumns+` FROM clusters WHERE managed_by = $1`, manager)
}
