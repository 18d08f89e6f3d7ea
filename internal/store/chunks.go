package store

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/aloft-run/aloft/internal/blobs"
)

// chunkStorage holds sealed chunks.
//
// A writer first commits the row of pack_chunks that refers to a chunk, and only then asks whether the chunk is there.
// removeUnused looks for such a row and removes the chunk under one lock. So either the remover sees the row and keeps
// the chunk, or the writer finds the chunk gone and writes it again. A crash between any two steps only leaves garbage.
type chunkStorage interface {
	has(ctx context.Context, id string) (bool, error)
	put(ctx context.Context, id string, sealed []byte) error
	// get fails with ErrNotFound if there is no such chunk.
	get(ctx context.Context, id string) ([]byte, error)
	// reseal seals every chunk that a blob has with the newest key.
	reseal(ctx context.Context, r *resealer) error
	// removeUnused removes those of some chunks that no blob has.
	removeUnused(ctx context.Context, ids []string) error
	// sweep is removeUnused for every chunk.
	sweep(ctx context.Context) error
}

const selectChunkIsUsed = `SELECT EXISTS (SELECT 1 FROM pack_chunks WHERE chunk_id = $1)`

// chunkFiles keeps chunks in a folder beside SQLite's file.
type chunkFiles struct {
	*Store
	folder blobs.Folder
}

func (c chunkFiles) has(_ context.Context, id string) (bool, error) { return c.folder.Has(id), nil }

func (c chunkFiles) put(_ context.Context, id string, sealed []byte) error {
	return c.folder.Put(id, sealed)
}

func (c chunkFiles) get(_ context.Context, id string) ([]byte, error) {
	sealed, err := os.ReadFile(c.folder.Path(id))
	if errors.Is(err, fs.ErrNotExist) {
		return nil, fmt.Errorf("%s is missing: %w", c.folder.Path(id), ErrNotFound)
	}
	return sealed, err
}

// removeUnused also takes the names of temporary files. Its lock is the one that every transaction of SQLite takes.
func (c chunkFiles) removeUnused(ctx context.Context, names []string) error {
	for some := range slices.Chunk(names, 256) {
		err := c.transact(ctx, "removing unused chunks", func(tx *sql.Tx) error {
			if err := c.syncCommits(); err != nil {
				return err
			}
			for _, name := range some {
				var used bool
				err := tx.QueryRowContext(ctx, selectChunkIsUsed, blobs.IDOfFile(name)).Scan(&used)
				if err == nil && !used {
					err = c.folder.Remove(name)
				}
				if err != nil {
					return err
				}
			}
			return nil
		})
		if err != nil {
			return err
		}
	}
	return nil
}

// syncCommits flushes SQLite's write-ahead log, so that a loss of power cannot bring back a record whose chunks are gone.
func (c chunkFiles) syncCommits() error {
	log, err := os.Open(filepath.Join(c.reserve.dir, "state.db-wal"))
	if err != nil {
		return err
	}
	return errors.Join(log.Sync(), log.Close())
}

func (c chunkFiles) sweep(ctx context.Context) error {
	return c.folder.Each(func(names []string) error {
		// Most chunks are in use, and a first look without the lock keeps no writer waiting.
		var unused []string
		for _, name := range names {
			used, err := one(ctx, c.Store, "looking for unused chunks", column[bool], selectChunkIsUsed, blobs.IDOfFile(name))
			if err != nil {
				return err
			} else if !used {
				unused = append(unused, name)
			}
		}
		return c.removeUnused(ctx, unused)
	})
}

// chunkTable keeps chunks in PostgreSQL, where every server reaches them.
type chunkTable struct{ *Store }

// has waits for a removal that is under way.
func (c chunkTable) has(ctx context.Context, id string) (bool, error) {
	found, err := collect(ctx, c.Store, "looking for a chunk", column[string], `SELECT id FROM chunks WHERE id = $1 FOR KEY SHARE`, id)
	return len(found) > 0, err
}

func (c chunkTable) put(ctx context.Context, id string, sealed []byte) error {
	_, err := c.execStrictly(ctx, "saving a chunk", `INSERT INTO chunks (id, data) VALUES ($1, $2) ON CONFLICT DO NOTHING`, id, sealed)
	return err
}

func (c chunkTable) get(ctx context.Context, id string) ([]byte, error) {
	return one(ctx, c.Store, "reading a chunk", column[[]byte], `SELECT data FROM chunks WHERE id = $1`, id)
}

const chunkIsUnused = `NOT EXISTS (SELECT 1 FROM pack_chunks WHERE chunk_id = chunks.id)`

// removeUnused locks in a statement of its own, because a statement sees only what was committed before it began.
func (c chunkTable) removeUnused(ctx context.Context, ids []string) error {
	for some := range slices.Chunk(ids, 64) {
		err := c.transact(ctx, "removing unused chunks", func(tx *sql.Tx) error {
			var locked string
			err := tx.QueryRowContext(ctx, `SELECT COALESCE(STRING_AGG(id, ' '), '')
				FROM (SELECT id FROM chunks WHERE id = ANY($1) FOR UPDATE SKIP LOCKED) AS locked`, some).Scan(&locked)
			if err == nil {
				_, err = tx.ExecContext(ctx, `DELETE FROM chunks WHERE id = ANY($1) AND `+chunkIsUnused, strings.Fields(locked))
			}
			return err
		})
		if err != nil {
			return err
		}
	}
	return nil
}

func (c chunkTable) sweep(ctx context.Context) error {
	unused, err := collect(ctx, c.Store, "looking for unused chunks", column[string], `SELECT id FROM chunks WHERE `+chunkIsUnused)
	if err != nil {
		return err
	}
	return c.removeUnused(ctx, unused)
}
