package store

import (
	"cmp"
	"context"
	"database/sql"
	"errors"
	"fmt"
	"math"
	"strings"
	"time"

	"github.com/aloft-run/aloft/internal/base/errcode"
)

// The first format kept every blob as rows of pack_blocks, and every listing in its snapshot's row. Both stay readable
// until Reclaim has moved them. Each move saves the new copy before it deletes the old one, so a move can be repeated.

const oldBlockSize = 256 << 10

// oldServerPurpose is the purpose with which a server of the first release holds its lease.
const oldServerPurpose = "server"

// oldServerError means that a server of the first release still runs on the database. That server cannot read chunks,
// and may be the one that runs the jobs, so nothing is put in chunks until it has stopped.
type oldServerError struct {
	machine string
	pid     int
}

func (e *oldServerError) Error() string {
	host, _, _ := strings.Cut(e.machine, " ")
	return fmt.Sprintf("a server of an earlier aloft (process %d on %s) still uses the database, and could not read new uploads; "+
		"run `aloft api stop` there, or wait for the upgrade to finish", e.pid, host)
}

// ErrorCode implements errcode.Coder.
func (*oldServerError) ErrorCode() errcode.Code { return errcode.Unavailable }

// checkNoOldServer need succeed only once, because an old server cannot start on a migrated database.
func (s *Store) checkNoOldServer(ctx context.Context) error {
	if s.oldServersGone.Load() {
		return nil
	}
	// An old server that is only suspended exits when it wakes and finds its lease gone.
	_, err := s.execStrictly(ctx, "clearing the leases of old servers", `DELETE FROM leases WHERE purpose = $1 AND expires_at < $2`,
		oldServerPurpose, time.Now().UnixMilli())
	if err != nil {
		return err
	}
	servers, err := collect(ctx, s, "looking for old servers", func(rows *sql.Rows) (*oldServerError, error) {
		server := &oldServerError{}
		return server, rows.Scan(&server.machine, &server.pid)
	}, `SELECT machine, pid FROM leases WHERE purpose = $1`, oldServerPurpose)
	for _, server := range servers {
		if !hasDied(server.machine, server.pid) {
			return server
		}
	}
	s.oldServersGone.Store(err == nil)
	return err
}

// oldBlock returns the block that holds a blob's byte at an offset, or ErrNotFound.
func (s *Store) oldBlock(ctx context.Context, blobID string, offset int64) (Chunk, error) {
	seq := offset / oldBlockSize
	sealed, err := one(ctx, s, "reading an upload", column[[]byte],
		`SELECT data FROM pack_blocks WHERE pack_id = $1 AND seq = $2`, blobID, seq)
	if err != nil {
		return Chunk{}, err
	}
	data, err := s.Unseal(fmt.Sprintf("block/%s/%d", blobID, seq), sealed)
	block := Chunk{Offset: seq * oldBlockSize, Data: data}
	if err == nil && block.End() <= offset {
		return Chunk{}, ErrNotFound
	}
	return block, err
}

// oldBlobsInUse picks the blobs that a snapshot refers to and that are not yet wholly in chunks.
const oldBlobsInUse = ` FROM packs WHERE size > 0 AND EXISTS (SELECT 1 FROM snapshot_packs WHERE pack_id = packs.id)`

// moveToChunks moves uploads and logs out of the records, if there is room to finish.
func (s *Store) moveToChunks(ctx context.Context) error {
	if err := cmp.Or(s.dropOldBlocks(ctx), s.checkRoomToMove(ctx)); err != nil {
		return err
	}
	return errors.Join(s.moveOldBlobs(ctx), s.moveOldListings(ctx), s.moveLogs(ctx))
}

// checkRoomToMove refuses a move after which SQLite's file could not shrink, since the bytes would then take their room twice.
func (s *Store) checkRoomToMove(ctx context.Context) error {
	if s.reserve == nil {
		return nil
	}
	var copied int64 // by a move that was interrupted
	moving, err := one(ctx, s, "measuring uploads and logs", func(rows *sql.Rows) (moving int64, err error) {
		err = rows.Scan(&moving, &copied)
		return moving, err
	}, `SELECT (SELECT COALESCE(SUM(size), 0)`+oldBlobsInUse+`) + (SELECT COALESCE(SUM(LENGTH(listing)), 0) FROM snapshots)
			+ (SELECT COALESCE(SUM(size), 0) FROM (`+logsToMove("SUM(end_at - start_at) AS size")+`)),
		(SELECT COALESCE(SUM(size), 0) FROM pack_chunks WHERE pack_id IN (SELECT id`+oldBlobsInUse+`))`)
	if err != nil || moving == 0 {
		return err
	}
	file, err := s.measureFile(ctx)
	if err != nil {
		return err
	}
	needed := moving - copied
	if !file.incremental {
		records := file.used - moving
		if records > maxRewrite {
			return fmt.Errorf("uploads and logs stay in state.db, which cannot shrink with over %d MiB of records", maxRewrite>>20)
		}
		needed += rewriteCopies * records
	}
	if room := s.reserve.aboveLow(); room < needed {
		return fmt.Errorf("uploads and logs stay in state.db until %d MiB more is free for %s", (needed-room)>>20+1, s.reserve.dir)
	}
	return nil
}

type oldBlob struct {
	id, ownerID string
	size        int64
}

func (s *Store) moveOldBlobs(ctx context.Context) error {
	all, err := collect(ctx, s, "listing old uploads", func(rows *sql.Rows) (b oldBlob, err error) {
		err = rows.Scan(&b.id, &b.ownerID, &b.size)
		return b, err
	}, `SELECT id, owner_id, size`+oldBlobsInUse+` ORDER BY size`)
	for _, blob := range all {
		if failure := s.moveOldBlob(ctx, blob); failure != nil && err == nil {
			err = fmt.Errorf("moving an upload out of the database: %w", failure)
		}
	}
	return err
}

// lockOldBlob keeps a move from being recorded while another server drops the same copy.
const lockOldBlob = `UPDATE packs SET size = size WHERE id = $1`

// moveOldBlob sets the blob's size to 0 to record that its chunks are saved, and then deletes its blocks.
func (s *Store) moveOldBlob(ctx context.Context, blob oldBlob) error {
	if err := s.copyOldBlob(ctx, blob); err != nil {
		return err
	}
	err := s.execAll(ctx, "recording the move", statement(lockOldBlob, blob.id),
		statement(`UPDATE packs SET size = 0 WHERE id = $1 AND size = (SELECT SUM(size) FROM pack_chunks WHERE pack_id = $1)`, blob.id))
	if err != nil {
		return err
	}
	return s.dropOldBlocks(ctx)
}

// dropOldBlocks deletes the blocks of the blobs that have been moved or dropped.
func (s *Store) dropOldBlocks(ctx context.Context) error {
	const doing = "deleting the blocks of old uploads"
	ids, err := collect(ctx, s, doing, column[string],
		`SELECT DISTINCT pack_id FROM pack_blocks WHERE pack_id NOT IN (SELECT id FROM packs WHERE size > 0)`)
	for _, id := range ids {
		// A short deletion keeps no other writer waiting.
		for deleted := int64(1); err == nil && deleted > 0; {
			deleted, err = s.execStrictly(ctx, doing, `DELETE FROM pack_blocks WHERE pack_id = $1
				AND seq < 16 + (SELECT MIN(seq) FROM pack_blocks WHERE pack_id = $1)`, id)
		}
	}
	return err
}

// dropPartialCopies forgets the copies that did not finish, so that a sweep gives their room back.
func (s *Store) dropPartialCopies(ctx context.Context) error {
	const doing = "removing unfinished copies"
	ids, err := collect(ctx, s, doing, column[string],
		`SELECT id FROM packs WHERE size > 0 AND EXISTS (SELECT 1 FROM pack_chunks WHERE pack_id = packs.id)`)
	for _, id := range ids {
		err = errors.Join(err, s.execAll(ctx, doing, statement(lockOldBlob, id),
			statement(`DELETE FROM pack_chunks WHERE pack_id = $1 AND EXISTS (SELECT 1 FROM packs WHERE id = $1 AND size > 0)`, id)))
	}
	return err
}

func (s *Store) copyOldBlob(ctx context.Context, blob oldBlob) error {
	batch, err := s.NewBatch(ctx, blob.ownerID, math.MaxInt64)
	if err != nil {
		return err
	}
	defer batch.Close(ctx)
	w := batch.writeBlob(ctx, blob.id)
	for w.Size() < blob.size {
		// Another server may have finished the same move, and deleted the blocks.
		chunk, err := s.BlobChunk(ctx, blob.id, w.Size())
		if err == nil {
			_, err = w.Write(chunk.Data[w.Size()-chunk.Offset:])
		}
		if err != nil {
			return err
		}
	}
	return cmp.Or(w.Close(), batch.saving.Wait())
}

func (s *Store) moveOldListings(ctx context.Context) error {
	ids, err := collect(ctx, s, "listing old uploads", column[string], `SELECT id FROM snapshots WHERE listing_pack_id = ''`)
	for _, id := range ids {
		if failure := s.moveOldListing(ctx, id); failure != nil && !errors.Is(failure, ErrNotFound) && err == nil {
			err = fmt.Errorf("moving an upload's listing out of the database: %w", failure)
		}
	}
	return err
}

// moveOldListing fails with ErrNotFound if another server has moved or pruned the snapshot.
func (s *Store) moveOldListing(ctx context.Context, id string) error {
	ownerID, err := one(ctx, s, "reading an upload", column[string], `SELECT owner_id FROM snapshots WHERE id = $1`, id)
	if err != nil {
		return err
	}
	listing, err := s.listing(ctx, ownerID, id)
	if err != nil {
		return err
	}
	batch, err := s.NewBatch(ctx, ownerID, math.MaxInt64)
	if err != nil {
		return err
	}
	defer batch.Close(ctx)
	blobID, err := batch.addBlob(ctx, listing)
	if err != nil {
		return err
	}
	return s.transact(ctx, "recording the move", func(tx *sql.Tx) error {
		err := execOne(ctx, tx, ErrNotFound, `UPDATE snapshots SET listing = '', listing_pack_id = $2 WHERE id = $1 AND listing_pack_id = ''`,
			id, blobID)
		if err != nil {
			return err
		}
		return addSnapshotBlob(ctx, tx, id, blobID)
	})
}
