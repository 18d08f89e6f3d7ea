package store

import (
	"context"
	"database/sql"
	"fmt"
	"time"

	"github.com/aloft-run/aloft/internal/base/event"
)

// LogID names the log of one attempt.
type LogID struct{ Job, Epoch int }

// LogChunk is a part of a log. Chunks may overlap, if two controllers wrote them, and may have gaps between them.
type LogChunk struct {
	Offset int64
	Data   []byte
}

func (id LogID) purpose() string { return fmt.Sprintf("log/%d/%d", id.Job, id.Epoch) }

const insertLogChunk = `INSERT INTO managed_job_logs (job_id, epoch, start_at, end_at, data)
	VALUES ($1, $2, $3, $4, $5) ON CONFLICT DO NOTHING`

// AppendLog keeps a chunk. It is sealed, as a job may print anything. A chunk for which
// there is no room becomes a gap, because a job must be watched and ended whatever it prints.
func (s *Store) AppendLog(ctx context.Context, id LogID, chunk LogChunk) error {
	end := chunk.Offset + int64(len(chunk.Data))
	sealed, err := s.Seal(id.purpose(), chunk.Data)
	if err == nil && chunk.Offset == 0 {
		err = s.trimEarlierLogs(ctx, id.Job)
	}
	var fits bool
	if err == nil {
		fits, err = s.makeLogRoom(ctx, id, chunk)
	}
	if err == nil && fits {
		_, err = s.exec(ctx, "keeping the job's log", insertLogChunk, id.Job, id.Epoch, chunk.Offset, end, sealed)
	}
	if err == nil && !fits || IsFull(err) {
		return s.markLogGap(BestEffort(ctx, func() {}), id, end)
	}
	return err
}

// LogSize is the offset at which a log ends.
func (s *Store) LogSize(ctx context.Context, id LogID) (int64, error) {
	return one(ctx, s, "reading the job's log", column[int64],
		`SELECT COALESCE(MAX(end_at), 0) FROM managed_job_logs WHERE job_id = $1 AND epoch = $2`, id.Job, id.Epoch)
}

// TrimLog drops the chunks that end by an offset.
func (s *Store) TrimLog(ctx context.Context, id LogID, offset int64) error {
	_, err := s.exec(ctx, "trimming the job's log", `DELETE FROM managed_job_logs WHERE job_id = $1 AND epoch = $2 AND end_at <= $3`, id.Job, id.Epoch, offset)
	return err
}

// LogAfter returns the first few chunks that end after an offset.
func (s *Store) LogAfter(ctx context.Context, id LogID, offset int64) ([]LogChunk, error) {
	return s.chunks(ctx, id, `end_at > $3 ORDER BY end_at`, offset)
}

// LogBefore returns the last few chunks that end by an offset, latest first.
func (s *Store) LogBefore(ctx context.Context, id LogID, offset int64) ([]LogChunk, error) {
	return s.chunks(ctx, id, `end_at <= $3 ORDER BY end_at DESC`, offset)
}

func (s *Store) chunks(ctx context.Context, id LogID, which string, offset int64) ([]LogChunk, error) {
	return collect(ctx, s, "reading the job's log", func(rows *sql.Rows) (chunk LogChunk, err error) {
		var sealed sql.RawBytes
		if err = rows.Scan(&chunk.Offset, &sealed); err == nil {
			chunk.Data, err = s.Unseal(id.purpose(), sealed)
		}
		return chunk, err
	}, `SELECT start_at, data FROM managed_job_logs WHERE job_id = $1 AND epoch = $2 AND `+which+` LIMIT 32`, id.Job, id.Epoch, offset)
}

// AddJobEvent adds a line to what the controller has to say about a job.
func (s *Store) AddJobEvent(ctx context.Context, job int, text string) error {
	_, err := s.exec(ctx, "recording an event", `INSERT INTO managed_job_events (job_id, at_nanos, text) VALUES ($1, $2, $3)`, job, time.Now().UnixNano(), text)
	return err
}

// JobEvents returns a job's events after a time, oldest first.
func (s *Store) JobEvents(ctx context.Context, job int, after time.Time) ([]event.Event, error) {
	return collect(ctx, s, "reading the job's events", func(rows *sql.Rows) (event.Event, error) {
		e, nanos := event.Event{Kind: event.Note}, int64(0)
		err := rows.Scan(&nanos, &e.Text)
		e.Time = time.Unix(0, nanos)
		return e, err
	}, `SELECT at_nanos, text FROM managed_job_events WHERE job_id = $1 AND at_nanos > $2 ORDER BY at_nanos`, job, after.UnixNano())
}

// PruneJobLogs drops the logs and events of the jobs that were done before a time.
func (s *Store) PruneJobLogs(ctx context.Context, before time.Time) error {
	const old = `NOT pruned AND done_at BETWEEN 1 AND $1`
	for _, query := range []string{
		`DELETE FROM managed_job_logs WHERE job_id IN (SELECT id FROM managed_jobs WHERE ` + old + `)`,
		`DELETE FROM managed_job_events WHERE job_id IN (SELECT id FROM managed_jobs WHERE ` + old + `)`,
		`UPDATE managed_jobs SET pruned = TRUE WHERE ` + old,
	} {
		if _, err := s.exec(ctx, "pruning the logs of jobs", query, before.UnixMilli()); err != nil {
			return err
		}
	}
	return nil
}
