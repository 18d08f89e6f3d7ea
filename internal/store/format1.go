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

type oldBlob struct {
	id, ownerID string
	size        int64
	lastBlock   int64
	// inUse is false for a blob that no snapshot refers to, whose blocks need no copy.
	inUse bool
}

func (s *Store) moveOldBlobs(ctx context.Context) error {
	all, err := collect(ctx, s, "listing old uploads", func(rows *sql.Rows) (b oldBlob, err error) {
		err = rows.Scan(&b.id, &b.ownerID, &b.size, &b.lastBlock, &b.inUse)
		return b, err
	}, `SELECT pack_id, COALESCE(owner_id, ''), COALESCE(size, 0), last_block,
			EXISTS (SELECT 1 FROM snapshot_packs WHERE snapshot_packs.pack_id = packs.id)
		FROM (SELECT pack_id, MAX(seq) AS last_block FROM pack_blocks GROUP BY pack_id) AS blocks
		LEFT JOIN packs ON packs.id = pack_id ORDER BY 3`)
	for _, blob := range all {
		if failure := s.moveOldBlob(ctx, blob); failure != nil && err == nil {
			err = fmt.Errorf("moving an upload out of the database: %w", failure)
		}
	}
	return err
}

// moveOldBlob sets the blob's size to 0 to record that its chunks are saved, and then deletes its blocks.
func (s *Store) moveOldBlob(ctx context.Context, blob oldBlob) error {
	if blob.inUse && blob.size > 0 {
		if err := s.copyOldBlob(ctx, blob); err != nil {
			return err
		}
	}
	_, err := s.execStrictly(ctx, "recording the move", `UPDATE packs SET size = 0 WHERE id = $1`, blob.id)
	const step = 16 // a short deletion keeps no other writer waiting
	for end := int64(step); err == nil && end <= blob.lastBlock+step; end += step {
		_, err = s.execStrictly(ctx, "deleting its blocks", `DELETE FROM pack_blocks WHERE pack_id = $1 AND seq < $2`, blob.id, end)
	}
	return err
}

func (s *Store) copyOldBlob(ctx context.Context, blob oldBlob) error {
	if s.reserve != nil && s.reserve.spare() < blob.size {
		return fmt.Errorf("%w; the move needs %d MiB free for %s", errNoRoom, blob.size>>20+1, s.reserve.dir)
	}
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
