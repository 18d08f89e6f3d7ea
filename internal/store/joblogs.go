package store

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"time"

	"github.com/aloft-run/aloft/internal/base/event"
)

// LogID names the log of one attempt.
type LogID struct{ Job, Epoch int }

func (id LogID) purpose() string { return fmt.Sprintf("log/%d/%d", id.Job, id.Epoch) }

const insertLogChunk = `INSERT INTO managed_job_logs (job_id, epoch, start_at, end_at, data)
	VALUES ($1, $2, $3, $4, $5) ON CONFLICT DO NOTHING`

// AppendLog adds a chunk to a log. The chunk is sealed, as a job may print anything. A chunk for which there is no room
// becomes a gap, because a job must be watched and ended whatever it prints. Chunks overlap if two controllers wrote them.
func (s *Store) AppendLog(ctx context.Context, id LogID, chunk Chunk) error {
	sealed, err := s.Seal(id.purpose(), chunk.Data)
	if err == nil && chunk.Offset == 0 {
		err = s.trimEarlierLogs(ctx, id.Job)
	}
	var fits bool
	if err == nil {
		fits, err = s.makeLogRoom(ctx, id, chunk)
	}
	if err == nil && fits {
		_, err = s.exec(ctx, "keeping the job's log", insertLogChunk, id.Job, id.Epoch, chunk.Offset, chunk.End(), sealed)
	}
	if err == nil && !fits || IsFull(err) {
		return s.markLogGap(BestEffort(ctx, func() {}), id, chunk.End())
	}
	if err == nil && chunk.Offset/logBlobSize != chunk.End()/logBlobSize {
		// Older rows may be many, so Reclaim decides whether there is room to move them.
		recent := max(0, chunk.Offset-2*logBlobSize)
		_ = s.moveLog(ctx, id, recent) // the rows are safe where they are, and Reclaim tries again and reports what fails
	}
	return err
}

// LogSize is the offset at which a log ends.
func (s *Store) LogSize(ctx context.Context, id LogID) (int64, error) {
	return one(ctx, s, "reading the job's log", column[int64],
		`SELECT COALESCE(MAX(end_at), 0) FROM managed_job_logs WHERE job_id = $1 AND epoch = $2`, id.Job, id.Epoch)
}

// TrimLog drops the chunks that end at or before an offset. It frees their space at once, since a job can print gigabytes in minutes.
func (s *Store) TrimLog(ctx context.Context, id LogID, offset int64) error {
	const doing, trimmed = "trimming the job's log", ` FROM managed_job_logs WHERE job_id = $1 AND epoch = $2 AND end_at <= $3`
	blobIDs, err := collect(ctx, s, doing, column[string], `SELECT pack_id`+trimmed+` AND pack_id <> ''`, id.Job, id.Epoch, offset)
	if err != nil {
		return err
	}
	if _, err := s.exec(ctx, doing, `DELETE`+trimmed, id.Job, id.Epoch, offset); err != nil {
		return err
	}
	for _, blobID := range blobIDs {
		_ = s.dropBlobs(ctx, `id = $1`, blobID) // Reclaim removes whatever is left
	}
	return nil
}

// LogAfter returns the next few chunks that end after an offset. Only the first of them can follow a gap.
func (s *Store) LogAfter(ctx context.Context, id LogID, offset int64) ([]Chunk, error) {
	chunks, err := s.logChunks(ctx, id, `end_at > $3 ORDER BY end_at`, offset)
	if len(chunks) > 0 && chunks[0].Offset > offset {
		// What looks like a gap may be filled by a longer chunk that ends later.
		chunks, err = s.logChunks(ctx, id, `end_at > $3 ORDER BY start_at`, offset)
		return chunks[:min(1, len(chunks))], err
	}
	for i := 1; i < len(chunks); i++ {
		if chunks[i].Offset > chunks[i-1].End() {
			return chunks[:i], nil
		}
	}
	return chunks, err
}

// LogBefore returns the last few chunks that start before an offset, latest first.
func (s *Store) LogBefore(ctx context.Context, id LogID, offset int64) ([]Chunk, error) {
	return s.logChunks(ctx, id, `start_at < $3 ORDER BY end_at DESC`, offset)
}

func (s *Store) logChunks(ctx context.Context, id LogID, which string, offset int64) ([]Chunk, error) {
	type row struct {
		start, end int64
		sealed     []byte
		blobID     string
	}
	rows, err := collect(ctx, s, "reading the job's log", func(rows *sql.Rows) (r row, err error) {
		err = rows.Scan(&r.start, &r.end, &r.sealed, &r.blobID)
		return r, err
	}, `SELECT start_at, end_at, data, pack_id FROM managed_job_logs WHERE job_id = $1 AND epoch = $2 AND `+which+` LIMIT 32`,
		id.Job, id.Epoch, offset)
	if err != nil {
		return nil, err
	}
	const enough = 2 << 20
	var chunks []Chunk
	for size := 0; len(chunks) < len(rows) && size < enough; {
		r := rows[len(chunks)]
		chunk := Chunk{Offset: r.start}
		if r.blobID == "" {
			chunk.Data, err = s.Unseal(id.purpose(), r.sealed)
		} else {
			chunk.Data, err = s.readBlob(ctx, r.blobID)
		}
		if err != nil && !errors.Is(err, ErrNotFound) {
			return nil, fmt.Errorf("reading the job's log: %w", err)
		}
		if chunk.End() != r.end { // the blob has just been trimmed, or its file is lost
			chunk = Chunk{Offset: r.start, Missing: r.end - r.start}
		}
		chunks, size = append(chunks, chunk), size+len(chunk.Data)
	}
	return chunks, nil
}

// AddJobEvent adds a line to the controller's log of a job.
func (s *Store) AddJobEvent(ctx context.Context, job int, text string) error {
	_, err := s.exec(ctx, "recording an event", `INSERT INTO managed_job_events (job_id, at_nanos, text) VALUES ($1, $2, $3)`,
		job, time.Now().UnixNano(), text)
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

// PruneJobLogs drops the logs, artifacts and events of the jobs that were done before a time. Reclaim then frees their space.
func (s *Store) PruneJobLogs(ctx context.Context, before time.Time) error {
	const old = `NOT pruned AND done_at BETWEEN 1 AND $1`
	for _, query := range append(pruneArtifacts(old),
		// Nothing can refer to these blobs again, so Reclaim need not wait for them to grow stale.
		`UPDATE packs SET written_at = 0
			WHERE id IN (SELECT pack_id FROM managed_job_logs WHERE job_id IN (SELECT id FROM managed_jobs WHERE `+old+`))`,
		`DELETE FROM managed_job_logs WHERE job_id IN (SELECT id FROM managed_jobs WHERE `+old+`)`,
		`DELETE FROM managed_job_events WHERE job_id IN (SELECT id FROM managed_jobs WHERE `+old+`)`,
		`UPDATE managed_jobs SET pruned = TRUE WHERE `+old,
	) {
		if _, err := s.exec(ctx, "pruning the logs of jobs", query, before.UnixMilli()); err != nil {
			return err
		}
	}
	return nil
}
