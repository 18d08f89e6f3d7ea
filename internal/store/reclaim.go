package store

import (
	"context"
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
	const abandoned = `written_at < $1 AND (batch = '' OR NOT EXISTS (
		SELECT 1 FROM packs sibling WHERE sibling.batch = packs.batch AND sibling.written_at >= $1))`
	// A step that fails, as on a full disk, does not stop the later steps, which may free some space.
	return errors.Join(s.pruneSnapshots(ctx, now), s.dropBlobs(ctx, abandoned, now.Add(-staleAfter).UnixMilli()), s.chunks.sweep(ctx),
		s.moveOldBlobs(ctx), s.moveOldListings(ctx), s.moveLogs(ctx), s.shrink(ctx))
}

// HasSpaceToReclaim reports whether there are uploads that have expired or are in the first format,
// or long logs that have expired. A negative retention keeps logs for ever.
func (s *Store) HasSpaceToReclaim(ctx context.Context, now time.Time, logRetention time.Duration) (bool, error) {
	var logsExpire time.Time
	if logRetention >= 0 {
		logsExpire = now.Add(-logRetention)
	}
	uploads := expiredSnapshots("SELECT 1", now)
	return one(ctx, s, "looking for expired uploads and logs", column[bool], `SELECT EXISTS (`+uploads.query+`)
		OR EXISTS (SELECT 1 FROM pack_blocks)
		OR EXISTS (SELECT 1 FROM managed_jobs WHERE NOT pruned AND done_at BETWEEN 1 AND $3
			AND EXISTS (SELECT 1 FROM managed_job_logs WHERE job_id = managed_jobs.id AND end_at >= $4))`,
		append(uploads.args, millis(logsExpire), minLogBlob)...)
}

// dropBlobs removes the blobs that meet a condition and that no record refers to, with the chunks that only they have.
func (s *Store) dropBlobs(ctx context.Context, condition string, arg any) error {
	const doing = "removing unused blobs"
	unused := ` FROM packs WHERE ` + condition + ` AND NOT EXISTS (SELECT 1 FROM snapshot_packs WHERE pack_id = packs.id)
		AND NOT EXISTS (SELECT 1 FROM managed_job_logs WHERE pack_id = packs.id AND pack_id <> '')`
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
)

// shrink gives the unused pages of SQLite's file back to the disk. PostgreSQL's autovacuum reuses space by itself.
func (s *Store) shrink(ctx context.Context) error {
	if s.reserve == nil {
		return nil
	}
	var used, unused int64
	var incremental bool
	err := s.db.QueryRowContext(ctx, `SELECT (page_count - freelist_count) * page_size, freelist_count * page_size, auto_vacuum = 2
		FROM pragma_page_count(), pragma_freelist_count(), pragma_page_size(), pragma_auto_vacuum()`).Scan(&used, &unused, &incremental)
	switch {
	case err != nil || unused < shrinkPast:
	case incremental:
		// Short steps let other writers in.
		for left := unused; left > 0 && err == nil; left -= 1024 * 4096 {
			_, err = s.db.ExecContext(ctx, `PRAGMA incremental_vacuum(1024)`)
		}
	case used <= maxRewrite && s.reserve.spare() > 2*used:
		// A file of the first format can shrink in steps only after it has been rewritten once.
		_, err = s.db.ExecContext(ctx, `PRAGMA auto_vacuum = incremental; VACUUM`)
	}
	if err == nil && unused >= shrinkPast {
		_, err = s.db.ExecContext(ctx, `PRAGMA wal_checkpoint(TRUNCATE)`)
	}
	if err != nil {
		return fmt.Errorf("shrinking state.db: %w", err)
	}
	return nil
}
