package store

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"io"
)

// Chunk is a part of a blob or of a log, with the offset at which it starts.
type Chunk struct {
	Offset int64
	Data   []byte
	// Missing is the size of a part of a log that can no longer be read. Such a chunk has no Data.
	Missing int64
}

// End is the offset just past the chunk.
func (c Chunk) End() int64 { return c.Offset + int64(len(c.Data)) + c.Missing }

// BlobChunk returns the chunk that holds a blob's byte at an offset. It fails with io.EOF if no such byte is recorded,
// and with ErrNotFound if the chunk is recorded but missing.
func (s *Store) BlobChunk(ctx context.Context, blobID string, offset int64) (Chunk, error) {
	// Blocks are deleted only after all of their blob's chunks are saved, so asking in this order finds one or the other.
	if block, err := s.oldBlock(ctx, blobID, offset); !errors.Is(err, ErrNotFound) {
		return block, err
	}
	var chunk Chunk
	var size int64
	id, err := one(ctx, s, "reading a blob", func(rows *sql.Rows) (id string, err error) {
		err = rows.Scan(&id, &chunk.Offset, &size)
		return id, err
	}, `SELECT chunk_id, start_at, size FROM pack_chunks WHERE pack_id = $1 AND start_at <= $2 ORDER BY start_at DESC LIMIT 1`, blobID, offset)
	if errors.Is(err, ErrNotFound) || err == nil && chunk.Offset+size <= offset {
		return Chunk{}, io.EOF
	} else if err != nil {
		return Chunk{}, err
	}
	sealed, err := s.chunks.get(ctx, id)
	if err != nil {
		return Chunk{}, err
	}
	if chunk.Data, err = s.Unseal("chunk/"+id, sealed); err != nil {
		return Chunk{}, fmt.Errorf("the chunk %s is damaged, and must be deleted before it can be uploaded again, or else %w", id, err)
	}
	return chunk, nil
}

// readBlob returns the whole of a short blob, or ErrNotFound.
func (s *Store) readBlob(ctx context.Context, id string) ([]byte, error) {
	var data []byte
	for {
		chunk, err := s.BlobChunk(ctx, id, int64(len(data)))
		switch {
		case errors.Is(err, io.EOF) && len(data) == 0:
			return nil, ErrNotFound
		case errors.Is(err, io.EOF):
			return data, nil
		case err != nil:
			return nil, err
		}
		data = append(data, chunk.Data...)
	}
}
