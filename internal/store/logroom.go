package store

import (
	"context"
	"database/sql"
	"errors"

	"github.com/aloft-run/aloft/internal/base/diskspace"
)

// maxEarlierLogs bounds the logs of a job's other attempts, so that a job which fails for ever takes no more than this.
const maxEarlierLogs = 1 << 30

// trimEarlierLogs keeps only the ends of the logs of a job's oldest attempts, once all of them are over maxEarlierLogs.
func (s *Store) trimEarlierLogs(ctx context.Context, job int) error {
	type attempt struct {
		epoch     int
		size, end int64
	}
	attempts, err := collect(ctx, s, "measuring the job's logs", func(rows *sql.Rows) (a attempt, err error) {
		err = rows.Scan(&a.epoch, &a.size, &a.end)
		return a, err
	}, `SELECT epoch, CAST(SUM(end_at - start_at) AS BIGINT), MAX(end_at) FROM managed_job_logs
		WHERE job_id = $1 GROUP BY epoch ORDER BY epoch DESC`, job)
	var total int64
	for _, a := range attempts {
		if total += a.size; total > maxEarlierLogs {
			err = errors.Join(err, s.TrimLog(ctx, LogID{job, a.epoch}, a.end-diskspace.SmallLog))
		}
	}
	return err
}

// makeLogRoom reports whether a chunk may be kept. On a disk that is low, a log gives up its start
// for its end, which says more. On a disk that is nearly full, a log does not grow at all.
func (s *Store) makeLogRoom(ctx context.Context, id LogID, chunk Chunk) (bool, error) {
	if !s.reserve.isLow() {
		return true, nil
	}
	size := int64(len(chunk.Data))
	unused, err := one(ctx, s, "measuring the database", column[int64],
		`SELECT freelist_count * page_size FROM pragma_freelist_count(), pragma_page_size()`)
	if err == nil && unused < 2*size {
		err = s.trimLogFor(ctx, id, chunk)
	}
	return s.reserve.spare() > reserveSize/2, err
}

// trimLogFor drops about as much from the start of a log as a chunk adds to its end.
func (s *Store) trimLogFor(ctx context.Context, id LogID, chunk Chunk) error {
	var inBlob bool
	firstEnd, err := one(ctx, s, "measuring the job's log", func(rows *sql.Rows) (end int64, err error) {
		err = rows.Scan(&end, &inBlob)
		return end, err
	}, `SELECT end_at, pack_id <> '' FROM managed_job_logs WHERE job_id = $1 AND epoch = $2 ORDER BY end_at LIMIT 1`, id.Job, id.Epoch)
	if errors.Is(err, ErrNotFound) {
		return nil
	} else if err != nil {
		return err
	}
	upTo := firstEnd + int64(len(chunk.Data))
	if inBlob {
		// A blob can only go whole, so one goes each time that the log has grown by a blob's size.
		grown := chunk.End()/logBlobSize - chunk.Offset/logBlobSize
		if grown == 0 {
			return nil
		}
		upTo = firstEnd + (grown-1)*logBlobSize
	}
	return s.TrimLog(ctx, id, min(upTo, chunk.End()-diskspace.SmallLog))
}

// markLogGap moves the empty chunk by which readers know that a log goes on past what is kept.
func (s *Store) markLogGap(ctx context.Context, id LogID, end int64) error {
	sealed, err := s.Seal(id.purpose(), nil)
	if err != nil {
		return err
	}
	return s.execAll(ctx, "keeping the job's log",
		statement(`DELETE FROM managed_job_logs WHERE job_id = $1 AND epoch = $2 AND start_at = end_at
			AND end_at = (SELECT MAX(end_at) FROM managed_job_logs WHERE job_id = $1 AND epoch = $2)`, id.Job, id.Epoch),
		statement(insertLogChunk, id.Job, id.Epoch, end, end, sealed))
}
