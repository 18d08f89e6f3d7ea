package store

import (
	"context"
	"database/sql"
	"fmt"
	"slices"
	"strings"
)

// MaxRanges bounds the ranges of one filter, as SQLite bounds the depth of an expression.
const MaxRanges = 500

// JobFilter picks jobs. A field that is not set picks all.
type JobFilter struct {
	IDs                 []int
	Ranges              IDRanges
	OwnerID, Name, Pool string
	Submission          string
	Workspaces          []string
	Statuses            []JobStatus
	// Unfinished leaves out the jobs that have ended. Open leaves them out only once they are cleaned up too.
	Unfinished, Open bool
	// Schedules leaves only the schedules that are open.
	Schedules bool
	// WithBuckets leaves only the jobs whose clusters have been given a bucket.
	WithBuckets bool
	Limit       int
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
	for column, value := range map[string]string{"owner_id": f.OwnerID, "name": f.Name, "pool": f.Pool, "submission": f.Submission} {
		if value != "" {
			among(column, value)
		}
	}
	among("id", boxed(f.IDs)...)
	among("workspace", boxed(f.Workspaces)...)
	among("status", boxed(f.Statuses)...)
	if len(f.Ranges) > 0 {
		conditions = append(conditions, "("+strings.Join(f.Ranges.conditions(), " OR ")+")")
	}
	if f.Unfinished {
		among("status", boxed([]JobStatus{JobPending, JobStarting, JobRunning, JobRecovering, JobCancelling})...)
	}
	if f.WithBuckets {
		conditions = append(conditions, `record LIKE '%"buckets":%'`) // in a string of the JSON, the quotes would be escaped
	}
	if f.Schedules {
		conditions = append(conditions, "is_schedule")
	}
	if f.Unfinished || f.Open || f.Schedules {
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

func listJobs[T any](ctx context.Context, s *Store, f JobFilter, columns string, scan func(*sql.Rows) (T, error)) ([]T, error) {
	from, args := f.where()
	query := `SELECT ` + columns + from + ` ORDER BY id DESC`
	if f.Limit > 0 {
		query += fmt.Sprintf(" LIMIT %d", f.Limit)
	}
	return collect(ctx, s, "listing jobs", scan, query, args...)
}

// Jobs lists records, newest first.
func (s *Store) Jobs(ctx context.Context, f JobFilter) ([]*ManagedJob, error) {
	return listJobs(ctx, s, f, jobColumns, s.scanJob)
}

// CountJobs counts the records that pass a filter, whatever its limit.
func (s *Store) CountJobs(ctx context.Context, f JobFilter) (int, error) {
	from, args := f.where()
	return one(ctx, s, "counting jobs", column[int], `SELECT COUNT(*)`+from, args...)
}

// JobSummary is what can be known of a job without decoding its record.
type JobSummary struct {
	ID         int
	Name       string
	Status     JobStatus
	IsSchedule bool
	RetriedBy  int
	// IsOpen means that the job is not done. One that has ended may still have machines.
	IsOpen bool
}

// JobSummaries is Jobs for a caller that needs little of many.
func (s *Store) JobSummaries(ctx context.Context, f JobFilter) ([]JobSummary, error) {
	return listJobs(ctx, s, f, `id, name, status, is_schedule, retried_by, done_at = 0`, func(rows *sql.Rows) (j JobSummary, err error) {
		err = rows.Scan(&j.ID, &j.Name, &j.Status, &j.IsSchedule, &j.RetriedBy, &j.IsOpen)
		return j, err
	})
}

// JobsIn lists the records in any number of ranges that are in order, newest first.
func (s *Store) JobsIn(ctx context.Context, ranges IDRanges) ([]*ManagedJob, error) {
	return inRanges(ctx, ranges, s.Jobs)
}

// JobSummariesIn is JobsIn for summaries.
func (s *Store) JobSummariesIn(ctx context.Context, ranges IDRanges) ([]JobSummary, error) {
	return inRanges(ctx, ranges, s.JobSummaries)
}

func inRanges[T any](ctx context.Context, ranges IDRanges, list func(context.Context, JobFilter) ([]T, error)) (all []T, _ error) {
	for _, some := range slices.Backward(slices.Collect(slices.Chunk(ranges, MaxRanges))) {
		found, err := list(ctx, JobFilter{Ranges: some})
		if err != nil {
			return nil, err
		}
		all = append(all, found...)
	}
	return all, nil
}
