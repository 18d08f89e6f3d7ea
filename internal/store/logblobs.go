package store

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"math"
)

// An append to a log is one row, which is cheap. Rows are merged into a blob once they are worth a file.
const (
	// logBlobSize is how much of a running job's log collects in rows.
	logBlobSize = 256 << 10
	// minLogBlob is the least that becomes a blob. A shorter log, or end of a log, stays in rows.
	minLogBlob = 16 << 10
)

var errLogChanged = errors.New("another writer has moved or trimmed the log")

// logsToMove selects some columns for each log that has enough in rows to be worth a blob.
func logsToMove(columns string) string {
	return fmt.Sprintf(`SELECT %s FROM managed_job_logs WHERE pack_id = '' GROUP BY job_id, epoch
		HAVING SUM(end_at - start_at) >= CASE WHEN EXISTS (SELECT 1 FROM managed_jobs WHERE id = job_id AND done_at = 0)
			THEN %d ELSE %d END`, columns, logBlobSize, minLogBlob)
}

// moveLogs moves what AppendLog has left in rows: the ends of finished logs, and whole logs of the first format.
func (s *Store) moveLogs(ctx context.Context) error {
	ids, err := collect(ctx, s, "listing logs", func(rows *sql.Rows) (id LogID, err error) {
		err = rows.Scan(&id.Job, &id.Epoch)
		return id, err
	}, logsToMove("job_id, epoch"))
	for _, id := range ids {
		if failure := s.moveLog(ctx, id, 0); failure != nil && err == nil {
			err = fmt.Errorf("moving the log of job %d out of the database: %w", id.Job, failure)
		}
	}
	return err
}

// moveLog turns each unbroken run of a log's rows that end after an offset into a blob.
func (s *Store) moveLog(ctx context.Context, id LogID, offset int64) error {
	if s.reserve.isLow() {
		return nil // on such a disk, a log reuses the pages of its own rows
	}
	if err := s.checkNoOldServer(ctx); err != nil {
		return err
	}
	run := Chunk{Offset: offset}
	for {
		rows, err := s.logChunks(ctx, id, `end_at > $3 AND end_at > start_at AND pack_id = '' ORDER BY end_at`, run.End())
		if err != nil {
			return err
		} else if len(rows) == 0 {
			return s.replaceLogRows(ctx, id, run)
		}
		for _, row := range rows {
			if continues := run.Offset <= row.Offset && row.Offset <= run.End(); continues && len(run.Data) < logBlobSize {
				run.Data = append(run.Data, row.Data[run.End()-row.Offset:]...)
				continue
			}
			if err := s.replaceLogRows(ctx, id, run); err != nil {
				return err
			}
			run = row
		}
	}
}

// replaceLogRows saves a run as a blob. In one transaction, it then points the run's last row at the blob and deletes the others.
func (s *Store) replaceLogRows(ctx context.Context, id LogID, run Chunk) error {
	if len(run.Data) < minLogBlob {
		return nil
	}
	batch, err := s.NewBatch(ctx, id.purpose(), math.MaxInt64)
	if err != nil {
		return err
	}
	defer batch.Close(ctx)
	blobID, err := batch.addBlob(ctx, run.Data)
	if err != nil {
		return err
	}
	err = s.transact(ctx, "recording the move", func(tx *sql.Tx) error {
		err := execOne(ctx, tx, errLogChanged, `UPDATE managed_job_logs SET start_at = $3, data = '', pack_id = $5
			WHERE job_id = $1 AND epoch = $2 AND end_at = $4 AND pack_id = ''`, id.Job, id.Epoch, run.Offset, run.End(), blobID)
		if err != nil {
			return err
		}
		_, err = tx.ExecContext(ctx, `DELETE FROM managed_job_logs
			WHERE job_id = $1 AND epoch = $2 AND start_at >= $3 AND end_at > $3 AND end_at < $4`, id.Job, id.Epoch, run.Offset, run.End())
		if err != nil {
			return err
		}
		return keepBlob(ctx, tx, blobID)
	})
	if errors.Is(err, errLogChanged) {
		return nil
	}
	return err
}
