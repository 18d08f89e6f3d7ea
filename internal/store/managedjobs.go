package store

import (
	"context"
	"database/sql"
	"encoding/json"
	"errors"
	"fmt"
)

// ErrStale means that a job's epoch has moved on, as another controller has taken it.
var ErrStale = errors.New("another controller has taken the job")

// ErrDamaged means that a job's record cannot be read.
var ErrDamaged = errors.New("the record of a job is damaged")

const jobColumns = `epoch, retried_by, cancel, record`

func (s *Store) scanJob(rows *sql.Rows) (*ManagedJob, error) {
	var epoch, retriedBy int
	var cancel, record sql.RawBytes
	if err := rows.Scan(&epoch, &retriedBy, &cancel, &record); err != nil {
		return nil, err
	}
	j := &ManagedJob{}
	if err := json.Unmarshal(record, j); err != nil {
		return nil, fmt.Errorf("%w: %w", ErrDamaged, err)
	}
	for i := range j.Tasks {
		j.Tasks[i].YAML = s.unsealForDisplay(j.Submission, j.Tasks[i].YAML)
	}
	for i := range j.Values {
		j.Values[i].Value = s.unsealForDisplay(j.Submission, j.Values[i].Value)
	}
	j.Epoch, j.RetriedBy, j.Cancel = epoch, retriedBy, cancellation(cancel)
	return j, nil
}

func cancellation(text []byte) (how *Cancellation) {
	if len(text) > 0 && json.Unmarshal(text, &how) != nil {
		return &Cancellation{}
	}
	return how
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
		`UPDATE managed_jobs SET epoch = $3, status = $4, worker = $5, done_at = $6, record = $7, held = $8
		WHERE id = $1 AND epoch = $2`, j.ID, epoch, j.Epoch, string(j.Status()), j.worker(), millis(j.Done), s.jobRecord(*j), j.Held)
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
	}, `SELECT id, worker, status FROM managed_jobs WHERE done_at = 0 AND pool = $1 AND NOT held`, pool)
	return waiting, held, err
}

// ClustersManagedBy lists the clusters with that ManagedBy.
func (s *Store) ClustersManagedBy(ctx context.Context, manager string) ([]*Cluster, error) {
	return collect(ctx, s, "listing clusters", s.scanCluster, `SELECT `+clusterColumns+` FROM clusters WHERE managed_by = $1`, manager)
}
