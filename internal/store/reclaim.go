package store

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"slices"
	"time"
)

// Reclaim removes the uploads that have expired by now, gives back their space and the space of pruned logs,
// and moves bulk bytes out of the records.
// Any number of servers may run Reclaim at once, beside uploads, and may be killed while they do.
func (s *Store) Reclaim(ctx context.Context, now time.Time) error {
	err := s.checkNoOldServer(ctx)
	if _, mustWait := errors.AsType[*oldServerError](err); mustWait {
		return nil
	} else if err != nil {
		return err
	}
	// A step that fails, as on a full disk, does not stop the later steps, which may free some space.
	err = errors.Join(s.pruneSnapshots(ctx, now), s.dropBlobs(ctx, blobIsStale, now.Add(-staleAfter).UnixMilli()), s.chunks.sweep(ctx))
	if failure := s.moveToChunks(ctx); failure != nil {
		err = errors.Join(err, failure, s.dropPartialCopies(ctx), s.chunks.sweep(ctx))
	}
	return errors.Join(err, s.shrink(ctx))
}

const (
	// blobIsStale holds if no blob of the same batch has been written since $1.
	blobIsStale = `written_at < $1 AND (batch = '' OR NOT EXISTS (
		SELECT 1 FROM packs sibling WHERE sibling.batch = packs.batch AND sibling.written_at >= $1))`
	blobIsUnused = `NOT EXISTS (SELECT 1 FROM snapshot_packs WHERE pack_id = packs.id)
		AND NOT EXISTS (SELECT 1 FROM managed_job_logs WHERE pack_id = packs.id AND pack_id <> '')`
)

// HasSpaceToReclaim reports whether there are uploads that have expired or were abandoned, expired submissions, artifacts or long logs,
// or a move from the first format that can go on. A negative retention keeps logs for ever.
func (s *Store) HasSpaceToReclaim(ctx context.Context, now time.Time, logRetention time.Duration) (bool, error) {
	const doing = "looking for expired uploads and logs"
	var logsExpire time.Time
	if logRetention >= 0 {
		logsExpire = now.Add(-logRetention)
	}
	uploads := expiredSnapshots("SELECT 1", now) // its $1 is the time that blobIsStale takes
	due, err := one(ctx, s, doing, column[bool], `SELECT EXISTS (`+uploads.query+`)
		OR EXISTS (SELECT 1 FROM packs WHERE `+blobIsUnused+` AND `+blobIsStale+`)
		OR EXISTS (SELECT 1 FROM managed_jobs WHERE NOT pruned AND done_at BETWEEN 1 AND $3
			AND (EXISTS (SELECT 1 FROM managed_job_logs WHERE job_id = managed_jobs.id AND end_at >= $4) OR EXISTS (`+jobsArtifacts+`)))`,
		append(uploads.args, millis(logsExpire), minLogBlob)...)
	if !due && err == nil {
		due, err = one(ctx, s, doing, column[bool], `SELECT EXISTS (`+doneSubmissions+` AND closed)`, millis(now.Add(-RetryWindow(logRetention))))
	}
	if due || err != nil {
		return due, err
	}
	hasOldBlocks, err := one(ctx, s, doing, column[bool], `SELECT EXISTS (SELECT 1 FROM pack_blocks)`)
	if due = hasOldBlocks && s.checkRoomToMove(ctx) == nil; due || err != nil || s.reserve == nil {
		return due, err
	}
	file, err := s.measureFile(ctx)
	return s.shouldRewrite(file), err
}

// dropBlobs removes the blobs that meet a condition and that no record refers to, with the chunks that only they have.
func (s *Store) dropBlobs(ctx context.Context, condition string, arg any) error {
	const doing = "removing unused blobs"
	unused := ` FROM packs WHERE ` + condition + ` AND ` + blobIsUnused
	ids, err := collect(ctx, s, doing, column[string], `SELECT id`+unused, arg)
	if err != nil {
		return err
	}
	for some := range slices.Chunk(ids, 64) {
		var chunks []string
		var deletions []boundStatement
		for _, id := range some {
			own, err := collect(ctx, s, doing, column[string], `SELECT DISTINCT chunk_id FROM pack_chunks WHERE pack_id = $1`, id)
			if err != nil {
				return err
			}
			chunks = append(chunks, own...)
			deletions = append(deletions, statement(`DELETE`+unused+` AND id = $2`, arg, id),
				statement(`DELETE FROM pack_chunks WHERE pack_id = $1 AND NOT EXISTS (SELECT 1 FROM packs WHERE id = $1)`, id))
		}
		if err := s.execAll(ctx, doing, deletions...); err != nil {
			return err
		}
		if err := s.chunks.removeUnused(ctx, chunks); err != nil {
			return err
		}
	}
	return nil
}

const (
	// shrinkPast is how much of SQLite's file must be unused before the file is made smaller.
	shrinkPast = 1 << 20
	// maxRewrite bounds the records of a file that is rewritten whole, because leases cannot be renewed meanwhile.
	maxRewrite = 512 << 20
	// rewriteCopies is how many copies of the records a rewrite makes: a temporary file, and the write-ahead log.
	rewriteCopies = 2
)

// fileUse describes SQLite's file.
type fileUse struct {
	used, unused int64
	// incremental is false for a file of the first format, which can shrink in steps only after it has been rewritten once.
	incremental bool
}

func (s *Store) measureFile(ctx context.Context) (fileUse, error) {
	return one(ctx, s, "measuring state.db", func(rows *sql.Rows) (f fileUse, err error) {
		err = rows.Scan(&f.used, &f.unused, &f.incremental)
		return f, err
	}, `SELECT (page_count - freelist_count) * page_size, freelist_count * page_size, auto_vacuum = 2
		FROM pragma_page_count(), pragma_freelist_count(), pragma_page_size(), pragma_auto_vacuum()`)
}

func (s *Store) shouldRewrite(f fileUse) bool {
	return !f.incremental && f.unused >= shrinkPast && f.used <= maxRewrite && s.reserve.spare() > rewriteCopies*f.used
}

// shrink gives the unused pages of SQLite's file back to the disk. PostgreSQL's autovacuum reuses space by itself.
func (s *Store) shrink(ctx context.Context) error {
	if s.reserve == nil {
		return nil
	}
	file, err := s.measureFile(ctx)
	switch {
	case err != nil || file.unused < shrinkPast:
		return err
	case file.incremental:
		// Short steps let other writers in.
		for left := file.unused; left > 0 && err == nil; left -= 1024 * 4096 {
			_, err = s.db.ExecContext(ctx, `PRAGMA incremental_vacuum(1024)`)
		}
	case s.shouldRewrite(file):
		_, err = s.db.ExecContext(ctx, `PRAGMA auto_vacuum = incremental; VACUUM`)
	}
	if err == nil {
		// Every other kind of checkpoint waits for readers, and keeps writers out meanwhile.
		_, err = s.db.ExecContext(ctx, `PRAGMA wal_checkpoint(PASSIVE)`)
	}
	if err != nil {
		return fmt.Errorf("shrinking state.db: %w", err)
	}
	return nil
}
