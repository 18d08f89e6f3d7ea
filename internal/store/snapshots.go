package store

import (
	"context"
	"fmt"
	"time"
)

// Snapshot is a listing of uploaded files, whose contents lie in packs.
type Snapshot struct {
	ID, OwnerID string
	// Source is what the owner calls the tree. Its next upload builds on its latest snapshot.
	Source  string
	Listing []byte
	Packs   []string
}

// AddBlock adds to a pack. Blocks are numbered from 0.
func (s *Store) AddBlock(ctx context.Context, ownerID, pack string, seq int64, data []byte) error {
	if err := s.CheckRoom(); err != nil {
		return err
	}
	sealed, err := s.Seal(blockPurpose(pack, seq), data)
	if err != nil {
		return err
	}
	// The pack's row comes first, as it is by that that its blocks are pruned.
	_, err = s.exec(ctx, "saving an upload", `INSERT INTO packs (id, owner_id, size, written_at) VALUES ($1, $2, $3, $4)
		ON CONFLICT (id) DO UPDATE SET size = packs.size + $3, written_at = $4`, pack, ownerID, len(data), time.Now().UnixMilli())
	if err == nil {
		_, err = s.exec(ctx, "saving an upload", `INSERT INTO pack_blocks (pack_id, seq, data) VALUES ($1, $2, $3)`, pack, seq, sealed)
	}
	return err
}

// Block returns one block of a pack.
func (s *Store) Block(ctx context.Context, pack string, seq int64) ([]byte, error) {
	sealed, err := one(ctx, s, "reading an upload", column[[]byte], `SELECT data FROM pack_blocks WHERE pack_id = $1 AND seq = $2`, pack, seq)
	if err != nil {
		return nil, err
	}
	return s.Unseal(blockPurpose(pack, seq), sealed)
}

func blockPurpose(pack string, seq int64) string { return fmt.Sprintf("block/%s/%d", pack, seq) }

// UploadedBytes is how much room an owner's uploads take.
func (s *Store) UploadedBytes(ctx context.Context, ownerID string) (int64, error) {
	return one(ctx, s, "measuring uploads", column[int64], `SELECT CAST(COALESCE(SUM(size), 0) AS BIGINT) FROM packs WHERE owner_id = $1`, ownerID)
}

// AddSnapshot writes a new snapshot.
func (s *Store) AddSnapshot(ctx context.Context, snapshot Snapshot) error {
	sealed, err := s.Seal("snapshot/"+snapshot.ID, snapshot.Listing)
	if err != nil {
		return err
	}
	_, err = s.exec(ctx, "saving an upload", `INSERT INTO snapshots (id, owner_id, source, used_at, listing) VALUES ($1, $2, $3, $4, $5)`,
		snapshot.ID, snapshot.OwnerID, snapshot.Source, time.Now().UnixMilli(), sealed)
	for i := 0; err == nil && i < len(snapshot.Packs); i++ {
		_, err = s.exec(ctx, "saving an upload", `INSERT INTO snapshot_packs (pack_id, snapshot_id) VALUES ($1, $2)`, snapshot.Packs[i], snapshot.ID)
	}
	return err
}

// UseSnapshot returns the listing of an owner's snapshot, or ErrNotFound, and puts off its pruning.
func (s *Store) UseSnapshot(ctx context.Context, ownerID, id string) ([]byte, error) {
	if _, err := s.exec(ctx, "reading an upload", `UPDATE snapshots SET used_at = $3 WHERE id = $1 AND owner_id = $2`, id, ownerID, time.Now().UnixMilli()); err != nil {
		return nil, err
	}
	sealed, err := one(ctx, s, "reading an upload", column[[]byte], `SELECT listing FROM snapshots WHERE id = $1 AND owner_id = $2`, id, ownerID)
	if err != nil {
		return nil, err
	}
	return s.Unseal("snapshot/"+id, sealed)
}

// LatestSnapshot returns the ID of an owner's last snapshot of a source, or ErrNotFound.
func (s *Store) LatestSnapshot(ctx context.Context, ownerID, source string) (string, error) {
	return one(ctx, s, "looking for an earlier upload", column[string],
		`SELECT id FROM snapshots WHERE owner_id = $1 AND source = $2 ORDER BY used_at DESC LIMIT 1`, ownerID, source)
}

// HoldSnapshot keeps an owner's snapshot until its holder releases it. It returns ErrNotFound if there is none.
func (s *Store) HoldSnapshot(ctx context.Context, holder, ownerID, id string) error {
	return s.execOr(ctx, ErrNotFound, "keeping an upload", `INSERT INTO snapshot_holds (holder, snapshot_id)
		SELECT $1, id FROM snapshots WHERE id = $2 AND owner_id = $3 ON CONFLICT (holder, snapshot_id) DO UPDATE SET holder = $1`, holder, id, ownerID)
}

// ReleaseSnapshots undoes all of a holder's HoldSnapshot.
func (s *Store) ReleaseSnapshots(ctx context.Context, holder string) error {
	_, err := s.exec(ctx, "releasing uploads", `DELETE FROM snapshot_holds WHERE holder = $1`, holder)
	return err
}

// PruneSnapshots removes the snapshots that nobody holds and that were last used before stale,
// or before abandoned for the latest of their source. Their contents go with them.
func (s *Store) PruneSnapshots(ctx context.Context, stale, abandoned time.Time) error {
	const loosePacks = `FROM packs WHERE written_at < $1 AND id NOT IN (SELECT pack_id FROM snapshot_packs)`
	for _, step := range []struct {
		query string
		args  []any
	}{
		{`DELETE FROM snapshots WHERE id NOT IN (SELECT snapshot_id FROM snapshot_holds) AND used_at < $1 AND (used_at < $2 OR EXISTS (
			SELECT 1 FROM snapshots later WHERE later.owner_id = snapshots.owner_id AND later.source = snapshots.source AND later.used_at > snapshots.used_at))`,
			[]any{stale.UnixMilli(), abandoned.UnixMilli()}},
		{`DELETE FROM snapshot_packs WHERE snapshot_id NOT IN (SELECT id FROM snapshots)`, nil},
		{`DELETE FROM pack_blocks WHERE pack_id IN (SELECT id ` + loosePacks + `)`, []any{stale.UnixMilli()}},
		{`DELETE ` + loosePacks, []any{stale.UnixMilli()}},
	} {
		if _, err := s.exec(ctx, "pruning uploads", step.query, step.args...); err != nil {
			return err
		}
	}
	return nil
}
