package store

import (
	"cmp"
	"context"
	"crypto/rand"
	"database/sql"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/aloft-run/aloft/internal/base/diskspace"
	"github.com/aloft-run/aloft/internal/blobs"
)

// A blob is a run of bytes that never changes: a large uploaded file, the small files of one upload, a snapshot's listing,
// or a stretch of a log. The tables call a blob a pack. A blob lasts for as long as a snapshot or a log refers to it.

// parallelChunks is how many chunks of a batch are saved at once. It bounds the memory of an upload.
const parallelChunks = 3

// ErrOverQuota means that a batch has no room for another new chunk.
var ErrOverQuota = errors.New("the owner's quota is used up")

var errBlobExpired = errors.New("a part of it expired while the rest was being sent; run the command again")

// Batch writes the blobs of one new record. None of them is pruned while any of them is being written.
type Batch struct {
	store       *Store
	key         *blobs.Key
	id, ownerID string
	// room is how many more bytes of new chunks the batch may save.
	room   atomic.Int64
	saving errgroup.Group
	// failure is the first error in saving a chunk.
	failure atomic.Pointer[error]
}

// NewBatch starts a batch that may add a number of bytes to an owner's chunks. The caller must close the batch.
func (s *Store) NewBatch(ctx context.Context, ownerID string, room int64) (*Batch, error) {
	if err := s.checkNoOldServer(ctx); err != nil {
		return nil, err
	}
	keys, err := s.keyring()
	if err != nil {
		return nil, err
	}
	b := &Batch{store: s, key: keys.sealing.blobs, id: rand.Text(), ownerID: ownerID}
	b.room.Store(room)
	b.saving.SetLimit(parallelChunks)
	return b, nil
}

// Close removes the blobs that no record has taken, so that a failed upload gives its space back at once.
func (b *Batch) Close(ctx context.Context) {
	_ = b.saving.Wait()
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), time.Minute)
	defer cancel()
	_ = b.store.dropBlobs(ctx, `batch = $1`, b.id) // Reclaim removes whatever is left
}

// BlobWriter writes one blob. Closing it saves the last chunk.
type BlobWriter struct {
	ID string
	*blobs.Splitter
}

// NewBlob starts a blob. A blob to which nothing is written is never recorded.
func (b *Batch) NewBlob(ctx context.Context) BlobWriter { return b.writeBlob(ctx, rand.Text()) }

func (b *Batch) writeBlob(ctx context.Context, id string) BlobWriter {
	return BlobWriter{id, b.key.NewSplitter(func(offset int64, chunk []byte) error {
		if failure := b.failure.Load(); failure != nil {
			return *failure
		}
		if offset == 0 {
			_, err := b.store.execStrictly(ctx, "recording a blob", `INSERT INTO packs (id, owner_id, size, written_at, batch)
				VALUES ($1, $2, 0, $3, $4) ON CONFLICT DO NOTHING`, id, b.ownerID, time.Now().UnixMilli(), b.id)
			if err != nil {
				return err
			}
		}
		b.saving.Go(func() error {
			err := b.saveChunk(ctx, id, offset, chunk)
			if err != nil {
				b.failure.CompareAndSwap(nil, &err)
			}
			return err
		})
		return nil
	})}
}

// addBlob writes a whole blob, waits until every chunk of the batch is saved, and returns the blob's ID.
func (b *Batch) addBlob(ctx context.Context, data []byte) (string, error) {
	blob := b.NewBlob(ctx)
	_, err := blob.Write(data)
	if err == nil {
		err = blob.Close()
	}
	return blob.ID, cmp.Or(err, b.saving.Wait())
}

func (b *Batch) saveChunk(ctx context.Context, blobID string, offset int64, chunk []byte) error {
	s, id := b.store, b.key.ChunkID(b.ownerID, chunk)
	err := s.transact(ctx, "recording a chunk", func(tx *sql.Tx) error {
		err := execOne(ctx, tx, errBlobExpired, `UPDATE packs SET written_at = $2 WHERE id = $1`, blobID, time.Now().UnixMilli())
		if err == nil {
			_, err = tx.ExecContext(ctx, `INSERT INTO pack_chunks (pack_id, start_at, size, chunk_id) VALUES ($1, $2, $3, $4)
				ON CONFLICT DO NOTHING`, blobID, offset, len(chunk), id)
		}
		return err
	})
	if err != nil {
		return err
	}
	if known, err := s.chunks.has(ctx, id); known || err != nil {
		return err
	}
	if b.room.Add(-int64(len(chunk))) < 0 {
		return ErrOverQuota
	}
	if err := s.checkRoomForChunk(offset); err != nil {
		return err
	}
	sealed, err := s.Seal("chunk/"+id, chunk)
	if err != nil {
		return err
	}
	return s.chunks.put(ctx, id, sealed)
}

// checkRoomForChunk stops a long blob well before the disk is full, as other programs need the disk too.
func (s *Store) checkRoomForChunk(offset int64) error {
	if offset >= diskspace.SmallLog && s.reserve.isLow() {
		return fmt.Errorf("%w, or nearly so; free some space for %s", errNoRoom, s.reserve.dir)
	}
	return s.CheckRoom()
}

// keepBlob belongs in the transaction that refers to a blob. It fails if the blob is gone,
// and its update makes a concurrent dropBlobs on PostgreSQL look at the row again and leave it.
func keepBlob(ctx context.Context, tx *sql.Tx, id string) error {
	return execOne(ctx, tx, errBlobExpired, `UPDATE packs SET batch = '', written_at = $2 WHERE id = $1`, id, time.Now().UnixMilli())
}
